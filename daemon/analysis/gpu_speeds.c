/* A GPU that lags behind its peers is at fault, unless a setting or another process explains it.
 * One that is as slow as its peers, and far below its hardware, is at fault only if the driver says
 * that it was throttled: otherwise the cause is something that all of them share. */
#include "daemon/analysis/gpu_speeds.h"

#include <stdlib.h>

#include "proto/util/speed.h"

static const double CLOCK_SETTING_SHARE = 0.5, LOWER_CLOCK = 0.95;
/* Of its rate: a link that all like GPUs have fails from this on. */
static const double FAILING_LINK = 0.26;

/* Why a GPU was slow. */
struct slowness {
    const char *cause, *advice;
    enum {
        SLOW_BY_ITSELF,
        SLOW_BY_DRIVER, /* the driver reports why */
        SLOW_BY_SETTING,
    } proof;
    char *account; /* or NULL */
};

static struct slowness explain(const struct gpu_conditions *conditions,
                               const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    const struct gpu_load *load = &measurement->load;
    const struct throttle_spec *fault =
        gpu_test_copies_to_host(entry->measurement.test) ? NULL : gpu_load_fault(load);
    if (fault)
        return (struct slowness){fault->cause, fault->advice, SLOW_BY_DRIVER,
                                 xasprintf("The driver held it back for %s", fault->name)};
    if (measurement->multiprocessors < entry->class->multiprocessors)
        return (struct slowness){
            "multiprocessors", "Look for a limit on it, such as CUDA_MPS_ACTIVE_THREAD_PERCENTAGE.",
            SLOW_BY_SETTING,
            xasprintf("It may use %d multiprocessors, and its peers %d",
                      measurement->multiprocessors, entry->class->multiprocessors)};
    if (load->processes > (conditions->sharers ? conditions->sharers[measurement->rank] : 1))
        return (struct slowness){"other_process", "See what nvidia-smi lists, and test it idle.",
                                 SLOW_BY_SETTING, xstrdup("Another process was on it")};
    if (load->throttled[THROTTLE_CLOCK_SETTING] >= CLOCK_SETTING_SHARE &&
        load->sm_clock < LOWER_CLOCK * load->max_sm_clock)
        return (struct slowness){"clock_setting", "Reset its clocks with nvidia-smi -rac and -rgc.",
                                 SLOW_BY_SETTING, xstrdup("A setting holds its clock down")};
    if (entry->accepted.fell && entry->accepted.new_setup)
        return (struct slowness){"new_setup", ADVICE_NEW_SETUP, SLOW_BY_SETTING};
    if (gpu_test_copies_to_host(entry->measurement.test))
        return (struct slowness){"copies", "See that its rank has CPUs and memory on its socket, "
                                           "then reseat the GPU or its riser."};
    return (struct slowness){measurement->test == GPU_TEST_MEMORY ? "memory" : "compute",
                             "Reset the GPU, and have it replaced if it stays slow."};
}

void gpu_speeds_state(struct buf *out, const struct gpu_measurement *measurement)
{
    static const char *const work[GPU_TEST_COUNT] = {
        "bf16 products",        "fp32 products",      "fp8 products",        "its memory",
        "copies from the host", "copies to the host", "copies between GPUs", "its own all-reduce"};
    buf_printf(out, "%.4g %s in %s", measurement->speed, gpu_test_unit(measurement->test),
               work[measurement->test]);
}

void gpu_speeds_state_new_setup(struct buf *out, const struct gpu_entry *entry)
{
    if (entry->accepted.new_setup)
        buf_printf(out, ". A change may explain it: the baseline had %s; now it is %s",
                   entry->accepted.class->setup, entry->accepted.new_setup);
}

void gpu_speeds_describe(struct buf *out, const struct gpu_log *log, const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    gpu_speeds_state(out, measurement);
    buf_puts(out, ", ");
    if (entry->accepted.fell) {
        buf_printf(out, "%.0f%% of what was accepted in run %s (%.4g)",
                   100 * measurement->speed / entry->accepted.speed, log->baseline,
                   entry->accepted.speed);
        return;
    }
    if (gpu_entry_lags(log, entry)) {
        buf_printf(out, "%.0f%% of its peers' speed (%.4g, the median of %zu)",
                   100 * (1 - gpu_entry_loss(entry)), entry->peer_speed, gpu_entry_peers(entry));
        return;
    }
    const struct gpu_peak peak = gpu_entry_peak(log, entry);
    buf_printf(out, "%.0f%% of the hardware's peak, where a healthy GPU exceeds %.4g",
               100 * measurement->speed / peak.peak, peak.least);
}

