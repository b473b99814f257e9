#include "proto/report/vary_overview.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/report/overview.h"

enum {
    LONGEST_SUBHEADING = 14
};

const char vary_legend[] =
    "Bus bandwidth in GB/s, and the gain over the default; * is beyond the noise.";

static void take_figure(struct vary_overview *overview, const cJSON *figure)
{
    size_t number = (size_t)json_int(figure, "number", -1);
    struct vary_column *column = number < overview->count ? &overview->columns[number] : NULL;
    if (figure_is_of(figure, "vary_outcome")) {
        overview->outcome = figure;
    } else if (figure_is_of(figure, "vary_conf")) {
        strings_add(&overview->conf, json_text(figure, "line", ""));
    } else if (figure_is_of(figure, "vary_notes")) {
        strings_add(&overview->notes, json_text(figure, "note", ""));
    } else if (figure_is_of(figure, "vary_sizes")) {
        if (column && column->size_count < VARY_MOST_SIZES)
            column->sizes[column->size_count++] = figure;
    } else if (figure_is_of(figure, "vary_settings") && overview->count <= MOST_COMBINATIONS) {
        column = &overview->columns[overview->count];
        column->setting = figure;
        snprintf(column->heading, sizeof column->heading, "#%d", (int)overview->count);
        if (overview->count++ == 0)
            text_copy(column->heading, sizeof column->heading, "default");
        if (json_text(figure, "reason", NULL))
            strings_addf(&overview->failures, "%s %s: %s", column->heading,
                         json_text(figure, "state", ""), json_text(figure, "reason", ""));
    }
}

struct vary_overview *vary_overview_create(const struct step_result *step)
{
    if (!figure_is_of(cJSON_GetArrayItem(step->figures, 0), "vary_settings"))
        return NULL;
    struct vary_overview *overview = xcalloc(1, sizeof *overview);
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures)
        take_figure(overview, figure);
    return overview;
}

void vary_overview_destroy(struct vary_overview *overview)
{
    if (!overview)
        return;
    strings_free(&overview->conf);
    strings_free(&overview->notes);
    strings_free(&overview->failures);
    free(overview);
}

void vary_overview_headline(struct buf *out, const struct vary_overview *overview)
{
    const char *winner = json_text(overview->outcome, "winner", NULL);
    if (winner)
        buf_printf(out, "Winner: %s", winner);
    else
        buf_printf(out, "No winner%s",
                   streq(json_text(overview->outcome, "outcome", NULL), "tie") ? ": a tie" : "");
}

static void add_percent(struct grid *grid, const cJSON *figure, const char *key, bool with_sign)
{
    double value = json_number(figure, key, NAN);
    struct buf text = {0};
    if (!isnan(value))
        buf_printf(&text, with_sign ? "%+.1f%%" : "%.1f%%", value);
    grid_take(grid, &text);
}

void vary_overview_settings(struct grid *grid, const struct vary_overview *overview)
{
    grid_add_column(grid, "#", NULL, true);
    grid_add_column(grid, "setting", NULL, false);
    grid_add_column(grid, "state", NULL, false);
    grid_add_column(grid, "gain", NULL, true);
    grid_add_column(grid, "noise", NULL, true);
    grid_add_column(grid, "from", NULL, false);
    for (size_t i = 0; i < overview->count; i++) {
        const cJSON *setting = overview->columns[i].setting;
        const char *phase = json_flag(setting, "retested") ? "retest" : "survey";
        grid_add(grid, i ? overview->columns[i].heading + 1 : "");
        grid_add(grid, json_text(setting, "setting", ""));
        grid_add(grid, json_text(setting, "state", ""));
        add_percent(grid, setting, "gain", true);
        add_percent(grid, setting, "noise", false);
        grid_add(grid, json_get(setting, "gain") ? phase : "");
    }
    grid_drop_empty_columns(grid);
}

/* Three digits, so that a gain shows at any size. */
static void add_speed(struct grid *grid, const cJSON *figure)
{
    double speed = json_number(figure, "busbw", NAN), gain = json_number(figure, "gain", NAN);
    struct buf text = {0};
    if (!isnan(speed))
        buf_printf(&text, "%.*f", speed > 0 ? (int)fmin(fmax(2 - floor(log10(speed)), 0), 5) : 0,
                   speed);
    if (!isnan(gain))
        buf_printf(&text, " %+4.0f%%%s", round(gain) + 0.0,
                   json_flag(figure, "beyond_noise") ? "*" : " ");
    grid_take(grid, &text);
}

bool vary_overview_sizes(struct grid *grid, const struct vary_overview *overview, size_t *next,
                         size_t most)
{
    const struct vary_column *shown[MOST_COMBINATIONS + 1];
    size_t count = 0, settings = 0;
    if (overview->columns->size_count > 0)
        shown[count++] = overview->columns;
    for (*next = MAX_OF(*next, 1); *next < overview->count && settings < most; ++*next) {
        if (overview->columns[*next].size_count > 0) {
            shown[count++] = &overview->columns[*next];
            settings++;
        }
    }
    if (settings == 0)
        return false;
    grid_add_column(grid, "size", NULL, true);
    for (size_t i = 0; i < count; i++) {
        const char *values = json_text(shown[i]->setting, "values", "");
        bool fits = *values && strlen(values) <= LONGEST_SUBHEADING;
        grid_add_column(grid, shown[i]->heading, fits ? values : NULL, true);
    }
    for (size_t size = 0; size < shown[0]->size_count; size++) {
        struct buf bytes = {0};
        grid_format_value(&bytes, json_get(shown[0]->sizes[size], "bytes"), "B");
        grid_take(grid, &bytes);
        for (size_t i = 0; i < count; i++)
            add_speed(grid, shown[i]->sizes[size]);
    }
    return true;
}
