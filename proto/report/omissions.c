#include "proto/report/omissions.h"

#include <inttypes.h>

#include "proto/report/describe.h"
#include "proto/report/grid.h"
#include "proto/util/map.h"

struct sweep_counts {
    int64_t lines_kept, lines, groups, group_lines_kept;
};

static struct sweep_counts count_figures(const struct step_result *step)
{
    struct sweep_counts counts = {0};
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        const char *table = json_text(figure, "table", NULL);
        if (streq(table, "collective_summary")) {
            counts.lines_kept++;
            counts.lines = json_int(figure, "line", 0) + (int64_t)1;
        }
        counts.groups += streq(table, "collective_groups");
        counts.group_lines_kept += streq(table, "collective_group_sizes");
    }
    return counts;
}

static void note(struct strings *sentences, const struct step_result *step, const char *table,
                 int64_t kept, int64_t all)
{
    if (kept < all)
        strings_addf(sentences,
                     "%s of step %s has only %" PRId64 " of its %" PRId64
                     " lines; the table collective has every rank's row for all of them",
                     table, known_or(step->name, "?"), kept, all);
}

void omissions_list(const struct result *result, struct strings *sentences)
{
    RESULT_FOREACH_STEP(step, result) {
        struct sweep_counts counts = count_figures(step);
        note(sentences, step, "collective_summary", counts.lines_kept, counts.lines);
        if (counts.groups > 1)
            note(sentences, step, "collective_group_sizes", counts.group_lines_kept,
                 counts.groups * counts.lines);
    }
}

static const struct selection {
    const char *table, *column;    /* whose values are the parts that it kept */
    const char *full_table, *test; /* which has every part; in any test, if that is NULL */
    const char *parts, *rows;
} selections[] = {
    {"peer_bandwidth", "host", "copies_gpus", "peer", "hosts, those with faults first", "copies"},
    {"burn_series", "rank", "burn_gpus", NULL, "GPUs, the slowest and the hottest", "burn"},
};

static size_t count_parts(const struct step_result *step, const char *table, const char *test,
                          const char *column)
{
    struct map parts = {0};
    cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        if (!figure_is_of(figure, table) ||
            (test && (!streq(json_text(figure, "test", NULL), test) || !json_get(figure, "speed"))))
            continue;
        struct buf part = {0};
        grid_format_value(&part, json_get(figure, column), NULL);
        if (part.length > 0)
            map_put_text(&parts, buf_text(&part), figure);
        buf_free(&part);
    }
    size_t count = map_count(&parts);
    map_clear(&parts, NULL);
    return count;
}

char *omissions_of_table(const struct step_result *step, const char *table)
{
    for (const struct selection *own = selections; own < selections + COUNT_OF(selections); own++) {
        if (!streq(own->table, table))
            continue;
        size_t kept = count_parts(step, table, NULL, own->column);
        size_t all = count_parts(step, own->full_table, own->test, own->column);
        if (kept < all)
            return xasprintf("%s of step %s has only %zu of %zu %s; the table %s has them all",
                             table, known_or(step->name, "?"), kept, all, own->parts, own->rows);
    }
    return NULL;
}
