/* An entry is a suspect if it is slower than the median of its class, than its hardware's figures
 * or than the baseline, if its PCIe link is low, or if it gave wrong data. Each test has its own
 * tolerance, which the class's spread can widen. Suspects run again beside controls, which are
 * sound entries of their class, and are then held against those. So whatever slows all GPUs during
 * the retest accuses none. */
#include "daemon/analysis/gpu_suspects.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

/* Healthy GPUs of one model differ by 5%. Copies to the host also depend on where its memory is. */
static const struct {
    double warn, fail;
} losses[GPU_TEST_COUNT] = {
    [GPU_TEST_BF16] = {0.07, 0.12},      [GPU_TEST_FP32] = {0.07, 0.12},
    [GPU_TEST_FP8] = {0.07, 0.12},       [GPU_TEST_MEMORY] = {0.07, 0.15},
    [GPU_TEST_TO_DEVICE] = {0.25, 0.45}, [GPU_TEST_TO_HOST] = {0.25, 0.45},
    [GPU_TEST_PEER] = {0.15, 0.25},      [GPU_TEST_ALL_REDUCE] = {0.15, 0.25},
};

/* At its power limit a GPU dips about once a second, so a shorter mean is less sure. */
static const double SHORT_SECONDS = 0.9, SHORT_PRODUCT_LOSS = 0.14;
/* A busy neighbour on the same core takes nearly this much from a thread. */
static const double CPU_LOSS = 0.45;
/* Against a baseline no control runs beside it, and a busy machine may take more. */
static const double CPU_FAILING_FALL = 0.67;
/* Among thousands of GPUs, some are this many deviations slow by chance. */
static const double DEVIATIONS = 4.5;

enum {
    LEAST_FOR_DEVIATION = 8,
    CONTROLS = 2, /* for each class that has suspects */
    /* Threads that share their cores are now and then slow twice in a row. */
    GPU_RETESTS = 1,
    CPU_RETESTS = 4,
};

double gpu_entry_peer_loss(const struct gpu_entry *entry)
{
    return entry->peer_speed > 0 ? 1 - entry->measurement.speed / entry->peer_speed : 0;
}

double gpu_entry_loss(const struct gpu_entry *entry)
{
    return entry->accepted.fell ? 1 - entry->measurement.speed / entry->accepted.expected
                                : gpu_entry_peer_loss(entry);
}

double gpu_entry_tolerance(const struct gpu_log *log, const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    if (!log->cluster->on_gpus)
        return CPU_LOSS;
    if (gpu_test_multiplies(measurement->test) && measurement->duration < SHORT_SECONDS)
        return SHORT_PRODUCT_LOSS;
    double chance =
        gpu_entry_peers(entry) >= LEAST_FOR_DEVIATION ? DEVIATIONS * entry->class->deviation : 0;
    return fmin(fmax(losses[measurement->test].warn, chance), losses[measurement->test].fail);
}

double gpu_entry_failing_loss(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return fmax(losses[entry->measurement.test].fail, gpu_entry_tolerance(log, entry));
}

bool gpu_fall_is_grave(const struct gpu_log *log, double loss)
{
    return log->cluster->on_gpus || loss >= CPU_FAILING_FALL;
}

struct gpu_peak gpu_entry_peak(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return log->cluster->on_gpus && !log->disturbed && entry->class ? gpu_peak_of(
                                                                          &entry->measurement)
                                                                    : (struct gpu_peak){0};
}

bool gpu_entry_lags(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return entry->accepted.fell || gpu_entry_peer_loss(entry) >= gpu_entry_tolerance(log, entry);
}

/* Copies that are alike and slow may cross a narrower link further up, by design. */
bool gpu_entry_is_below_hardware(const struct gpu_log *log, const struct gpu_entry *entry)
{
    if (gpu_test_copies_to_host(entry->measurement.test) && entry->peer_speed > 0)
        return false;
    return entry->measurement.speed < gpu_entry_peak(log, entry).least;
}

/* A reading that the copies outran, as a hypervisor may give, is not the link's. */
bool gpu_entry_has_low_link(const struct gpu_log *log, const struct gpu_entry *entry)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    double rate = pcie_link_rate(measurement->load.link);
    return gpu_test_copies_to_host(measurement->test) && entry->class && rate > 0 &&
           rate < pcie_link_rate(measurement->load.max_link) &&
           (!log->cluster->on_gpus || measurement->speed <= rate);
}

bool gpu_entry_is_slow(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return gpu_entry_lags(log, entry) || gpu_entry_is_below_hardware(log, entry) ||
           gpu_entry_has_low_link(log, entry);
}

