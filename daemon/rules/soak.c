/* One figure for a soak: the slowest rank's times, and every rank's wrong elements. */
#include <math.h>

#include "daemon/rules/rules.h"

struct soak_totals {
    cJSON *slowest; /* that rank's row */
    double max, wrong, wrong_iterations;
};

static void take_row(void *state, const struct rule_context *context, int rank, const char *table,
                     const cJSON *row)
{
    struct soak_totals *totals = state;
    if (!streq(table, "soak"))
        return;
    if (json_number(row, "time", 0) > json_number(totals->slowest, "time", -1)) {
        cJSON_Delete(totals->slowest);
        totals->slowest = json_copy(row);
    }
    totals->max = fmax(totals->max, json_number(row, "max", 0));
    totals->wrong += json_number(row, "wrong", 0);
    totals->wrong_iterations =
        fmax(totals->wrong_iterations, json_number(row, "wrong_iterations", 0));
}

static void describe(void *state, const struct rule_context *context, cJSON *figures)
{
    static const char *const copied[] = {
        "op",   "type",  "bytes", "kernel", "iterations", "duration",
        "time", "algbw", "busbw", "spread", "fallback",
    };
    const struct soak_totals *totals = state;
    if (!totals->slowest)
        return;
    cJSON *figure = table_add_figure(figures, "soak_summary");
    for (size_t i = 0; i < COUNT_OF(copied); i++) {
        const cJSON *value = json_get(totals->slowest, copied[i]);
        if (cJSON_IsString(value) || cJSON_IsNumber(value))
            json_add(figure, copied[i], json_copy(value));
    }
    json_add_number(figure, "max", totals->max);
    json_add_number(figure, "wrong", totals->wrong);
    json_add_number(figure, "wrong_iterations", totals->wrong_iterations);
}

static void release(void *state)
{
    struct soak_totals *totals = state;
    cJSON_Delete(totals->slowest);
}

const struct rule soak_rule = {
    .probe = &soak_spec,
    .state_size = sizeof(struct soak_totals),
    .row = take_row,
    .figures = describe,
    .release = release,
};
