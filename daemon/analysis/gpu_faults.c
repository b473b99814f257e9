/* Judges each GPU by its own word: one fault prints many Xids and moves several counters, so all
 * that is known of a GPU goes into one finding, whose cause is the gravest. A GPU that the run was
 * not given fails its host only by being gone.
 *
 * A GPU that vanished before the host booted has left no word. Machines of one make may rightly
 * have 1, 2, 4, 6 or 8, so a host fails by its count only with an odd number, one short of its
 * like. The count is the PCI bus's, which no allocation changes. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/analysis/gpu_case.h"

static const struct {
    const char *cause, *advice;
} faults[GPU_FAULT_COUNT] = {
    [GPU_FAULT_LOST] = {"lost", "Drain and reboot the host; if it happens again, reseat or replace "
                                "the GPU."},
    [GPU_FAULT_MISSING] = {"missing_gpu", "Compare lspci with nvidia-smi there, and reboot the "
                                          "host; if the GPU stays away, reseat or replace it."},
    [GPU_FAULT_POWER] = {"power_cable", "Check the GPU's power cables."},
    [GPU_FAULT_REMAP_FAILED] = {"remap_failed", "Replace the GPU."},
    [GPU_FAULT_ECC] = {"ecc", "Drain the host and reset the GPU; replace it if the errors return."},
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
    gpu_case_clause(&diagnosis->clauses, "%s", clause);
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
        gpu_case_clause(&diagnosis->clauses,
                        "has uncorrected ECC errors since its last reset: %" PRId64,
                        state->uncorrected_ecc);
    }
    note(diagnosis, state->remap_pending, SEVERITY_WARN, GPU_FAULT_REMAP_PENDING,
         "has a pending row remap or page retirement");
    if (recoveries[state->recovery]) {
        weigh(diagnosis, SEVERITY_FAIL, GPU_FAULT_RECOVERY);
        gpu_case_clause(&diagnosis->clauses, "needs %s, says the driver",
                        recoveries[state->recovery]);
    }
}

static struct diagnosis diagnose(const struct gpu_case *gpu_case, const struct gpu_host *host,
                                 const struct gpu_record *gpu, bool host_is_short)
{
    struct diagnosis diagnosis = {0};
    diagnose_state(&diagnosis, &gpu->state, host_is_short);
    for (size_t i = 0; i < gpu->xid_count; i++) {
        const struct xid *xid = &gpu->xids[i];
        const struct xid_spec *spec = xid_spec_of(xid);
        if (spec->class < XID_WARNING || !gpu_case_xid_holds(gpu_case, gpu, xid))
            continue;
        weigh(&diagnosis, spec->class == XID_WARNING ? SEVERITY_WARN : SEVERITY_FAIL, spec->fault);
        gpu_case_xid_clause(&diagnosis.clauses, xid);
        diagnosis.gone |= xid->number == XID_OFF_THE_BUS && !xid->before_run;
    }
    if (diagnosis.severity > SEVERITY_NOTE && !gpu_case_is_ours(gpu_case, host, gpu)) {
        gpu_case_clause(&diagnosis.clauses, "it is not one of the run's");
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

/* A GPU of the host that knows how many the bus has, or NULL. */
static const struct gpu_state *counter_of(const struct gpu_host *host)
{
    for (size_t i = 0; i < host->count; i++)
        if (host->gpus[i].state.host_gpus > 0)
            return &host->gpus[i].state;
    return NULL;
}

/* How many hosts of that make and model have that many GPUs. */
static size_t *hosts_with(struct map *census, const struct gpu_state *like, int gpus)
{
    char *key = xasprintf("%d %s/%s", gpus, like->model, like->machine);
    if (!map_get_text(census, key))
        map_put_text(census, key, xcalloc(1, sizeof(size_t)));
    size_t *count = map_get_text(census, key);
    free(key);
    return count;
}

/* When one GPU fails, the driver may ask for a reboot on behalf of all. And one that has no address
 * is most likely the one that the log names. */
static bool may_be_an_echo(const struct diagnosis *diagnosis, const struct gpu_record *gpu)
{
    return diagnosis->fault == GPU_FAULT_RECOVERY || !*gpu->state.pci;
}

static void judge_host(struct gpu_case *gpu_case, const struct gpu_host *host, struct map *census)
{
    const struct gpu_state *counter = counter_of(host);
    int count = counter ? counter->host_gpus : 0;
    size_t fuller = counter ? *hosts_with(census, counter, count + 1) : 0;
    bool is_short = counter && fuller >= *hosts_with(census, counter, count), broken = false;
    for (int echoes = 0; echoes < 2; echoes++)
        for (const struct gpu_record *gpu = host->gpus; gpu < host->gpus + host->count; gpu++) {
            struct diagnosis found = diagnose(gpu_case, host, gpu, is_short);
            if (found.severity > SEVERITY_NOTE && may_be_an_echo(&found, gpu) == echoes &&
                !(echoes && broken)) {
                gpu_case_add(gpu_case, draft_for(found.severity, found.fault), host, gpu,
                             found.clauses.data);
                broken |= found.severity == SEVERITY_FAIL;
            }
            buf_free(&found.clauses);
        }
    if (!broken && is_short && count > 1 && count % 2 == 1) {
        char *evidence = xasprintf("%s has %d GPUs on its PCI bus, where %zu of its make and model "
                                   "%s %d",
                                   gpu_case->errors->cluster->parts[host->host].name, count, fuller,
                                   fuller == 1 ? "has" : "have", count + 1);
        gpu_case_add(gpu_case, draft_for(SEVERITY_FAIL, GPU_FAULT_MISSING), host, NULL, evidence);
        free(evidence);
        broken = true;
    }
    if (broken)
        ranks_add(&gpu_case->broken_hosts, host->host);
}

void gpu_case_judge_faults(struct gpu_case *gpu_case)
{
    struct map census = {0};
    MAP_FOREACH(entry, &gpu_case->errors->hosts) {
        const struct gpu_state *counter = counter_of(map_value(entry));
        if (counter)
            ++*hosts_with(&census, counter, counter->host_gpus);
    }
    MAP_FOREACH(entry, &gpu_case->errors->hosts)
        judge_host(gpu_case, map_value(entry), &census);
    map_clear(&census, free);
}
