/* RDMA ports, and the limits on locked and shared memory. */
#include "daemon/rules/preflight/facts.h"
#include "proto/util/units.h"

#define MIB ((int64_t)1 << 20)
/* NCCL's buffers for a rank, with room for a second communicator. */
#define SHARED_BYTES_PER_RANK (64 * MIB)
#define LOCKED_BYTES (256 * MIB)

static bool uses_rdma(const cJSON *row)
{
    return json_integer(row, "rdma_ports", 0) > 0 && json_get(row, "rdma_up");
}

static void check_locked_memory(struct facts *facts, int rank)
{
    char text[UNITS_TEXT_SIZE];
    int64_t limit = json_integer(facts->ranks[rank], "memlock", LOCKED_BYTES);
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB,
         .advice = "Lift the limit: ulimit -l unlimited, LimitMEMLOCK=infinity in the systemd unit "
                   "(slurmd's too), or docker run --ulimit memlock=-1."},
        .set_aside = facts->on_gpus && facts->cluster->host_count > 1};
    if (limit < LOCKED_BYTES && uses_rdma(facts->ranks[rank]))
        facts_report(facts, rank, report,
                     "locked memory is limited to %s, too little to register buffers with the "
                     "host's RDMA device",
                     units_format_bytes(limit, text));
}

/* Ranks that pose as separate hosts talk over sockets. */
static void check_shared_memory(struct facts *facts, const struct part *host)
{
    char free_text[UNITS_TEXT_SIZE], size_text[UNITS_TEXT_SIZE], wanted_text[UNITS_TEXT_SIZE];
    int64_t wanted = (int64_t)host->ranks.count * SHARED_BYTES_PER_RANK;
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, &host->ranks,
         .advice = "Enlarge /dev/shm: docker run --shm-size=1g or --ipc=host, or in Kubernetes an "
                   "emptyDir with medium: Memory."}};
    for (size_t i = 0; host->ranks.count > 1 && i < host->ranks.count; i++) {
        int rank = host->ranks.at[i];
        int64_t available = json_integer(facts->ranks[rank], "shm_free", wanted);
        if (available >= wanted || facts->cluster->ranks[rank].shares_gpu ||
            streq(facts_setting(facts, rank, "NCCL_SHM_DISABLE"), "1"))
            continue;
        facts_report(facts, -1, report, "/dev/shm has %s free of %s, and %zu ranks may need %s",
                     units_format_bytes(available, free_text),
                     units_format_bytes(json_integer(facts->ranks[rank], "shm_size", 0), size_text),
                     host->ranks.count, units_format_bytes(wanted, wanted_text));
        return;
    }
}

static double rdma_total(struct facts *facts, const struct answer *answer)
{
    return json_number(facts->ranks[answer->ranks.at[0]], "rdma_total", 0);
}

static void report_fewer_ports(struct facts *facts, const struct answer *answer,
                               const struct answer *usual)
{
    struct buf others = {0};
    answer_describe(&others, facts->cluster, usual);
    struct fault_report report = {{FINDING_HARDWARE, SEVERITY_WARN, SCOPE_HOST,
                                   .advice =
                                       "Check the ports' cables and the switch with ibstat, and "
                                       "that NCCL_IB_HCA names this host's devices."}};
    for (size_t i = 0; i < answer->ranks.count; i++) {
        const char *down = json_text(facts->ranks[answer->ranks.at[i]], "rdma_down", "");
        facts_report(facts, answer->ranks.at[i], report, "RDMA ports up: %s%s%s%s, against %s",
                     answer->text, *down ? " (" : "", down, *down ? ")" : "", others.data);
    }
    buf_free(&others);
}

/* Most hosts have a port without a cable, so only having less than the others is a fault. */
static void check_rdma_ports(struct facts *facts)
{
    struct vote vote = {0};
    vote_column(&vote, facts->cluster, facts->ranks, "rdma_rates");
    const struct answer *majority = vote_close(&vote, facts->cluster), *usual = majority;
    MAP_FOREACH(entry, &vote.answers)
        if (!majority && (!usual || rdma_total(facts, map_value(entry)) > rdma_total(facts, usual)))
            usual = map_value(entry);
    MAP_FOREACH(entry, &vote.answers)
        if (facts->cluster->host_count > 1 &&
            rdma_total(facts, map_value(entry)) < rdma_total(facts, usual))
            report_fewer_ports(facts, map_value(entry), usual);
    vote_free(&vote);
}

void check_resources(struct facts *facts)
{
    for (int rank = 0; rank < (int)facts->cluster->size; rank++)
        check_locked_memory(facts, rank);
    for (size_t i = 0; i < facts->cluster->host_count; i++)
        check_shared_memory(facts, &facts->cluster->parts[i]);
    check_rdma_ports(facts);
}
