/* A GPU's speed in a burn is its mean over the second half, when it has warmed up. Nothing is
 * retested, since that would find it cold, so a slow GPU is drained only if the driver says why. */
#include <stdlib.h>

#include "daemon/analysis/gpu_baseline.h"
#include "daemon/analysis/gpu_doubts.h"
#include "daemon/analysis/gpu_figures.h"
#include "daemon/analysis/gpu_results.h"
#include "daemon/analysis/gpu_speeds.h"
#include "daemon/analysis/reconcile.h"
#include "daemon/analysis/underspeed.h"
#include "daemon/rules/burn_series.h"
#include "daemon/rules/rules.h"

enum {
    /* A larger burn has figures only at its end, because they are made anew for each status. */
    MOST_LIVE_RANKS = 256
};

/* Of one test on one rank. */
struct burn_total {
    struct gpu_measurement sum; /* its speed adds up those of `points` */
    int points, wrong_points;
};

struct burn_state {
    struct map totals;
    struct burn_series series;
    const struct burn_total *newly_wrong;
    size_t product_rows; /* since the library was last considered */
    bool concluded;
};

static struct burn_total *total_of(struct burn_state *burn, const struct gpu_measurement *point)
{
    const int key[] = {point->rank, point->test};
    struct burn_total *total = map_get(&burn->totals, key, sizeof key);
    if (!total) {
        total = xcalloc(1, sizeof *total);
        total->sum = gpu_measurement_copy(point);
        total->sum.wrong = (struct wrong_words){0};
        map_put(&burn->totals, key, sizeof key, total);
    }
    return total;
}

static void add_speed(struct burn_total *total, const struct gpu_measurement *point, bool warm)
{
    struct gpu_measurement *sum = &total->sum;
    if (total->points == 0) {
        sum->speed = sum->duration = 0;
        sum->load = (struct gpu_load){0};
    }
    total->points += warm;
    sum->speed += (point->speed - sum->speed) / MAX_OF(total->points, 1);
    sum->duration += point->duration;
    gpu_load_merge(&sum->load, &point->load);
}

static void take_row(void *state, const struct rule_context *context, int rank, const char *table,
                     const cJSON *row)
{
    struct burn_state *burn = state;
    struct gpu_measurement point;
    if (!streq(table, "burn") || !gpu_measurement_from_json(row, &point))
        return;
    point.rank = rank;
    double duration = json_number(context->step->params, "duration", 0);
    burn_series_add(&burn->series, context->cluster, &point);
    burn->product_rows += gpu_test_multiplies(point.test);
    if (point.test <= GPU_TEST_MEMORY ||
        (point.test == GPU_TEST_ALL_REDUCE && rank == context->ranks->at[0])) {
        struct burn_total *total = total_of(burn, &point);
        if (point.speed > 0)
            add_speed(total, &point, point.elapsed > duration / 2);
        if (point.wrong.count > 0 && total->wrong_points++ == 0)
            total->sum.wrong = point.wrong;
        burn->newly_wrong = point.wrong.count > 0 ? total : NULL;
    }
    gpu_measurement_free(&point);
}

static struct gpu_log make_log(const struct burn_state *burn, const struct rule_context *context)
{
    struct gpu_log log = {context->cluster,
                          .disturbed = !context->cluster->on_gpus ||
                                       cluster_time_slices(context->cluster, context->ranks),
                          .all_reduce_spans_run = true};
    MAP_FOREACH(at, &burn->totals)
        gpu_log_add(&log, gpu_measurement_copy(&((struct burn_total *)map_value(at))->sum),
                    context->ranks);
    gpu_log_compare(&log);
    gpu_baseline_attach(&log, context->accepted);
    return log;
}

/* Until every rank has been heard, the first few to be wrong would look like all. */
static void check_library(const struct burn_state *burn, const struct rule_context *context,
                          struct findings *findings)
{
    struct gpu_log log = make_log(burn, context);
    struct findings found = {context->cluster};
    size_t heard = 0;
    GPU_LOG_FOREACH(entry, &log)
        heard += gpu_test_multiplies(entry->measurement.test);
    if (heard == context->ranks->count)
        gpu_results_check_library(&log, context->step->name, &found);
    if (found.count > 0) {
        findings_merge(findings, &found);
        reconcile_findings(findings);
    }
    gpu_log_free(&log);
}

static void report_wrong(void *state, const struct rule_context *context, struct findings *findings)
{
    struct burn_state *burn = state;
    const struct burn_total *total = burn->newly_wrong;
    if (total)
        gpu_results_report(&total->sum, total->wrong_points > 1 ? "It recurred" : NULL,
                           context->step->name, findings);
    burn->newly_wrong = NULL;

    /* About once for each point, since it takes every GPU's totals. */
    if (burn->product_rows == context->ranks->count) {
        burn->product_rows = 0;
        if (findings_have(findings, FINDING_CORRUPT, SEVERITY_FAIL))
            check_library(burn, context, findings);
    }
}

static void describe(void *state, const struct rule_context *context, cJSON *figures)
{
    const struct burn_state *burn = state;
    if (!burn->concluded && context->ranks->count > MOST_LIVE_RANKS)
        return;
    struct gpu_log log = make_log(burn, context);
    struct findings ignored = {context->cluster};
    gpu_results_compare(&log, NULL, &ignored);
    gpu_figures_add(&log, "burn", figures);
    burn_series_figures(&burn->series, &log, figures);
    findings_free(&ignored);
    gpu_log_free(&log);
}

static void conclude(void *state, const struct rule_context *context, struct findings *findings)
{
    struct burn_state *burn = state;
    struct gpu_log log = make_log(burn, context);
    burn->concluded = true;
    gpu_results_compare(&log, context->step->name, findings);
    GPU_LOG_FOREACH(entry, &log)
        if (entry->measurement.wrong.count > 0 && entry->measurement.wrong.check == GPU_CHECK_PEERS)
            gpu_results_report(&entry->measurement, "Every repeat gave the same",
                               context->step->name, findings);
    const struct gpu_conditions conditions = {.allow_busy = context->allow_busy};
    gpu_speeds_report(&log, &conditions, findings);
    gpu_baseline_report(&log, &conditions, findings);
    gpu_doubts_report(&log, "compute", findings);
    GPU_LOG_FOREACH(entry, &log)
        if (entry->measurement.test == GPU_TEST_ALL_REDUCE && !context->allow_busy)
            underspeed_report(&(struct ring_speed){"all_reduce", context->ranks,
                                                   (double)entry->measurement.bytes,
                                                   entry->measurement.speed, context->step->env},
                              findings);
    gpu_log_free(&log);
}

static void destroy_total(void *arg)
{
    struct burn_total *total = arg;
    gpu_measurement_free(&total->sum);
    free(total);
}

static void release(void *state)
{
    struct burn_state *burn = state;
    map_clear(&burn->totals, destroy_total);
    burn_series_free(&burn->series);
}

const struct rule burn_rule = {
    .probe = &burn_spec,
    .state_size = sizeof(struct burn_state),
    .row = take_row,
    .report_at_once = report_wrong,
    .figures = describe,
    .conclude = conclude,
    .release = release,
};
