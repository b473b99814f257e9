/* Figures are matched by step, table and key columns. Among dozens of them one or two will be off
 * by chance, so a regression needs a pattern: half of a series, or a stretch of neighbours, which
 * is how a change in one protocol or size range shows. The tests of the GPUs themselves are few
 * and unrelated, and each is a median of all GPUs, so there one figure is enough. */
#include "proto/report/compare.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/report/describe.h"
#include "proto/report/gpu_figures.h"
#include "proto/report/overview.h"
#include "proto/util/map.h"
#include "proto/util/stats.h"

/* Runs differ by this much even when each is steady in itself. */
static const double LEAST_NOISE = 0.10;
/* And single timings by this much, where ranks share cores with whatever else runs. */
static const double UNMEASURED_NOISE_WITHOUT_GPUS = 0.75;
static const double SPREADS_OF_NOISE = 3;

enum {
    STRETCH = 3,
    FINAL_STRETCH = 2,
    NEIGHBOURS = 2, /* on each side */
};

bool change_is_slower(const struct change *change)
{
    return change->slowdown > 1 + change->noise;
}

bool change_is_faster(const struct change *change)
{
    return 1 / change->slowdown > 1 + change->noise;
}

static void append_key(struct buf *out, const struct table_spec *table, const cJSON *figure)
{
    for (const struct column_spec *column = table->columns; column->name; column++) {
        const cJSON *value = json_get(figure, column->name);
        if (value && (column->flags & COLUMN_KEY))
            json_print(out, value);
        buf_puts(out, ",");
    }
}

static char *label_of(const struct table_spec *table, const cJSON *figure)
{
    const unsigned naming = COLUMN_KEY | COLUMN_SHOWN;
    struct buf label = {0};
    for (const struct column_spec *column = table->columns; column->name; column++) {
        if ((column->flags & naming) != naming || !json_get(figure, column->name))
            continue;
        buf_puts(&label, label.length ? " " : "");
        grid_format_value(&label, json_get(figure, column->name), column->unit);
    }
    return buf_take(&label);
}

static double spread_of(const struct table_spec *table, const cJSON *figure)
{
    for (const struct column_spec *column = table->columns; column->name; column++)
        if (column->flags & COLUMN_SPREAD)
            return json_number(figure, column->name, NAN);
    return NAN;
}

static void add_change(struct series *series, const cJSON *old, const cJSON *figure)
{
    double before = json_number(old, series->column->name, 0);
    double after = json_number(figure, series->column->name, 0);
    if (before <= 0 || after <= 0)
        return;
    double first = spread_of(series->table, old), second = spread_of(series->table, figure);
    *ARRAY_PUSH(series->changes, series->count) = (struct change){
        .label = label_of(series->table, figure),
        .unit = overview_unit_of(figure, series->column),
        .before = before,
        .after = after,
        .slowdown = series->column->flags & COLUMN_LOWER_BETTER ? after / before : before / after,
        .spread = hypot(isnan(first) ? second : first, isnan(second) ? first : second),
    };
}

static void match_figures(struct series *series, const struct step_result *old_step,
                          const struct step_result *step)
{
    struct map old_figures = {0};
    struct buf key = {0};
    cJSON *figure;
    cJSON_ArrayForEach(figure, old_step->figures) {
        if (!overview_is_figure_of(figure, series->table->name))
            continue;
        append_key(&key, series->table, figure);
        map_put(&old_figures, key.data, key.length, figure);
        buf_free(&key);
    }
    cJSON_ArrayForEach(figure, step->figures) {
        if (!overview_is_figure_of(figure, series->table->name))
            continue;
        append_key(&key, series->table, figure);
        add_change(series, map_get(&old_figures, key.data, key.length), figure);
        buf_free(&key);
    }
    map_clear(&old_figures, NULL);
}

/* A lone rank uses no bus, so its busbw is 0, and its algbw is what it measured. NULL if the
 * column has nothing to stand in for it. */
static const struct column_spec *substitute_for(const struct table_spec *table,
                                                const struct column_spec *column)
{
    for (const struct column_spec *other = table->columns; other->name; other++)
        if (streq(column->name, "busbw") && streq(other->name, "algbw"))
            return other;
    return NULL;
}

