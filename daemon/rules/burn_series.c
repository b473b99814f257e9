#include "daemon/rules/burn_series.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/gpu_suspects.h"
#include "proto/plan/catalog.h"
#include "proto/util/speed.h"
#include "proto/util/stats.h"

enum {
    POINTS = 40,
    MOST_GPUS = 16,
    HOTTEST = 4, /* of those */
};

enum burn_value {
    VALUE_ELAPSED,
    VALUE_COMPUTE,
    VALUE_MEMORY,
    VALUE_BUSBW,
    VALUE_CLOCK,
    VALUE_TEMPERATURE,
    VALUE_POWER,
    VALUE_COUNT,
};

static const char *const columns[VALUE_COUNT] = {"elapsed",  "compute",     "memory", "busbw",
                                                 "sm_clock", "temperature", "power"};

/* 0 is unknown. */
struct burn_point {
    float values[VALUE_COUNT];
};

void burn_series_add(struct burn_series *series, const struct cluster *cluster,
                     const struct gpu_measurement *measurement)
{
    if (!(measurement->speed > 0))
        return;
    if (!series->points)
        series->points = xcalloc(cluster->size * POINTS, sizeof *series->points);
    enum burn_value speed = gpu_test_multiplies(measurement->test) ? VALUE_COMPUTE
                            : measurement->test == GPU_TEST_MEMORY ? VALUE_MEMORY
                                                                   : VALUE_BUSBW;
    /* The ranks keep in step, so the same row of each belongs to the same time. */
    struct burn_point *points = &series->points[(size_t)measurement->rank * POINTS];
    size_t place = 0;
    while (place < POINTS - 1 && points[place].values[speed] > 0)
        place++;
    float *values = points[place].values;
    values[VALUE_ELAPSED] = (float)measurement->elapsed;
    values[speed] = (float)measurement->speed;
    if (speed != VALUE_COMPUTE)
        return;
    values[VALUE_CLOCK] = (float)measurement->load.sm_clock;
    values[VALUE_TEMPERATURE] = (float)measurement->load.temperature;
    values[VALUE_POWER] = (float)measurement->load.power;
}

void burn_series_free(struct burn_series *series)
{
    free(series->points);
}

/* `rank` is -1 for the median. */
static void add_point(const struct burn_point *point, const struct cluster *cluster, int rank,
                      cJSON *figures)
{
    if (!(point->values[VALUE_ELAPSED] > 0))
        return;
    cJSON *figure = table_add_figure(figures, "burn_series");
    if (rank >= 0) {
        json_add_integer(figure, "rank", rank);
        json_add_text(figure, "host", cluster_host_of(cluster, rank)->name);
    }
    for (int i = 0; i < VALUE_COUNT; i++)
        if (point->values[i] > 0)
            speed_add_rounded(figure, columns[i], point->values[i]);
}

static struct burn_point median_at(const struct burn_series *series, size_t size, size_t place)
{
    struct burn_point median = {0};
    for (int i = 0; i < VALUE_COUNT; i++) {
        struct samples values = {0};
        for (size_t rank = 0; rank < size; rank++)
            if (series->points[rank * POINTS + place].values[i] > 0)
                samples_add(&values, series->points[rank * POINTS + place].values[i]);
        median.values[i] = (float)samples_median(&values);
        samples_free(&values);
    }
    return median;
}

/* False if all have been chosen. */
static bool choose_next(const struct gpu_log *log, bool hottest, struct ranks *chosen)
{
    int worst = -1;
    double most = -INFINITY;
    GPU_LOG_FOREACH(entry, log) {
        double score = hottest ? entry->measurement.load.temperature : gpu_entry_loss(entry);
        if (score > most && !ranks_contain(chosen, entry->measurement.rank)) {
            most = score;
            worst = entry->measurement.rank;
        }
    }
    if (worst >= 0)
        ranks_add(chosen, worst);
    return worst >= 0;
}

void burn_series_figures(const struct burn_series *series, const struct gpu_log *log,
                         cJSON *figures)
{
    if (!series->points)
        return;
    for (size_t place = 0; place < POINTS; place++) {
        const struct burn_point median = median_at(series, log->cluster->size, place);
        add_point(&median, log->cluster, -1, figures);
    }
    struct ranks chosen = {0};
    while (chosen.count < MOST_GPUS &&
           choose_next(log, chosen.count >= MOST_GPUS - HOTTEST, &chosen))
        continue;
    for (size_t i = 0; i < chosen.count; i++)
        for (size_t place = 0; place < POINTS; place++)
            add_point(&series->points[(size_t)chosen.at[i] * POINTS + place], log->cluster,
                      chosen.at[i], figures);
    ranks_free(&chosen);
}