cJSON *gpu_speeds_details(const struct gpu_log *log, const struct gpu_entry *entry)
{
    cJSON *details = json_object();
    json_add_text(details, "test", gpu_test_names[entry->measurement.test]);
    speed_add_rounded(details, "speed", entry->measurement.speed);
    json_add_text(details, "unit", gpu_test_unit(entry->measurement.test));
    if (entry->peer_speed > 0)
        speed_add_rounded(details, "relative_speed", 1 - gpu_entry_peer_loss(entry));
    /* Against the hardware alone, nothing says how fast it was. */
    if (gpu_entry_lags(log, entry))
        finding_details_add_slowdown(details, gpu_entry_loss(entry),
                                     entry->accepted.fell ? log->baseline : NULL);
    return details;
}

/* Other jobs may have the rest of a GPU, or the host's other GPUs and so part of its PCIe links. */
bool gpu_speeds_may_be_disturbed(const struct gpu_log *log, const struct gpu_conditions *conditions,
                                 const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    const struct wiring *wiring = &log->cluster->ranks[measurement->rank].wiring;
    bool over_pcie = gpu_test_copies_to_host(measurement->test) ||
                     (entry->ranks.count > 1 && wiring->nvlink_group == 0);
    size_t ours = cluster_host_of(log->cluster, measurement->rank)->ranks.count;
    return conditions->allow_busy ||
           (measurement->model && gpu_is_partitioned(measurement->model)) ||
           (over_pcie && ours < (size_t)wiring->slot_count);
}

enum severity gpu_speeds_severity(const struct gpu_log *log,
                                  const struct gpu_conditions *conditions,
                                  const struct gpu_entry *entry)
{
    bool grave = gpu_entry_loss(entry) >= gpu_entry_failing_loss(log, entry) ||
                 gpu_entry_is_below_hardware(log, entry);
    if (gpu_speeds_may_be_disturbed(log, conditions, entry) ||
        (entry->accepted.fell && !gpu_fall_is_grave(log, gpu_entry_loss(entry))))
        return SEVERITY_WARN;
    return grave && (gpu_entry_is_confirmed(log, entry) || !conditions->retested) ? SEVERITY_FAIL
                                                                                  : SEVERITY_WARN;
}

/* Such a GPU shows that the host's memory is not to blame. */
static bool neighbour_is_fast(const struct gpu_log *log, const struct gpu_entry *entry)
{
    const struct cluster_rank *own = &log->cluster->ranks[entry->measurement.rank];
    for (size_t i = 0; i < entry->class->count; i++) {
        const struct gpu_entry *other = entry->class->entries[i];
        const struct cluster_rank *its = &log->cluster->ranks[other->measurement.rank];
        if (its->host == own->host && its->wiring.socket == own->wiring.socket &&
            (own->wiring.socket > 0 || !log->cluster->on_gpus) && !gpu_entry_is_slow(log, other))
            return true;
    }
    return false;
}

/* `entry` is the worst of those of `ranks`, which are one GPU or all of a host's. */
static void accuse(const struct gpu_log *log, const struct gpu_conditions *conditions,
                   const struct gpu_entry *entry, const struct ranks *ranks, bool shared_cause,
                   struct findings *findings)
{
    struct slowness why = explain(conditions, entry);
    struct buf evidence = {0}, load = {0};
    cluster_name_briefly(&evidence, log->cluster, ranks);
    buf_puts(&evidence, ranks->count > 1 ? " reached as little as " : " reached ");
    gpu_speeds_describe(&evidence, log, entry);
    if (entry->retests > 0)
        buf_puts(&evidence, ", again in a fresh process");
    if (why.account)
        buf_printf(&evidence, ". %s", why.account);
    if (entry->accepted.fell)
        gpu_speeds_state_new_setup(&evidence, entry);
    gpu_load_describe(&load, &entry->measurement.load);
    if (load.length > 0 && !gpu_test_copies_to_host(entry->measurement.test))
        buf_printf(&evidence, ". Under load: %s", load.data);

