#include "daemon/analysis/gpu_figures.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/gpu_baseline.h"
#include "proto/plan/catalog.h"
#include "proto/util/speed.h"
#include "proto/util/stats.h"

enum {
    MAX_MATRICES = 16 /* the rows have every host's */
};

/* Of one test and model. */
struct gpu_summary {
    const struct gpu_entry *first;
    struct samples speeds, shares, spreads;
    double wrong;
};

static const char *state_of(const struct gpu_log *log, const struct gpu_entry *entry)
{
    if (entry->measurement.wrong.count > 0)
        return "wrong";
    if (!entry->class)
        return "untested";
    if (gpu_entry_is_slow(log, entry) || entry->accepted.regressed)
        return "slow";
    return gpu_entry_sensitivity(log, entry) < 1 ? "ok" : "unjudged";
}

static bool is_faulty(const struct gpu_log *log, const struct gpu_entry *entry)
{
    return entry->measurement.wrong.count > 0 || gpu_entry_is_slow(log, entry);
}

static cJSON *begin_figure(cJSON *figures, const char *probe, const char *table,
                           const struct gpu_measurement *measurement)
{
    cJSON *figure = json_add_object(figures, NULL);
    json_add_textf(figure, "table", "%s_%s", probe, table);
    json_add_text(figure, "test", gpu_test_names[measurement->test]);
    json_add_known_text(figure, "model", measurement->model);
    json_add_text(figure, "unit", gpu_test_unit(measurement->test));
    return figure;
}

/* The spread lets runs differ as like GPUs may, and threads on shared cores by far more. */
static void summarise(const struct gpu_log *log, const struct gpu_entry *entry, struct map *all)
{
    const struct gpu_measurement *measurement = &entry->measurement;
    char *key = xasprintf("%d %s", measurement->test, measurement->model ? measurement->model : "");
    struct gpu_summary *summary = map_ensure_text(all, key, sizeof *summary);
    if (!summary->first)
        summary->first = entry;
    free(key);
    double peak = gpu_entry_peak(log, entry).peak;
    samples_add(&summary->speeds, measurement->speed);
    samples_add(&summary->shares, peak > 0 ? measurement->speed / peak : NAN);
    samples_add(&summary->spreads,
                gpu_entry_tolerance(log, entry) / (log->cluster->on_gpus ? 4 : 1));
    summary->wrong += (double)measurement->wrong.count;
}

static void add_summaries(const struct gpu_log *log, const char *probe, cJSON *figures)
{
    struct map all = {0};
    GPU_LOG_FOREACH(entry, log)
        if (entry->class)
            summarise(log, entry, &all);
    MAP_FOREACH(at, &all) {
        struct gpu_summary *summary = map_value(at);
        cJSON *figure = begin_figure(figures, probe, "summary", &summary->first->measurement);
        json_add_integer(figure, "tested", (int64_t)summary->speeds.count);
        speed_add_rounded(figure, "speed", samples_median(&summary->speeds));
        speed_add_rounded(figure, "slowest", samples_quantile(&summary->speeds, 0));
        speed_add_rounded(figure, "of_peak", samples_median(&summary->shares));
        json_add_number(figure, "wrong", summary->wrong);
        speed_add_rounded(figure, "spread", samples_median(&summary->spreads));
        samples_free(&summary->speeds);
        samples_free(&summary->shares);
        samples_free(&summary->spreads);
    }
    map_clear(&all, free);
}

static void add_load(cJSON *figure, const struct gpu_measurement *measurement)
{
    const struct gpu_load *load = &measurement->load;
    const struct throttle_spec *fault = gpu_load_fault(load);
    if (load->sm_clock > 0)
        json_add_number(figure, "sm_clock", round(load->sm_clock));
    if (load->power > 0)
        json_add_number(figure, "power", round(load->power));
    if (load->temperature > 0)
        json_add_number(figure, "temperature", load->temperature);
    if (fault)
        json_add_text(figure, "throttling", fault->name);
    if (measurement->test >= GPU_TEST_TO_DEVICE && pcie_link_rate(load->link) > 0)
        json_add_textf(figure, "pcie", "Gen%d x%d", load->link.generation, load->link.width);
}