static void compare_step(struct comparison *comparison, const struct step_result *old_step,
                         const struct step_result *step)
{
    for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
        for (const struct column_spec *column = table->columns; column->name; column++) {
            if (!column_is_compared(column))
                continue;
            struct series series = {known_or(step->name, ""), table, column};
            match_figures(&series, old_step, step);
            if (series.count == 0 && (series.column = substitute_for(table, column)))
                match_figures(&series, old_step, step);
            if (series.count > 0)
                *ARRAY_PUSH(comparison->series, comparison->count) = series;
        }
    }
}

/* A spread comes from as few as three samples, which may agree by luck; its neighbours' tell. */
static double pooled_spread(const struct series *series, size_t index)
{
    if (gpu_figures_is_summary(series->table))
        return series->changes[index].spread;
    size_t end = MIN_OF(index + NEIGHBOURS + 1, series->count);
    struct samples squares = {0};
    for (size_t i = index - MIN_OF(index, NEIGHBOURS); i < end; i++)
        samples_add(&squares, pow(series->changes[i].spread, 2));
    double pooled = sqrt(samples_mean(&squares));
    samples_free(&squares);
    return fmax(series->changes[index].spread, pooled);
}

/* Compounded, because a disturbance multiplies a time. */
static double noise_of(double spread)
{
    return fmax(LEAST_NOISE, pow(1 + spread, SPREADS_OF_NOISE) - 1);
}

/* A figure whose spread was not measured is as unsteady as the others of its run. */
static void estimate_noise(struct comparison *comparison, bool on_gpus)
{
    struct samples spreads = {0};
    for (size_t i = 0; i < comparison->count; i++) {
        comparison->figures += comparison->series[i].count;
        for (size_t j = 0; j < comparison->series[i].count; j++)
            samples_add(&spreads, pooled_spread(&comparison->series[i], j));
    }
    comparison->typical_noise = noise_of(samples_median(&spreads));
    if (spreads.count == 0 && !on_gpus)
        comparison->typical_noise = UNMEASURED_NOISE_WITHOUT_GPUS;
    samples_free(&spreads);
    for (size_t i = 0; i < comparison->count; i++) {
        const struct series *series = &comparison->series[i];
        for (size_t j = 0; j < series->count; j++) {
            double spread = pooled_spread(series, j);
            series->changes[j].noise = isnan(spread) ? comparison->typical_noise : noise_of(spread);
        }
    }
}

int compare_check_run(const struct result *result, struct error *err)
{
    if (!result->job)
        return 0;
    return error_set(err,
                     "run %s is the watched job %s, whose speeds depend on its own work; only runs "
                     "of a plan can be compared",
                     known_or(result->run, "?"), result->job);
}

int compare_results(const struct result *baseline, const struct result *result,
                    struct comparison *comparison, struct error *err)
{
    *comparison = (struct comparison){0};
    if (compare_check_run(baseline, err) < 0 || compare_check_run(result, err) < 0)
        return -1;
    const char *old_backend = known_or(baseline->backend, "no");
    const char *backend = known_or(result->backend, "no");
    int old_size = baseline->world_size, size = result->world_size;
    if (!streq(old_backend, backend) || old_size != size)
        return error_set(err, "a run on %d %s ranks cannot be compared with one on %d %s ranks",
                         size, backend, old_size, old_backend);
    RESULT_FOREACH_STEP(step, result) {
        const struct step_result *old_step = result_find_step(baseline, step->name);
        if (old_step && streq(old_step->probe, step->probe))
            compare_step(comparison, old_step, step);
    }
    if (comparison->count == 0)
        return error_set(err, "the runs share no measurement: steps are matched by name, and "
                              "figures by operation and size");
    estimate_noise(comparison, backend_on_gpus(backend));
    return 0;
}

void comparison_free(struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->count; i++) {
        for (size_t j = 0; j < comparison->series[i].count; j++)
            free(comparison->series[i].changes[j].label);
        free(comparison->series[i].changes);
    }
    free(comparison->series);
    *comparison = (struct comparison){0};
}