    bool excused =
        (why.proof == SLOW_BY_SETTING && shared_cause) ||
        (gpu_test_copies_to_host(entry->measurement.test) && !neighbour_is_fast(log, entry));
    bool several_hosts = cluster_count_hosts(log->cluster, ranks) > 1;
    cJSON *details = gpu_speeds_details(log, entry);
    struct finding_draft draft = {
        shared_cause       ? FINDING_UNDERSPEED
        : ranks->count > 1 ? FINDING_SLOW_HOST
                           : FINDING_SLOW_GPU,
        excused ? SEVERITY_WARN : gpu_speeds_severity(log, conditions, entry),
        several_hosts ? SCOPE_JOB : SCOPE_HOST,
        ranks,
        .part = ranks->count > 1 ? PART_HOST : PART_GPU,
        .cause = why.cause,
        .advice = several_hosts && !why.account
                      ? "Look for what all hosts share: the driver, the firmware or a setting."
                      : why.advice,
        .details = details,
    };
    /* Its rank's CPUs, and so its memory, may be on the far socket. */
    draft.confirmed =
        !shared_cause && !gpu_test_copies_to_host(entry->measurement.test) &&
        draft.severity == SEVERITY_FAIL &&
        (why.proof == SLOW_BY_DRIVER || (why.proof == SLOW_BY_ITSELF && entry->retests > 0));
    findings_add(findings, &draft, "%s", buf_text(&evidence));
    cJSON_Delete(details);
    buf_free(&evidence);
    buf_free(&load);
    free(why.account);
}

static bool is_own_fault(const struct gpu_log *log, const struct gpu_entry *entry)
{
    if (entry->ranks.count > 1 || gpu_entry_has_low_link(log, entry))
        return false;
    return gpu_entry_lags(log, entry) ||
           (gpu_entry_is_below_hardware(log, entry) && gpu_load_fault(&entry->measurement.load));
}

static const struct gpu_entry *worse_of(const struct gpu_entry *a, const struct gpu_entry *b)
{
    return !a || (b && gpu_entry_loss(b) > gpu_entry_loss(a)) ? b : a;
}

static void report_host(const struct gpu_log *log, const struct gpu_conditions *conditions,
                        const struct part *host, const struct gpu_entry *const *worst,
                        struct findings *findings)
{
    const struct gpu_entry *worst_of_all = NULL;
    size_t slow = 0;
    for (size_t i = 0; i < host->ranks.count; i++) {
        slow += worst[host->ranks.at[i]] != NULL;
        worst_of_all = worse_of(worst_of_all, worst[host->ranks.at[i]]);
    }
    if (worst_of_all && slow == host->ranks.count) {
        accuse(log, conditions, worst_of_all, &host->ranks, false, findings);
        return;
    }
    for (size_t i = 0; i < host->ranks.count; i++)
        if (worst[host->ranks.at[i]])
            accuse(log, conditions, worst[host->ranks.at[i]], ONE_RANK(host->ranks.at[i]), false,
                   findings);
}

/* One finding for all, since the tests of a step mostly fall short together. */
static void report_underspeed(const struct gpu_log *log, const struct gpu_conditions *conditions,
                              const struct gpu_entry *const *worst, struct findings *findings)
{
    const struct gpu_entry *slowest = NULL;
    struct ranks ranks = {0};
    GPU_LOG_FOREACH(entry, log) {
        if (worst[entry->measurement.rank] || !gpu_entry_is_below_hardware(log, entry) ||
            gpu_entry_has_low_link(log, entry))
            continue;
        ranks_add(&ranks, entry->measurement.rank);
        if (!slowest || entry->measurement.speed < slowest->measurement.speed)
            slowest = entry;
    }
    if (slowest)
        accuse(log, conditions, slowest, &ranks, true, findings);
    ranks_free(&ranks);
}

/* A host whose links are all narrow may be built so. */
static bool has_lost_lanes(const struct gpu_log *log, const struct gpu_entry *entry)
{
    int host = log->cluster->ranks[entry->measurement.rank].host;
    for (size_t i = 0; entry->slot_is_wide && i < entry->class->count; i++) {
        const struct gpu_measurement *other = &entry->class->entries[i]->measurement;
        if (log->cluster->ranks[other->rank].host == host &&
            other->load.link.width > entry->measurement.load.link.width)
            return true;
    }
    return false;
}

