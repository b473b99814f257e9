/* The limits on locked memory, shared memory, open files and CPUs. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/rules/preflight/facts.h"
#include "proto/util/units.h"

#define MIB ((int64_t)1 << 20)
/* NCCL's buffers for a rank, with room for a second communicator. */
#define SHARED_BYTES_PER_RANK (64 * MIB)
#define LOCKED_BYTES (256 * MIB)

/* NCCL's own bounds, and how many channels it may choose unasked. */
enum {
    MAX_CHANNELS = 64,
    USUAL_CHANNELS = 32,
    MAX_SOCKET_THREADS = 16,
    MAX_DATA_SOCKETS = 64,
    BASE_FILES = 128, /* an allowance for CUDA's devices, the bootstrap and the proxy */
};

static bool uses_rdma(const cJSON *row)
{
    return json_integer(row, "rdma_up", 0) > 0;
}

/* Containers are granted CAP_IPC_LOCK in place of a higher limit. Root has it too, but there the
 * limit may be what the host's ordinary users get. */
static void check_locked_memory(struct facts *facts, int rank)
{
    char text[UNITS_TEXT_SIZE];
    const cJSON *row = facts->ranks[rank];
    int64_t limit = json_integer(row, "memlock", LOCKED_BYTES);
    bool exempt = json_flag(row, "memlock_exempt");
    if (limit >= LOCKED_BYTES || !uses_rdma(row) || (exempt && !json_flag(row, "privileged")))
        return;
    struct fault_report report = {
        {FINDING_CONFIG, exempt ? SEVERITY_WARN : SEVERITY_FAIL, SCOPE_JOB,
         .cause = "locked_memory",
         .advice = "Lift the limit: ulimit -l unlimited, LimitMEMLOCK=infinity in the systemd unit "
                   "(slurmd's too), or docker run --ulimit memlock=-1."},
        .set_aside = !exempt && facts->on_gpus && facts->cluster->host_count > 1};
    facts_report(
        facts, rank, report,
        "locked memory is limited to %s, too little to register buffers with the "
        "host's RDMA device%s",
        units_format_bytes(limit, text),
        exempt
            ? "; that does not bind this privileged run, but would bind a job without CAP_IPC_LOCK"
            : "");
}

static int count_setting(struct facts *facts, int rank, const char *name, int fallback, int most)
{
    const char *text = facts_setting(facts, rank, name);
    long value = text ? strtol(text, NULL, 0) : 0;
    return value > 0 ? (int)MIN_OF(value, most) : fallback;
}

/* Beside the one that every connection has. NCCL starts no socket thread unasked, except on the
 * adapters of AWS and GCP, which are not told apart here. */
static int data_sockets(struct facts *facts, int rank)
{
    if (uses_rdma(facts->ranks[rank]))
        return 0;
    int threads = count_setting(facts, rank, "NCCL_SOCKET_NTHREADS", 0, MAX_SOCKET_THREADS);
    int each = count_setting(facts, rank, "NCCL_NSOCKS_PERTHREAD", 1, MAX_DATA_SOCKETS);
    return MIN_OF(threads * each, MAX_DATA_SOCKETS);
}

/* NCCL raises the soft limit only in the process that makes a communicator's id, whereas the cpu
 * backend does so in all. */
static void check_open_files(struct facts *facts, int rank)
{
    int least = count_setting(facts, rank, "NCCL_MIN_NCHANNELS", 1, MAX_CHANNELS);
    int most = count_setting(facts, rank, "NCCL_MAX_NCHANNELS", MAX_CHANNELS, MAX_CHANNELS);
    int channels = MAX_OF(least, MIN_OF(most, USUAL_CHANNELS)),
        sockets = 1 + data_sockets(facts, rank);
    int needed = BASE_FILES + 2 * channels * sockets, ample = needed + needed / 4;
    int64_t hard = json_integer(facts->ranks[rank], "nofile_hard", ample);
    int64_t soft = facts->on_gpus ? json_integer(facts->ranks[rank], "nofile_soft", hard) : hard;
    if (hard >= ample && soft >= ample)
        return;
    char *advice = xasprintf(
        "Allow at least %d open files: ulimit -n, LimitNOFILE in the systemd unit "
        "(slurmd's too), or docker run --ulimit nofile.%s",
        ample, sockets > 1 ? " Or lower NCCL_SOCKET_NTHREADS and NCCL_NSOCKS_PERTHREAD." : "");
    facts_report(facts, rank,
                 (struct fault_report){{FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, .cause = "limit",
                                        .advice = advice}},
                 "the %s limit on open files is %" PRId64
                 ", and NCCL may open about %d: %d channels x %d socket%s, each way, and %d more",
                 hard < ample ? "hard" : "soft", hard < ample ? hard : soft, needed, channels,
                 sockets, sockets == 1 ? "" : "s", BASE_FILES);
    free(advice);
}

/* Ranks that pose as separate hosts talk over sockets. */
static void check_shared_memory(struct facts *facts, const struct part *host)
{
    char free_text[UNITS_TEXT_SIZE], size_text[UNITS_TEXT_SIZE], wanted_text[UNITS_TEXT_SIZE];
    int64_t wanted = (int64_t)host->ranks.count * SHARED_BYTES_PER_RANK;
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, &host->ranks, .cause = "shared_memory",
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

/* A rank spins while it waits, and so does its proxy thread. Ranks that use no GPU, or share one,
 * are expected to crowd a small allocation. */
static void check_mask(struct facts *facts, const struct answer *sharers)
{
    int rank = sharers->ranks.at[0];
    const cJSON *row = facts->ranks[rank];
    int cpus = json_int(row, "cpus", 0), allocated = json_int(row, "cpus_allocated", 0);
    int online = json_int(row, "cpus_online", 0);
    bool bound = cpus < allocated;
    bool starved = cpus < online && facts->on_gpus && !facts->cluster->ranks[rank].shares_gpu;
    if (cpus <= 0 || (size_t)cpus >= sharers->ranks.count || (!bound && !starved))
        return;
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, &sharers->ranks, .cause = CAUSE_CPU_BINDING,
         .advice = bound ? "Lift the launcher's CPU binding: mpirun --bind-to none, srun "
                           "--cpu-bind=none, or no taskset."
                         : "Ask for at least two CPUs for each GPU: sbatch --cpus-per-gpu, or the "
                           "container's cpuset."}};
    facts_report(facts, -1, report, "%zu ranks are bound to %d CPU core%s (%s), of the %d that %s",
                 sharers->ranks.count, cpus, cpus == 1 ? "" : "s", sharers->text,
                 bound ? allocated : online, bound ? "they could have" : "the machine has");
}

static void check_cpus(struct facts *facts, const struct part *host)
{
    struct vote masks = {0};
    for (size_t i = 0; i < host->ranks.count; i++)
        vote_add(&masks, host->ranks.at[i],
                 json_text(facts->ranks[host->ranks.at[i]], "cpu_list", NULL));
    MAP_FOREACH(entry, &masks.answers)
        check_mask(facts, map_value(entry));
    vote_free(&masks);
}

void check_resources(struct facts *facts)
{
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        check_locked_memory(facts, rank);
        check_open_files(facts, rank);
    }
    for (size_t i = 0; i < facts->cluster->host_count; i++) {
        check_shared_memory(facts, &facts->cluster->parts[i]);
        check_cpus(facts, &facts->cluster->parts[i]);
    }
}