static bool has_regressed(const struct series *series)
{
    size_t slower = 0, stretch = 0;
    for (size_t i = 0; i < series->count; i++) {
        bool is_slower = change_is_slower(&series->changes[i]);
        slower += is_slower;
        stretch = is_slower ? stretch + 1 : 0;
        if (stretch >= (gpu_figures_is_summary(series->table) ? 1 : STRETCH))
            return true;
    }
    /* A sweep ends with its largest sizes, and in a coarse one only those show bandwidth. */
    return stretch >= FINAL_STRETCH || 2 * slower >= series->count;
}

static void describe_regression(struct buf *out, const struct series *series, const char *baseline)
{
    const struct change *worst = &series->changes[0];
    struct samples slowdowns = {0};
    for (size_t i = 0; i < series->count; i++) {
        const struct change *change = &series->changes[i];
        if (!change_is_slower(change))
            continue;
        if (slowdowns.count == 0 || change->slowdown > worst->slowdown)
            worst = change;
        samples_add(&slowdowns, change->slowdown);
    }
    const char *unit = worst->unit;
    buf_printf(out, "slower than run %s in %zu of %zu figures, typically %.2f times; ", baseline,
               slowdowns.count, series->count, samples_median(&slowdowns));
    buf_printf(out, "at worst, %s of %s went from %.4g to %.4g", series->column->name, worst->label,
               worst->before, worst->after);
    buf_printf(out, "%s%s", unit ? " " : "", unit ? unit : "");
    samples_free(&slowdowns);
}

/* A whole run that is slower accuses no host. */
void compare_add_regressions(const struct comparison *comparison, const char *baseline_run,
                             struct findings *findings)
{
    baseline_run = known_or(baseline_run, "?");
    cJSON *details = json_object();
    json_add_text(details, "baseline", baseline_run);
    for (size_t i = 0; i < comparison->count; i++) {
        const struct series *series = &comparison->series[i];
        if (!has_regressed(series))
            continue;
        const struct finding_draft draft = {
            FINDING_REGRESSION,
            SEVERITY_FAIL,
            SCOPE_JOB,
            .step = series->step,
            .advice = "Diff the two runs' manifest.txt for a changed driver, NCCL or setting; "
                      "`pgctl run locate` finds a slow host or link.",
            .details = details,
        };
        struct buf evidence = {0};
        describe_regression(&evidence, series, baseline_run);
        findings_add(findings, &draft, "%s", buf_text(&evidence));
        buf_free(&evidence);
    }
    cJSON_Delete(details);
}

/* The largest among the step's figures; 0 if none was compared. */
static double noise_in_step(const struct comparison *comparison, const char *step, bool *regressed)
{
    double noise = 0;
    for (const struct series *series = comparison->series;
         series < comparison->series + comparison->count; series++) {
        if (!streq(series->step, step))
            continue;
        *regressed |= has_regressed(series);
        for (size_t i = 0; i < series->count; i++)
            noise = fmax(noise, series->changes[i].noise);
    }
    return noise;
}

static void blame_noise(struct finding *finding, double noise)
{
    char *why = xasprintf("Against the baseline, timings vary so much (noise %.0f%%) that half the "
                          "speed could have hidden",
                          100 * noise);
    finding_add_evidence(finding, why);
    text_replace(&finding->cause, "noise");
    text_replace(&finding->advice,
                 "Run again, and take the baseline, when the machines are quiet.");
    free(why);
}

void compare_settle_unjudged(const struct comparison *comparison, struct findings *findings)
{
    for (size_t i = findings->count; i-- > 0;) {
        struct finding *finding = &findings->at[i];
        if (finding->kind != FINDING_UNJUDGED || !streq(finding->cause, CAUSE_NO_PEERS))
            continue;
        bool regressed = false;
        double noise = noise_in_step(comparison, finding->step, &regressed);
        if (regressed || (noise > 0 && noise < 1))
            findings_remove(findings, i);
        else if (noise > 0)
            blame_noise(finding, noise);
    }
}
