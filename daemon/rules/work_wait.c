/* Summarises each configuration, and checks which side of the hold its wait returns on. */
#include "proto/plan/probes/work_wait.h"

#include <math.h>

#include "daemon/rules/contract_finding.h"
#include "daemon/rules/rules.h"
#include "proto/util/stats.h"

enum measure {
    SLEEP,
    ENQUEUE,
    ACTION,
    DEVICE_SYNC,
    COMPLETED_ENQUEUE,
    COMPLETED_ACTION,
    DONE_ENQUEUE,
    DONE_ACTION,
    FREE_FIRST,
    CORRECT,
    FENCED,
    ORDERED,
    MEASURES
};

/* A time is summarised by its median, and a flag by the fraction of samples that have it. */
static const struct {
    const char *column, *figure;
    bool is_time;
    const char *unless_always; /* what it means if the flag is ever missing */
} measures[MEASURES] = {
    [SLEEP] = {"sleep_gpu_us", "median_sleep_gpu_us", true},
    [ENQUEUE] = {"enqueue_host_us", "median_enqueue_host_us", true},
    [ACTION] = {"action_host_us", "median_action_host_us", true},
    [DEVICE_SYNC] = {"device_sync_host_us", "median_device_sync_host_us", true},
    [COMPLETED_ENQUEUE] = {"completed_after_enqueue", "completed_enqueue_fraction"},
    [COMPLETED_ACTION] = {"completed_after_action", "completed_action_fraction"},
    [DONE_ENQUEUE] = {"future_done_after_enqueue", "future_done_enqueue_fraction", false,
                      "the future was not done after the enqueue"},
    [DONE_ACTION] = {"future_done_after_action", "future_done_action_fraction", false,
                     "the future was not done after the action"},
    [FREE_FIRST] = {"free_stream_before_dependent", "free_before_dependent_fraction"},
    [CORRECT] = {"correct", "correct_fraction", false, "the sum was wrong"},
    [FENCED] = {"input_fenced", "input_fenced_fraction", false,
                "the all-reduce ran ahead of its input"},
    [ORDERED] = {"output_ordered", "output_ordered_fraction", false,
                 "the stream that had waited read the result too early"},
};

struct work_wait_totals {
    int64_t rows;
    struct samples samples[MEASURES];
    struct ranks lacking[MEASURES];
};

struct work_wait_rows {
    struct work_wait_totals totals[WAIT_CONFIGS];
    struct row_counts rows;
};

static const char *skip(const struct rule_context *context)
{
    return context->ranks->count < 2 ? "one rank has nobody to wait for" : NULL;
}

static void row(void *arg, const struct rule_context *context, int rank, const char *table,
                const cJSON *data)
{
    struct work_wait_rows *state = arg;
    int config = 0;

    while (config < WAIT_CONFIGS &&
           !streq(wait_configs[config].name, json_text(data, "config", "")))
        config++;
    if (!streq(table, "work_semantics_measurements") || config == WAIT_CONFIGS)
        return;

    struct work_wait_totals *totals = &state->totals[config];
    row_counts_add(&state->rows, context, rank);
    totals->rows++;
    for (enum measure measure = 0; measure < MEASURES; measure++) {
        double value = json_number(data, measures[measure].column, NAN);

        if (measure == ORDERED && wait_configs[config].action == ACTION_DEVICE_SYNC)
            continue;
        if (!isnan(value))
            samples_add(&totals->samples[measure], value);
        if (measures[measure].unless_always && value != 1)
            ranks_add(&totals->lacking[measure], rank);
    }
}

static double summary(struct work_wait_totals *totals, enum measure measure)
{
    struct samples *samples = &totals->samples[measure];
    return measures[measure].is_time ? samples_median(samples) : samples_mean(samples);
}

static void figures(void *arg, const struct rule_context *context, cJSON *out)
{
    struct work_wait_rows *state = arg;

    for (int config = 0; config < WAIT_CONFIGS; config++) {
        struct work_wait_totals *totals = &state->totals[config];
        if (totals->rows == 0)
            continue;

        cJSON *figure = table_add_figure(out, "work_semantics_summary");
        json_add_text(figure, "config", wait_configs[config].name);
        json_add_integer(figure, "samples", totals->rows);
        for (enum measure measure = 0; measure < MEASURES; measure++)
            json_add_number(figure, measures[measure].figure, summary(totals, measure));
        json_add_number(figure, "p95_action_host_us",
                        samples_quantile(&totals->samples[ACTION], 0.95));
        /* Every rank sees the same collective, so only these are independent. */
        json_add_integer(figure, "collectives", totals->rows / (int64_t)context->ranks->count);
    }
}

/* Each test is written so that a figure that is missing, and so NaN, fails it. */
static void check_config(const struct wait_config *config, struct work_wait_totals *totals,
                         struct findings *findings)
{
    double action = summary(totals, ACTION);
    double sleep = summary(totals, SLEEP);
    double completed = summary(totals, COMPLETED_ACTION);
    double completed_at_once = summary(totals, COMPLETED_ENQUEUE);

    if (!(config->blocking ? action > sleep / 2 && completed >= 0.9
                           : action < sleep / 2 && completed <= 0.5))
        contract_finding_add(
            findings, NULL,
            "%s %s block the host, yet it took %.1f us of a hold of %.1f us, and the "
            "Work had then completed in %.0f%% of the samples",
            config->name, config->blocking ? "must" : "must not", action, sleep, 100 * completed);
    if (!(completed_at_once <= 0.5))
        contract_finding_add(
            findings, NULL,
            "%s: the held Work had completed right after the enqueue in %.0f%% of the "
            "samples",
            config->name, 100 * completed_at_once);
    for (enum measure measure = 0; measure < MEASURES; measure++)
        if (measures[measure].unless_always)
            contract_finding_add(findings, &totals->lacking[measure], "%s: %s", config->name,
                                 measures[measure].unless_always);
}

static void conclude(void *arg, const struct rule_context *context, struct findings *findings)
{
    struct work_wait_rows *state = arg;
    int64_t cycles = json_integer(context->step->params, "cycles", 0);

    row_counts_check(&state->rows, context, cycles * WAIT_REPLICATES * WAIT_CONFIGS, findings);
    for (int config = 0; config < WAIT_CONFIGS; config++)
        check_config(&wait_configs[config], &state->totals[config], findings);
}

static void release(void *arg)
{
    struct work_wait_rows *state = arg;

    for (struct work_wait_totals *totals = state->totals; totals < state->totals + WAIT_CONFIGS;
         totals++)
        for (enum measure measure = 0; measure < MEASURES; measure++) {
            samples_free(&totals->samples[measure]);
            ranks_free(&totals->lacking[measure]);
        }
    row_counts_free(&state->rows);
}

const struct rule work_wait_rule = {
    .probe = &work_wait_spec,
    .state_size = sizeof(struct work_wait_rows),
    .skip = skip,
    .row = row,
    .figures = figures,
    .conclude = conclude,
    .release = release,
};