/* The evidence names no GPU, so that those with the same link share a finding. */
static void report_link(const struct gpu_log *log, const struct gpu_entry *entry,
                        struct findings *findings)
{
    const struct pcie_link link = entry->measurement.load.link;
    const struct pcie_link best = entry->measurement.load.max_link;
    bool own = entry->class->has_full_link;
    bool proven = own && (link.generation < best.generation || has_lost_lanes(log, entry));
    bool grave = proven || pcie_link_rate(link) < FAILING_LINK * pcie_link_rate(best);
    const struct finding_draft draft = {
        own ? FINDING_HARDWARE : FINDING_UNDERSPEED,
        grave && entry->retests > 0 ? SEVERITY_FAIL : SEVERITY_WARN,
        own || findings->cluster->host_count == 1 ? SCOPE_HOST : SCOPE_JOB,
        &entry->ranks,
        .part = PART_GPU,
        .cause = CAUSE_PCIE_LINK,
        .confirmed = proven && entry->retests > 0,
        .advice = "Reseat the GPU or its riser, and check the slot's settings in the firmware.",
    };
    findings_add(findings, &draft,
                 "the GPU's PCIe link runs at Gen%d x%d under load, and could run at Gen%d x%d%s",
                 link.generation, link.width, best.generation, best.width,
                 own ? ", as those of comparable GPUs do" : "");
}

static double highest_limit(struct map *highest, const char *model, int host, const double *limit)
{
    char *key = xasprintf("%d %s", host, model);
    const double *known = map_get_text(highest, key);
    if (!known || *limit > *known) {
        map_put_text(highest, key, (void *)limit);
        known = limit;
    }
    free(key);
    return *known;
}

/* Such a GPU is no slower than it should be, yet sets the pace of a job. Whole hosts may be capped
 * on purpose. The first pass finds the highest limits. */
static void report_power_limits(const struct gpu_log *log, struct findings *findings)
{
    struct map highest = {0};
    for (int pass = 0; pass < 2; pass++)
        GPU_LOG_FOREACH(entry, log) {
            const struct gpu_measurement *own = &entry->measurement;
            const double *limit = &own->load.power_limit;
            if (own->test != GPU_TEST_BF16 || !own->model || *limit == 0)
                continue;
            double anywhere = highest_limit(&highest, own->model, NO_PART, limit);
            double on_host =
                highest_limit(&highest, own->model, log->cluster->ranks[own->rank].host, limit);
            const struct finding_draft draft = {
                FINDING_CONFIG,
                *limit < on_host ? SEVERITY_WARN : SEVERITY_NOTE,
                SCOPE_HOST,
                &entry->ranks,
                .part = PART_GPU,
                .cause = "power_limit",
                .advice =
                    "A job runs at the pace of its slowest GPU. nvidia-smi -pl sets the limit."};
            if (pass == 1 && *limit < anywhere)
                findings_add(
                    findings, &draft,
                    "the GPU's power limit is %.0f W, and that of others of its model %.0f W",
                    *limit, anywhere);
        }
    map_clear(&highest, NULL);
}

void gpu_speeds_report(const struct gpu_log *log, const struct gpu_conditions *conditions,
                       struct findings *findings)
{
    const struct cluster *cluster = log->cluster;
    const struct gpu_entry **worst =
        (const struct gpu_entry **)xcalloc(cluster->size, sizeof *worst);
    GPU_LOG_FOREACH(entry, log) {
        if (is_own_fault(log, entry))
            worst[entry->measurement.rank] = worse_of(worst[entry->measurement.rank], entry);
        if (entry->measurement.test == GPU_TEST_TO_DEVICE && gpu_entry_has_low_link(log, entry))
            report_link(log, entry, findings);
    }
    for (size_t host = 0; host < cluster->host_count; host++)
        report_host(log, conditions, &cluster->parts[host], worst, findings);
    report_underspeed(log, conditions, worst, findings);
    report_power_limits(log, findings);
    free((void *)worst);
}
