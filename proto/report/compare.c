/* Holds each figure against the one with the same key in the like step of the other run.
 *
 * A figure's error is the standard error of the logarithm of its change. Where the figure stands
 * for many measurements, most of their spread averages out, but some is that of the whole run: a
 * busy machine or fabric slows all of them. A figure is slower if it lost three errors. It is
 * cleared if its loss and two errors come to less than a quarter of the speed.
 *
 * Among dozens of figures one or two will be off by chance, so either takes a pattern: half of a
 * series, or a stretch of neighbours, which is how a change in one protocol or size range shows.
 * The tests of the GPUs themselves are few and unrelated, so there one figure is enough. */
#include "proto/report/compare.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/report/describe.h"
#include "proto/report/gpu_figures.h"
#include "proto/report/overview.h"
#include "proto/util/stats.h"

/* Runs differ by this much even when each is steady in itself. */
static const double LEAST_NOISE = 0.10;
/* And single timings by this much, where ranks share cores with whatever else runs. */
static const double UNMEASURED_NOISE_WITHOUT_GPUS = 0.75;
/* The share of a spread that more measurements do not average out. */
static const double LASTING_ON_GPUS = 0.25, LASTING_WITHOUT_GPUS = 0.5;
/* A spread that is known from few measurements may be small by luck. */
static const double FEW_SAMPLES = 2.5;
static const double ERRORS_TO_CLEAR = 2;
/* A loss beyond the noise by so many errors shows in nine comparisons of ten. */
static const double ERRORS_TO_DETECT = 1.28;
/* Shares of the speed: what a pass rules out, and what looks like it. */
static const double LOSS_RULED_OUT = 0.25, APPARENT_LOSS = 0.2;

enum {
    STRETCH = 3,
    FINAL_STRETCH = 2,
    NEIGHBOURS = 2, /* on each side */
    BISECTIONS = 16,
};

const char *const series_outcome_names[] = {"no_slower", "noisy", "seems_slower", "slower", NULL};

double change_noise(const struct change *change)
{
    return expm1(ERRORS_OF_NOISE * change->error);
}

bool change_is_slower(const struct change *change)
{
    return change->slowdown > 1 + change_noise(change);
}

