/* A part is held against the one in its place in the earlier run. It is slower if it lost more than
 * one measurement's noise and, among enough others, stands out from their changes by more than the
 * worst of so many would by chance. Nothing is retested here, so none is accused. */
#include "proto/report/compare_parts.h"

#include <math.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/util/stats.h"

static const double DEVIATIONS_BEYOND_CHANCE = 1.5;
static const double DEVIATIONS_IN_QUARTILES = 1.349;

enum {
    LEAST_FOR_DEVIATION = 8
};

static char *key_of(const struct part_speed *part, size_t step)
{
    return xasprintf("%zu/%s/%s/%s/%d/%s", step, part->test, part->host, known_or(part->pci, ""),
                     part->pci ? 0 : part->position, known_or(part->model, ""));
}

/* Whether the figure is the median of the part and its peers. */
static bool stands_for(const struct change *change, const struct part_speed *part)
{
    if (part->position < 0)
        return json_get(change->figure, "between") != NULL;
    return streq(json_text(change->figure, "test", NULL), part->test) &&
           streq(json_text(change->figure, "model", ""), known_or(part->model, ""));
}

static bool is_failed(const struct result *result, const char *host)
{
    for (const struct finding *finding = result->findings.at;
         finding && finding < result->findings.at + result->findings.count; finding++)
        if ((finding->kind == FINDING_SLOW_GPU || finding->kind == FINDING_SLOW_HOST) &&
            finding->severity == SEVERITY_FAIL && strings_contain(&finding->hosts, host))
            return true;
    return false;
}

static double loss_of(const struct slower_part *part)
{
    return log(part->before / part->part->speed);
}

static double least_loss(const struct change *change, struct samples *losses, size_t all_parts)
{
    double least = ERRORS_OF_NOISE * fmax(change->error, compare_error_of(change->single_spread));
    if (losses->count < LEAST_FOR_DEVIATION)
        return least;
    double deviation =
        (samples_quantile(losses, 0.75) - samples_quantile(losses, 0.25)) / DEVIATIONS_IN_QUARTILES;
    double chance = sqrt(2 * log((double)all_parts)) + DEVIATIONS_BEYOND_CHANCE;
    return fmax(least, samples_median(losses) + chance * deviation);
}

static void judge_like_parts(struct slower_parts *slower, const struct comparison *comparison,
                             const struct series *series, const struct change *change,
                             const struct map *earlier)
{
    const struct result *result = comparison->after.result;
    size_t old_step = (size_t)(series->steps->before - comparison->before.result->steps);
    size_t first = slower->count, kept = first;
    struct samples losses = {0};
    for (size_t i = 0; i < slower->speeds.count; i++) {
        const struct part_speed *part = &slower->speeds.at[i];
        if (&result->steps[part->step] != series->steps->after || part->shared ||
            !stands_for(change, part))
            continue;
        char *key = key_of(part, old_step);
        const struct part_speed *old = map_get_text(earlier, key);
        free(key);
        if (!old)
            continue;
        *ARRAY_PUSH(slower->at, slower->count) =
            (struct slower_part){part, series->step, old->speed};
        samples_add(&losses, loss_of(&slower->at[slower->count - 1]));
    }
    double least = least_loss(change, &losses, slower->speeds.count);
    for (size_t i = first; i < slower->count; i++) {
        if (!(loss_of(&slower->at[i]) > least))
            continue;
        slower->at[i].confirmed = is_failed(result, slower->at[i].part->host);
        slower->at[kept++] = slower->at[i];
    }
    slower->count = kept;
    samples_free(&losses);
}

static int greatest_loss_first(const void *left, const void *right)
{
    double a = loss_of(left), b = loss_of(right);
    return (a < b) - (a > b);
}

struct slower_parts slower_parts_find(const struct comparison *comparison)
{
    struct slower_parts slower = {.speeds = part_speeds_of(comparison->after.result)};
    struct part_speeds old = part_speeds_of(comparison->before.result);
    struct map earlier = {0};
    for (size_t i = 0; i < old.count; i++) {
        char *key = key_of(&old.at[i], old.at[i].step);
        map_put_text(&earlier, key, &old.at[i]);
        free(key);
    }
    for (size_t i = 0; i < comparison->count; i++) {
        const struct series *series = &comparison->series[i];
        bool has_parts =
            series->steps->probe->tests_gpus || series->steps->probe->strategy == STRATEGY_PAIRS;
        for (size_t j = 0; has_parts && series->outcome != SERIES_SLOWER && j < series->count; j++)
            judge_like_parts(&slower, comparison, series, &series->changes[j], &earlier);
    }
    if (slower.count > 0)
        qsort(slower.at, slower.count, sizeof *slower.at, greatest_loss_first);
    map_clear(&earlier, NULL);
    part_speeds_free(&old);
    return slower;
}

void slower_parts_free(struct slower_parts *parts)
{
    free(parts->at);
    part_speeds_free(&parts->speeds);
    *parts = (struct slower_parts){0};
}

void slower_part_name(struct buf *out, const struct slower_part *part)
{
    if (part->part->position >= 0)
        buf_printf(out, "GPU %d of ", part->part->position);
    buf_puts(out, part->part->host);
}
