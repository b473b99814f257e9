#include "proto/report/gpu_figures.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/probes/gpu_tables.h"
#include "proto/report/describe.h"
#include "proto/report/overview.h"
#include "proto/util/map.h"

const char *const gpu_standing_names[] = {
    [STANDING_WRONG] = "wrong",       [STANDING_SLOW] = "slow", [STANDING_UNTESTED] = "untested",
    [STANDING_UNJUDGED] = "unjudged", [STANDING_OK] = "ok",     [STANDING_COUNT] = NULL,
};

struct gpu_figure gpu_figure_from_json(const cJSON *json)
{
    double relative = json_number(json, "relative", NAN);
    return (struct gpu_figure){
        .json = json,
        .host = json_text(json, "host", "?"),
        .rank = json_int(json, "rank", -1),
        .standing = json_choice(json, "state", gpu_standing_names, STANDING_UNJUDGED),
        .relative = relative >= 0 && relative < 1e6 ? relative : NAN,
    };
}

bool gpu_figure_is_faulty(const struct gpu_figure *figure)
{
    return figure->standing <= STANDING_SLOW;
}

static int compare_places(const void *left, const void *right)
{
    const struct gpu_figure *a = left, *b = right;
    int order = text_compare_natural(a->host, b->host);
    return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

int gpu_figure_compare_concern(const void *left, const void *right)
{
    const struct gpu_figure *a = left, *b = right;
    int order =
        (int)MIN_OF(a->standing, STANDING_UNJUDGED) - (int)MIN_OF(b->standing, STANDING_UNJUDGED);
    if (order)
        return order;
    double first = fmin(a->relative, INFINITY), second = fmin(b->relative, INFINITY);
    return first == second ? compare_places(a, b) : first < second ? -1 : 1;
}

void gpu_figure_name(struct buf *out, const struct gpu_figure *figure)
{
    buf_printf(out, "%s rank %d", figure->host, figure->rank);
}

/* The name of the step's table that has these columns; NULL if there is none. */
static const char *table_with(const struct step_result *step, const struct column_spec *columns)
{
    const struct table_spec *table = overview_step_tables(step);
    while (table->name && table->columns != columns)
        table++;
    return table->name;
}

static const char *model_of(const cJSON *figure)
{
    return json_text(figure, "model", "");
}

static struct peer_group *group_for(struct peer_groups *groups, struct map *by_key,
                                    const cJSON *figure, bool create)
{
    const char *test = json_text(figure, "test", "?"), *model = model_of(figure);
    char *key = xasprintf("%zu %s%s", strlen(test), test, model);
    struct peer_group *group = map_get_text(by_key, key);
    if (!group && create) {
        group = xcalloc(1, sizeof *group);
        *group = (struct peer_group){test, model};
        *ARRAY_PUSH(groups->at, groups->count) = group;
        map_put_text(by_key, key, group);
    }
    free(key);
    return group;
}

struct peer_groups peer_groups_of(const struct step_result *step)
{
    struct peer_groups groups = {0};
    const char *each = table_with(step, gpu_figure_columns);
    const char *summary = table_with(step, gpu_summary_columns);
    if (!each || !summary)
        return groups;
    struct map by_key = {0};
    struct peer_group *group;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        if (!figure_is_of(figure, each))
            continue;
        group = group_for(&groups, &by_key, figure, true);
        *ARRAY_PUSH(group->at, group->count) = gpu_figure_from_json(figure);
    }
    cJSON_ArrayForEach(figure, step->figures)
        if (figure_is_of(figure, summary) && (group = group_for(&groups, &by_key, figure, false)))
            group->summary = figure;
    map_clear(&by_key, NULL);
    for (size_t i = 0; i < groups.count; i++)
        qsort(groups.at[i]->at, groups.at[i]->count, sizeof(struct gpu_figure), compare_places);
    return groups;
}

void peer_groups_free(struct peer_groups *groups)
{
    for (size_t i = 0; i < groups->count; i++) {
        free(groups->at[i]->at);
        free(groups->at[i]);
    }
    free(groups->at);
    *groups = (struct peer_groups){0};
}

bool gpu_figures_is_summary(const struct table_spec *table)
{
    return table->columns == gpu_summary_columns;
}

void gpu_figures_list_models(const struct result *result, struct strings *models)
{
    struct map seen = {0};
    RESULT_FOREACH_STEP(step, result) {
        const char *summary = table_with(step, gpu_summary_columns);
        const cJSON *figure;
        cJSON_ArrayForEach(figure, step->figures)
            if (summary && figure_is_of(figure, summary) &&
                !map_put_text(&seen, model_of(figure), models))
                strings_add(models, model_of(figure));
    }
    map_clear(&seen, NULL);
}

void gpu_figures_summarise(struct grid *grid, const struct result *result, const char *model)
{
    grid_add_column(grid, "step", NULL, false);
    for (const struct column_spec *column = gpu_summary_columns; column->name; column++)
        if ((column->flags & COLUMN_SHOWN) && !streq(column->name, "model"))
            grid_add_column(grid, column->name, column->unit, false);
    RESULT_FOREACH_STEP(step, result) {
        const char *summary = table_with(step, gpu_summary_columns);
        cJSON *context = json_object();
        json_add_text(context, "step", known_or(step->name, "?"));
        const cJSON *figure;
        cJSON_ArrayForEach(figure, step->figures)
            if (summary && figure_is_of(figure, summary) && streq(model_of(figure), model))
                grid_add_table_row(grid, figure, context);
        cJSON_Delete(context);
    }
    grid_drop_empty_columns(grid);
}