static void add_speed(cJSON *figure, const struct gpu_log *log, const struct gpu_entry *entry)
{
    json_add_integer(figure, "rank", entry->measurement.rank);
    json_add_text(figure, "host", cluster_host_of(log->cluster, entry->measurement.rank)->name);
    if (entry->class)
        speed_add_rounded(figure, "speed", entry->measurement.speed);
    if (entry->peer_speed > 0)
        speed_add_rounded(figure, "relative", 1 - gpu_entry_peer_loss(entry));
    json_add_text(figure, "state", state_of(log, entry));
}

static void add_gpu(const struct gpu_log *log, const struct gpu_entry *entry, const char *probe,
                    cJSON *figures)
{
    cJSON *figure = begin_figure(figures, probe, "gpus", &entry->measurement);
    add_speed(figure, log, entry);
    json_add_integer(figure, "peers", (int64_t)gpu_entry_peers(entry));
    if (entry->peer_speed > 0)
        speed_add_rounded(figure, "peer_speed", entry->peer_speed);
    if (entry->accepted.class)
        speed_add_rounded(figure, "accepted", entry->accepted.speed);
    add_load(figure, &entry->measurement);
}

/* One rank's reads. */
struct peer_reads {
    const struct gpu_entry **at;
    size_t count;
};

static int by_speed(const void *left, const void *right)
{
    double a = (*(const struct gpu_entry *const *)left)->measurement.speed;
    double b = (*(const struct gpu_entry *const *)right)->measurement.speed;
    return (a > b) - (a < b);
}

static void choose_matrices(const struct gpu_log *log, struct ranks *hosts)
{
    for (int faulty = 1; faulty >= 0; faulty--)
        GPU_LOG_FOREACH(entry, log)
            if (entry->measurement.test == GPU_TEST_PEER && hosts->count < MAX_MATRICES &&
                entry->class && (!faulty || is_faulty(log, entry)))
                ranks_add(hosts, log->cluster->ranks[entry->measurement.rank].host);
}

/* A GPU's median read stands for it among the GPUs. */
static void add_peers(const struct gpu_log *log, const char *probe, cJSON *figures)
{
    struct peer_reads *reads = xcalloc(log->cluster->size, sizeof *reads);
    struct ranks hosts = {0};
    choose_matrices(log, &hosts);
    GPU_LOG_FOREACH(entry, log) {
        struct peer_reads *own = &reads[entry->measurement.rank];
        if (entry->measurement.test != GPU_TEST_PEER)
            continue;
        *ARRAY_PUSH(own->at, own->count) = entry;
        if (!ranks_contain(&hosts, log->cluster->ranks[entry->measurement.rank].host))
            continue;
        cJSON *figure = table_add_figure(figures, "peer_bandwidth");
        json_add_integer(figure, "peer", entry->measurement.peer);
        add_speed(figure, log, entry);
    }
    for (struct peer_reads *own = reads; own < reads + log->cluster->size; own++) {
        if (own->count == 0)
            continue;
        qsort((void *)own->at, own->count, sizeof *own->at, by_speed);
        add_gpu(log, own->at[own->count / 2], probe, figures);
        free((void *)own->at);
    }
    free(reads);
    ranks_free(&hosts);
}

/* Those that an earlier fault has set aside. */
static void add_absent(const struct gpu_log *log, const char *probe, cJSON *figures)
{
    bool *present = xcalloc(log->cluster->size, sizeof *present);
    struct gpu_entry absent = {.measurement.test = GPU_TEST_COUNT};
    GPU_LOG_FOREACH(entry, log) {
        present[entry->measurement.rank] = true;
        absent.measurement.test = MIN_OF(absent.measurement.test, entry->measurement.test);
    }
    for (int rank = 0; map_count(&log->entries) > 0 && rank < (int)log->cluster->size; rank++) {
        absent.measurement.rank = rank;
        if (!present[rank])
            add_gpu(log, &absent, probe, figures);
    }
    free(present);
}

void gpu_figures_add(const struct gpu_log *log, const char *probe, cJSON *figures)
{
    add_summaries(log, probe, figures);
    for (enum gpu_test test = 0; test < GPU_TEST_COUNT; test++)
        GPU_LOG_FOREACH(entry, log)
            if (entry->measurement.test == test && test != GPU_TEST_PEER)
                add_gpu(log, entry, probe, figures);
    add_peers(log, probe, figures);
    add_absent(log, probe, figures);
    gpu_baseline_add_classes(log, probe, figures);
}
