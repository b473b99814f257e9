#include "proto/report/omissions.h"

#include <inttypes.h>

#include "proto/report/describe.h"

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
