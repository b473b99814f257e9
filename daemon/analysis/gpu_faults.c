/* Judges each GPU by what its driver reports: one fault prints many Xids and moves several
 * counters, so all that is known of a GPU goes into one finding, whose cause is the gravest. A GPU
 * that the run was not given fails its host only by being gone.
 *
 * A GPU that vanished before the host booted has left no message, so hosts of one make and model
 * are counted against each other. Half or a quarter of a board is how machines are sold. Any other
 * shortfall fails, and an odd number on the PCI bus, one short of the usual, is proof. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/analysis/gpu_review.h"

enum {
    LARGEST_COUNTED = 64 /* GPUs of one host */
};

static const struct {
    const char *cause, *advice;
} faults[GPU_FAULT_COUNT] = {
    [GPU_FAULT_LOST] = {CAUSE_LOST_GPU,
                        "Drain and reboot the host; if it happens again, reseat or replace "
                        "the GPU."},
    [GPU_FAULT_MISSING] = {CAUSE_MISSING_GPU,
                           "Compare lspci with nvidia-smi there, and reboot the "
                           "host; if the GPU is still missing, reseat or replace it."},
    [GPU_FAULT_POWER] = {"power_cable", "Check the GPU's power cables."},
    [GPU_FAULT_REMAP_FAILED] = {"remap_failed", "Replace the GPU."},
    [GPU_FAULT_ECC] = {CAUSE_ECC,
                       "Drain the host and reset the GPU; replace it if the errors return."},
    [GPU_FAULT_FIRMWARE] = {"firmware", "Reset the GPU or reboot the host. If it happens again, "
                                        "try another driver, and then replace the GPU."},
    [GPU_FAULT_RECOVERY] = {"recovery_action", "Drain the host, and do as the driver asks."},
    [GPU_FAULT_REMAP_PENDING] = {"remap_pending", "Reset the GPU or reboot the host, which takes "
                                                  "the bad memory out of use."},
};

/* The others are about NVLink. */
static const char *const recoveries[RECOVERY_COUNT] = {
    [RECOVERY_RESET] = "a reset",
    [RECOVERY_REBOOT] = "a reboot of its host",
    [RECOVERY_DRAIN_AND_RESET] = "draining and a reset",
    [RECOVERY_BUS_RESET] = "a reset of its PCIe bus",
    [RECOVERY_SYSTEM_REBOOT] = "a reboot of the system",
};

struct diagnosis {
    enum severity severity; /* a note while nothing is wrong */
    enum gpu_fault fault;
    bool gone;
    struct buf clauses;
};

static void weigh(struct diagnosis *diagnosis, enum severity severity, enum gpu_fault fault)
{
    if (severity > diagnosis->severity ||
        (severity == diagnosis->severity && fault < diagnosis->fault))
        diagnosis->fault = fault;
    diagnosis->severity = MAX_OF(diagnosis->severity, severity);
}

static void note(struct diagnosis *diagnosis, bool holds, enum severity severity,
                 enum gpu_fault fault, const char *clause)
{
    if (!holds)
        return;
    weigh(diagnosis, severity, fault);
    gpu_review_clause(&diagnosis->clauses, "%s", clause);
}

static void diagnose_state(struct diagnosis *diagnosis, const struct gpu_state *state,
                           bool host_is_short)
{
    diagnosis->gone = state->presence == GPU_LOST || state->presence == GPU_DRIVERLESS;
    note(diagnosis, state->presence == GPU_LOST, SEVERITY_FAIL, GPU_FAULT_LOST,
         "has fallen off the bus or needs a reset");
    note(diagnosis, state->presence == GPU_DRIVERLESS, SEVERITY_FAIL, GPU_FAULT_MISSING,
         "is on the PCI bus, but no driver has it");
    note(diagnosis, state->presence == GPU_UNLISTED, host_is_short ? SEVERITY_FAIL : SEVERITY_WARN,
         GPU_FAULT_MISSING, "is not withheld from the worker, yet NVML does not show it");
    note(diagnosis, state->remap_failed, SEVERITY_FAIL, GPU_FAULT_REMAP_FAILED,
         "has failed to remap a bad memory row");
    if (state->uncorrected_ecc > 0) {
        weigh(diagnosis, SEVERITY_FAIL, GPU_FAULT_ECC);
        gpu_review_clause(&diagnosis->clauses,
                          "has uncorrected ECC errors since its last reset: %" PRId64,
                          state->uncorrected_ecc);
    }
    note(diagnosis, state->remap_pending, SEVERITY_WARN, GPU_FAULT_REMAP_PENDING,
         "has a pending row remap or page retirement");
    if (recoveries[state->recovery]) {
        weigh(diagnosis, SEVERITY_FAIL, GPU_FAULT_RECOVERY);
        gpu_review_clause(&diagnosis->clauses, "needs %s, says the driver",
                          recoveries[state->recovery]);
    }
}

