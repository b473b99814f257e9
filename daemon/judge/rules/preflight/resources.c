/* RDMA ports, and the limits on locked and shared memory. */
#include "daemon/judge/rules/preflight/survey.h"
#include "proto/util/units.h"

#define MIB ((int64_t)1 << 20)
/* NCCL's buffers for a rank, with room for a second communicator. */
#define SHARED_BYTES_PER_RANK (64 * MIB)
#define LOCKED_BYTES (256 * MIB)

static bool uses_rdma(const cJSON *row)
{
    return json_integer(row, "rdma_ports", 0) > 0 && json_get(row, "rdma_up");
}

static void check_locked_memory(const struct survey *survey, int rank)
{
    char text[UNITS_TEXT_SIZE];
    int64_t limit = json_integer(survey->ranks[rank], "memlock", LOCKED_BYTES);
    struct finding finding = {
        "config", SEVERITY_FAIL, SCOPE_JOB,
        .set_aside = survey->on_gpus && survey->world->host_count > 1,
        .advice = "Lift the limit: ulimit -l unlimited, LimitMEMLOCK=infinity in the systemd unit "
                  "(slurmd's too), or docker run --ulimit memlock=-1."};
    if (limit < LOCKED_BYTES && uses_rdma(survey->ranks[rank]))
        survey_report(survey, rank, finding,
                      "locked memory is limited to %s, too little to register buffers with the "
                      "host's RDMA device",
                      units_format_bytes(limit, text));
}

/* Ranks that pose as separate hosts talk over sockets. */
static void check_shared_memory(const struct survey *survey, const struct world_host *host)
{
    char free_text[UNITS_TEXT_SIZE], size_text[UNITS_TEXT_SIZE], wanted_text[UNITS_TEXT_SIZE];
    int64_t wanted = (int64_t)host->ranks.count * SHARED_BYTES_PER_RANK;
    struct finding finding = {
        "config", SEVERITY_WARN, SCOPE_JOB, &host->ranks,
        .advice = "Enlarge /dev/shm: docker run --shm-size=1g or --ipc=host, or in Kubernetes an "
                  "emptyDir with medium: Memory."};
    for (size_t i = 0; host->ranks.count > 1 && i < host->ranks.count; i++) {
        int rank = host->ranks.at[i];
        int64_t available = json_integer(survey->ranks[rank], "shm_free", wanted);
        if (available >= wanted || survey->world->ranks[rank].shares_gpu ||
            streq(survey_setting(survey, rank, "NCCL_SHM_DISABLE"), "1"))
            continue;
        survey_report(
            survey, -1, finding, "/dev/shm has %s free of %s, and %zu ranks may need %s",
            units_format_bytes(available, free_text),
            units_format_bytes(json_integer(survey->ranks[rank], "shm_size", 0), size_text),
            host->ranks.count, units_format_bytes(wanted, wanted_text));
        return;
    }
}

static double rdma_total(const struct survey *survey, const struct faction *faction)
{
    return json_number(survey->ranks[faction->ranks.at[0]], "rdma_total", 0);
}

static void report_fewer_ports(const struct survey *survey, const struct faction *faction,
                               const struct faction *usual)
{
    struct buf others = {0};
    faction_describe(&others, survey->world, usual);
    struct finding finding = {"hardware", SEVERITY_WARN, SCOPE_HOST,
                              .advice = "Check the ports' cables and the switch with ibstat, and "
                                        "that NCCL_IB_HCA names this host's devices."};
    for (size_t i = 0; i < faction->ranks.count; i++) {
        const char *down = json_text(survey->ranks[faction->ranks.at[i]], "rdma_down", "");
        survey_report(survey, faction->ranks.at[i], finding, "RDMA ports up: %s%s%s%s, against %s",
                      faction->answer, *down ? " (" : "", down, *down ? ")" : "", others.data);
    }
    buf_free(&others);
}

/* Most hosts have a port without a cable, so only having less than the others is a fault. */
static void check_rdma_ports(const struct survey *survey)
{
    struct poll poll = {0};
    poll_column(&poll, survey->world, survey->ranks, "rdma_rates");
    const struct faction *majority = poll_close(&poll, survey->world), *usual = majority;
    MAP_FOREACH(entry, &poll.factions)
        if (!majority &&
            (!usual || rdma_total(survey, map_value(entry)) > rdma_total(survey, usual)))
            usual = map_value(entry);
    MAP_FOREACH(entry, &poll.factions)
        if (survey->world->host_count > 1 &&
            rdma_total(survey, map_value(entry)) < rdma_total(survey, usual))
            report_fewer_ports(survey, map_value(entry), usual);
    poll_free(&poll);
}

void check_resources(const struct survey *survey)
{
    for (int rank = 0; rank < (int)survey->world->size; rank++)
        check_locked_memory(survey, rank);
    for (size_t i = 0; i < survey->world->host_count; i++)
        check_shared_memory(survey, &survey->world->hosts[i]);
    check_rdma_ports(survey);
}