double gpu_entry_sensitivity(const struct gpu_log *log, const struct gpu_entry *entry)
{
    if (entry->peer_speed > 0)
        return gpu_entry_tolerance(log, entry);
    double least = gpu_entry_peak(log, entry).least;
    double seen = least > 0 ? fmax(1 - least / entry->measurement.speed, 0) : 1;
    return entry->accepted.class ? fmin(seen, entry->accepted.tolerance) : seen;
}

static int retests_needed(const struct gpu_log *log)
{
    return log->cluster->on_gpus ? GPU_RETESTS : CPU_RETESTS;
}

bool gpu_entry_is_confirmed(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return entry->retests >= retests_needed(log);
}

static bool is_suspect(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return (gpu_entry_is_slow(log, entry) && !gpu_entry_is_confirmed(log, entry)) ||
           (entry->measurement.wrong.count > 0 && entry->retests == 0);
}

/* What slowed all hosts may have passed. */
static bool may_recover(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return entry->accepted.regressed && entry->accepted.retests < retests_needed(log) &&
           !gpu_entry_is_slow(log, entry);
}

/* Those that are tested again anyway come first, and then the nearest above the median. */
static void add_controls(const struct gpu_log *log, const struct gpu_class *class,
                         struct ranks *ranks)
{
    int wanted = CONTROLS;
    for (size_t i = 0; i < class->count; i++)
        wanted -= !gpu_entry_is_slow(log, class->entries[i]) &&
                  ranks_contain_all(ranks, &class->entries[i]->ranks);
    for (size_t i = 0; i < class->count && wanted > 0; i++) {
        const struct gpu_entry *entry = class->entries[(class->count / 2 + i) % class->count];
        if (gpu_entry_is_slow(log, entry) || ranks_contain_all(ranks, &entry->ranks))
            continue;
        ranks_add_all(ranks, &entry->ranks);
        wanted--;
    }
}

void gpu_suspects_list(const struct gpu_log *log, struct ranks *alone, struct ranks *together)
{
    GPU_LOG_FOREACH(entry, log)
        if (is_suspect(log, entry) || may_recover(log, entry))
            ranks_add_all(entry->ranks.count > 1 ? together : alone, &entry->ranks);
    MAP_FOREACH(at, &log->classes) {
        const struct gpu_class *class = map_value(at);
        bool any_lags = false;
        for (size_t i = 0; i < class->count; i++)
            any_lags |=
                gpu_entry_lags(log, class->entries[i]) && is_suspect(log, class->entries[i]);
        if (any_lags)
            add_controls(log, class, class->entries[0]->ranks.count > 1 ? together : alone);
    }
}

static double speed_of_controls(const struct gpu_log *log, const struct gpu_class *class)
{
    struct samples speeds = {0};
    for (size_t i = 0; i < class->count; i++)
        if (class->entries[i]->retest && !gpu_entry_is_slow(log, class->entries[i]))
            samples_add(&speeds, class->entries[i]->retest->speed);
    double speed = samples_median(&speeds);
    samples_free(&speeds);
    return speed;
}

static void take_retest(const struct gpu_log *log, struct gpu_entry *entry, double controls)
{
    struct gpu_measurement *first = &entry->measurement, *retest = entry->retest;
    struct wrong_words wrong = first->wrong.count > 0 ? first->wrong : retest->wrong;
    bool same_odd_digest = wrong.check == GPU_CHECK_PEERS && streq(first->digest, retest->digest);
    entry->wrong_again |= first->wrong.count > 0 && (retest->wrong.count > 0 || same_odd_digest);
    entry->retests += is_suspect(log, entry);
    bool slow = gpu_entry_is_slow(log, entry), recovering = may_recover(log, entry);
    entry->accepted.retests += recovering;
    if (slow || (recovering && retest->speed > first->speed)) {
        retest->load.max_link = first->load.max_link; /* which the slot may have lowered */
        gpu_measurement_free(first);
        *first = *retest;
        if (slow && entry->peer_speed > 0 && controls > 0)
            entry->peer_speed = controls;
    } else {
        gpu_measurement_free(retest);
    }
    first->wrong = wrong;
    free(retest);
    entry->retest = NULL;
}

void gpu_suspects_review(struct gpu_log *log)
{
    MAP_FOREACH(at, &log->classes) {
        struct gpu_class *class = map_value(at);
        double controls = speed_of_controls(log, class);
        for (size_t i = 0; i < class->count; i++)
            if (class->entries[i]->retest)
                take_retest(log, class->entries[i], controls);
        gpu_class_compare(log, class);
    }
}