static struct diagnosis diagnose(const struct gpu_review *review, const struct gpu_host *host,
                                 const struct gpu_record *gpu, bool host_is_short)
{
    struct diagnosis diagnosis = {0};
    diagnose_state(&diagnosis, &gpu->state, host_is_short);
    for (size_t i = 0; i < gpu->xid_count; i++) {
        const struct xid *xid = &gpu->xids[i];
        const struct xid_spec *spec = xid_spec_of(xid);
        if (spec->class < XID_WARNING || !gpu_review_xid_holds(review, gpu, xid))
            continue;
        weigh(&diagnosis, spec->class == XID_WARNING ? SEVERITY_WARN : SEVERITY_FAIL, spec->fault);
        gpu_review_xid_clause(&diagnosis.clauses, xid);
        diagnosis.gone |= xid->number == XID_OFF_THE_BUS && !xid->before_run;
    }
    if (diagnosis.severity > SEVERITY_NOTE && !gpu_review_is_ours(review, host, gpu)) {
        gpu_review_clause(&diagnosis.clauses, "it is not one of the run's");
        diagnosis.severity = diagnosis.gone ? SEVERITY_FAIL : SEVERITY_WARN;
    }
    return diagnosis;
}

static struct finding_draft draft_for(enum severity severity, enum gpu_fault fault)
{
    return (struct finding_draft){FINDING_HARDWARE,
                                  severity,
                                  SCOPE_HOST,
                                  .cause = faults[fault].cause,
                                  .confirmed = severity == SEVERITY_FAIL,
                                  .advice = faults[fault].advice};
}

/* A GPU of the host that knows how many it has, or NULL. */
static const struct gpu_state *counter_of(const struct gpu_host *host)
{
    for (size_t i = 0; i < host->count; i++)
        if (host->gpus[i].state.host_gpus > 0 && host->gpus[i].state.host_gpus <= LARGEST_COUNTED)
            return &host->gpus[i].state;
    return NULL;
}

/* Of one make and model: how many hosts have each number of GPUs. */
struct gpu_census {
    size_t hosts[LARGEST_COUNTED + 1];
};

static struct gpu_census *census_of(struct map *all, const struct gpu_state *like)
{
    char *key = xasprintf("%s/%s", like->model, like->machine);
    struct gpu_census *census = map_ensure_text(all, key, sizeof(struct gpu_census));
    free(key);
    return census;
}

/* Zeroed if the host has no fewer than most of its make and model. */
struct shortfall {
    int count, usual;
    size_t usual_hosts;
    bool by_design, proven;
};

static struct shortfall find_shortfall(struct map *all, const struct gpu_state *counter)
{
    if (!counter)
        return (struct shortfall){0};
    const size_t *hosts = census_of(all, counter)->hosts;
    int count = counter->host_gpus, usual = count;
    for (int more = count + 1; more <= LARGEST_COUNTED; more++)
        usual = hosts[more] >= hosts[usual] ? more : usual;
    if (usual == count)
        return (struct shortfall){0};
    bool one_short = usual == count + 1, odd = count > 1 && count % 2 == 1;
    return (struct shortfall){count, usual, hosts[usual],
                              .by_design = (usual % count == 0 && !one_short) ||
                                           (!odd && hosts[usual] == hosts[count]),
                              .proven = one_short && odd && !counter->bus_hidden};
}

static void report_shortfall(struct gpu_review *review, const struct gpu_host *host,
                             struct shortfall shortfall)
{
    struct finding_draft draft = draft_for(SEVERITY_FAIL, GPU_FAULT_MISSING);
    draft.confirmed = shortfall.proven;
    char *evidence = xasprintf("%s has %d GPU%s, where %zu of its make and model %s %d",
                               review->errors->cluster->parts[host->host].name, shortfall.count,
                               shortfall.count == 1 ? "" : "s", shortfall.usual_hosts,
                               shortfall.usual_hosts == 1 ? "has" : "have", shortfall.usual);
    gpu_review_add(review, draft, host, NULL, evidence);
    free(evidence);
}

/* When one GPU fails, the driver may ask for a reboot on behalf of all. And one that has no address
 * is most likely the one that the log names. */
static bool may_be_secondary(const struct diagnosis *diagnosis, const struct gpu_record *gpu)
{
    return diagnosis->fault == GPU_FAULT_RECOVERY || !*gpu->state.pci;
}

static void judge_host(struct gpu_review *review, const struct gpu_host *host, struct map *census)
{
    const struct shortfall shortfall = find_shortfall(census, counter_of(host));
    bool is_short = shortfall.usual == shortfall.count + 1, broken = false;
    for (int secondary = 0; secondary < 2; secondary++)
        for (const struct gpu_record *gpu = host->gpus; gpu < host->gpus + host->count; gpu++) {
            struct diagnosis found = diagnose(review, host, gpu, is_short);
            if (found.severity > SEVERITY_NOTE && may_be_secondary(&found, gpu) == secondary &&
                !(secondary && broken)) {
                gpu_review_add(review, draft_for(found.severity, found.fault), host, gpu,
                               found.clauses.data);
                broken |= found.severity == SEVERITY_FAIL;
            }
            buf_free(&found.clauses);
        }
    if (!broken && shortfall.usual > 0 && !shortfall.by_design) {
        report_shortfall(review, host, shortfall);
        broken = true;
    }
    if (broken)
        ranks_add(&review->broken_hosts, host->host);
}

void gpu_review_judge_faults(struct gpu_review *review)
{
    struct map census = {0};
    MAP_FOREACH(entry, &review->errors->hosts) {
        const struct gpu_state *counter = counter_of(map_value(entry));
        if (counter)
            census_of(&census, counter)->hosts[counter->host_gpus]++;
    }
    MAP_FOREACH(entry, &review->errors->hosts)
        judge_host(review, map_value(entry), &census);
    map_clear(&census, free);
}