bool change_is_faster(const struct change *change)
{
    return 1 / change->slowdown > 1 + change_noise(change);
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

static double flagged_value(const struct table_spec *table, const cJSON *figure, unsigned flag)
{
    for (const struct column_spec *column = table->columns; column->name; column++)
        if (column->flags & flag)
            return json_number(figure, column->name, NAN);
    return NAN;
}

/* Where only one run measured a spread, it stands for both. So does the larger of two that come
 * from many measurements: a noisy run may take its fastest timings for the normal ones, and then
 * states too high a speed and too little spread. */
static void measure_spreads(struct change *change, const struct table_spec *table,
                            const cJSON *const figures[2], bool on_gpus)
{
    double lasting = pow(on_gpus ? LASTING_ON_GPUS : LASTING_WITHOUT_GPUS, 2);
    double single = 0, variance = 0, samples = 0;
    for (int i = 0; i < 2; i++) {
        double spread = flagged_value(table, figures[i], COLUMN_SPREAD);
        double count = fmax(flagged_value(table, figures[i], COLUMN_SAMPLES), 1);
        if (isnan(spread) || count > 1)
            spread = fmax(spread, flagged_value(table, figures[!i], COLUMN_SPREAD));
        single += spread * spread;
        variance += spread * spread * (lasting + (1 - lasting) / count);
        samples += count;
    }
    change->single_spread = sqrt(single);
    change->spread = sqrt(variance) * (1 + FEW_SAMPLES / samples);
    if (change->spread > change->single_spread)
        change->spread = change->single_spread;
}

static void add_change(struct series *series, const cJSON *old, const cJSON *figure, bool on_gpus)
{
    double before = json_number(old, series->column->name, 0);
    double after = json_number(figure, series->column->name, 0);
    if (before <= 0 || after <= 0)
        return;
    struct change *change = ARRAY_PUSH(series->changes, series->count);
    *change = (struct change){
        .label = label_of(series->table, figure),
        .figure = figure,
        .unit = overview_unit_of(figure, series->column),
        .before = before,
        .after = after,
        .slowdown = series->column->flags & COLUMN_LOWER_BETTER ? after / before : before / after,
    };
    measure_spreads(change, series->table, (const cJSON *const[]){old, figure}, on_gpus);
}

static const char *obstacle_to(const struct comparison *comparison, const struct series *series,
                               const cJSON *figure)
{
    enum figure_reach reach =
        figure_reach_of(series->steps->probe, json_text(figure, "test", NULL));
    return comparison->steps.obstacles[reach];
}

/* Returns why some figures cannot be compared, or NULL. */
static const char *match_figures(struct comparison *comparison, struct series *series)
{
    struct map old_figures = {0};
    struct buf key = {0};
    const char *obstacle = NULL;
    cJSON *figure;
    cJSON_ArrayForEach(figure, series->steps->before->figures) {
        if (!figure_is_of(figure, series->table->name) ||
            json_number(figure, series->column->name, 0) <= 0)
            continue;
        if (obstacle_to(comparison, series, figure)) {
            obstacle = obstacle_to(comparison, series, figure);
            continue;
        }
        append_key(&key, series->table, figure);
        map_put(&old_figures, key.data, key.length, figure);
        buf_free(&key);
    }
    cJSON_ArrayForEach(figure, series->steps->after->figures) {
        if (!figure_is_of(figure, series->table->name))
            continue;
        append_key(&key, series->table, figure);
        add_change(series, map_get(&old_figures, key.data, key.length), figure,
                   comparison->on_gpus);
        buf_free(&key);
    }
    comparison->figures += series->count;
    comparison->earlier_figures += map_count(&old_figures);
    map_clear(&old_figures, NULL);
    return obstacle;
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

static void compare_step(struct comparison *comparison, const struct step_pair *steps)
{
    const char *name = known_or(steps->after->name, ""), *obstacle = NULL;
    size_t figures = comparison->figures;
    for (const struct table_spec *table = steps->probe->tables; table->name; table++) {
        for (const struct column_spec *column = table->columns; column->name; column++) {
            if (!column_is_compared(column))
                continue;
            struct series series = {name, steps, table, column};
            size_t earlier = comparison->earlier_figures;
            obstacle = known_or(match_figures(comparison, &series), obstacle);
            if (earlier == comparison->earlier_figures &&
                (series.column = substitute_for(table, column)))
                obstacle = known_or(match_figures(comparison, &series), obstacle);
            if (series.count > 0)
                *ARRAY_PUSH(comparison->series, comparison->count) = series;
        }
    }
    if (figures == comparison->figures)
        step_matching_leave_out(&comparison->steps, steps->after, "%s",
                                known_or(obstacle, "the runs share none of its metrics"));
    else if (obstacle)
        step_matching_leave_out(&comparison->steps, steps->after, "its tests between GPUs: %s",
                                obstacle);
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

double compare_error_of(double spread)
{
    return fmax(log1p(LEAST_NOISE) / ERRORS_OF_NOISE, log1p(spread));
}

/* A figure whose spread was not measured is as unsteady as the others of its run. */
static void estimate_errors(struct comparison *comparison)
{
    struct samples spreads = {0};
    for (size_t i = 0; i < comparison->count; i++)
        for (size_t j = 0; j < comparison->series[i].count; j++)
            samples_add(&spreads, pooled_spread(&comparison->series[i], j));
    double typical = compare_error_of(samples_median(&spreads));
    if (spreads.count == 0 && !comparison->on_gpus)
        typical = log1p(UNMEASURED_NOISE_WITHOUT_GPUS) / ERRORS_OF_NOISE;
    samples_free(&spreads);
    for (size_t i = 0; i < comparison->count; i++) {
        const struct series *series = &comparison->series[i];
        for (size_t j = 0; j < series->count; j++) {
            double spread = pooled_spread(series, j);
            series->changes[j].error = isnan(spread) ? typical : compare_error_of(spread);
        }
    }
}

/* A test of one figure against the logarithm of a slowdown. */
typedef bool figure_test(const struct change *change, double bound);

static bool is_beyond_noise(const struct change *change, double bound)
{
    return change_is_slower(change);
}

static bool may_have_lost(const struct change *change, double bound)
{
    return log(change->slowdown) + ERRORS_TO_CLEAR * change->error > bound;
}

static bool seems_to_have_lost(const struct change *change, double bound)
{
    return log(change->slowdown) > fmax(bound, change->error);
}

static bool would_show(const struct change *change, double bound)
{
    return (ERRORS_OF_NOISE + ERRORS_TO_DETECT) * change->error <= bound;
}

static bool has_pattern(const struct series *series, figure_test *test, double loss)
{
    size_t count = 0, stretch = 0;
    for (size_t i = 0; i < series->count; i++) {
        bool holds = test(&series->changes[i], -log1p(-loss));
        count += holds;
        stretch = holds ? stretch + 1 : 0;
        if (stretch >= (gpu_figures_is_summary(series->table) ? 1 : STRETCH))
            return true;
    }
    /* A sweep ends with its largest sizes, and in a coarse one only those show bandwidth. */
    return stretch >= FINAL_STRETCH || 2 * count >= series->count;
}

/* Each of the GPUs' own tests must show it, since they are unrelated. */
static bool would_be_seen(const struct series *series, double loss)
{
    for (size_t i = 0; gpu_figures_is_summary(series->table) && i < series->count; i++)
        if (!would_show(&series->changes[i], -log1p(-loss)))
            return false;
    return has_pattern(series, would_show, loss);
}

static double find_sensitivity(const struct series *series)
{
    double missed = 0, seen = 1;
    for (int i = 0; i < BISECTIONS; i++) {
        double loss = (missed + seen) / 2;
        *(would_be_seen(series, loss) ? &seen : &missed) = loss;
    }
    return seen;
}

/* No noise lies between a run and itself. */
static bool is_one_measurement(const struct comparison *comparison, const struct series *series)
{
    for (size_t i = 0; i < series->count; i++)
        if (islessgreater(series->changes[i].before, series->changes[i].after))
            return false;
    return streq(comparison->before.result->run, comparison->after.result->run);
}

static void judge(const struct comparison *comparison, struct series *series)
{
    series->sensitivity = find_sensitivity(series);
    series->stands_in = !comparison->on_gpus && series->steps->probe->tests_gpus;
    if (has_pattern(series, is_beyond_noise, 0))
        series->outcome = SERIES_SLOWER;
    else if (has_pattern(series, seems_to_have_lost, APPARENT_LOSS))
        series->outcome = SERIES_SEEMS_SLOWER;
    else if (has_pattern(series, may_have_lost, LOSS_RULED_OUT) &&
             !is_one_measurement(comparison, series))
        series->outcome = SERIES_NOISY;
}

static int check_run(const struct result *result, struct error *err)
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
    if (check_run(baseline, err) < 0 || check_run(result, err) < 0)
        return -1;
    const char *old_backend = known_or(baseline->backend, "no");
    const char *backend = known_or(result->backend, "no");
    if (!streq(old_backend, backend))
        return error_set(err, "a run on %d %s ranks cannot be compared with one on %d %s ranks",
                         result->world_size, backend, baseline->world_size, old_backend);
    comparison->on_gpus = backend_on_gpus(backend);
    comparison->before = compared_run_open(baseline);
    comparison->after = compared_run_open(result);
    comparison->steps = step_matching_make(&comparison->before, &comparison->after);
    comparison->settings =
        setting_changes_find(&comparison->before, &comparison->after, &comparison->steps);
    for (size_t i = 0; i < comparison->steps.pair_count; i++)
        compare_step(comparison, &comparison->steps.pairs[i]);
    estimate_errors(comparison);
    for (size_t i = 0; i < comparison->count; i++)
        judge(comparison, &comparison->series[i]);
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
    setting_changes_free(&comparison->settings);
    step_matching_free(&comparison->steps);
    compared_run_close(&comparison->before);
    compared_run_close(&comparison->after);
    *comparison = (struct comparison){0};
}
