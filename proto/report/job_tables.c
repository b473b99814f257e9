#include "proto/report/job_tables.h"

#include <math.h>

#include "proto/report/job_overview.h"

static const struct column_spec communicator_columns[] = {
    {"name", NULL, COLUMN_SHOWN},
    {"size", NULL, COLUMN_SHOWN},
    {"ranks"},
    {"hosts", NULL, COLUMN_SHOWN},
    {"closed"},
    {"calls", NULL, COLUMN_SHOWN},
    {"bytes", "B", COLUMN_SHOWN},
    {"in_calls", NULL, COLUMN_SHOWN},
    {"op", NULL, COLUMN_SHOWN},
    {"op_bytes", "B", COLUMN_SHOWN},
    {"busbw", "GB/s", COLUMN_SHOWN},
    {0},
};

static const struct column_spec rank_columns[] = {
    {"rank", NULL, COLUMN_SHOWN},    {"host", NULL, COLUMN_SHOWN},
    {"pid", NULL, COLUMN_SHOWN},     {"state", NULL, COLUMN_SHOWN},
    {"calls", NULL, COLUMN_SHOWN},   {"in_calls", NULL, COLUMN_SHOWN},
    {"waiting", NULL, COLUMN_SHOWN}, {0},
};

static const struct column_spec waiting_columns[] = {
    {"rank"}, {"host"}, {"elapsed", "s"}, {"waiting"}, {0},
};

enum {
    COMMUNICATORS,
    RANKS,
    WAITING,
};

const struct table_spec job_tables[] = {
    [COMMUNICATORS] = {"communicators", TABLE_FIGURES, communicator_columns},
    [RANKS] = {"ranks", TABLE_FIGURES, rank_columns},
    [WAITING] = {"waiting", TABLE_FIGURES, waiting_columns},
    {0},
};

static void visit_histories(const struct job_figures *watch, figure_visitor *visit, void *arg)
{
    for (size_t i = 0; i < watch->rank_count; i++) {
        const struct rank_figures *rank = &watch->ranks[i];
        for (size_t entry = 0; entry < watch->history_length; entry++) {
            if (rank->history[entry] == NO_PERCENTAGE)
                continue;
            cJSON *figure = json_object();
            json_add_integer(figure, "rank", rank->rank);
            json_add_text(figure, "host", rank->host);
            json_add_number(figure, "elapsed", round(job_history_time(watch, entry) * 1e3) / 1e3);
            json_add_number(figure, "waiting", rank->history[entry] / 100.0);
            json_add_text(figure, "table", job_tables[WAITING].name);
            visit(arg, figure);
            cJSON_Delete(figure);
        }
    }
}

void job_table_visit(const struct job_figures *watch, const struct table_spec *table,
                     figure_visitor *visit, void *arg)
{
    if (table == &job_tables[WAITING]) {
        visit_histories(watch, visit, arg);
        return;
    }
    /* The other two are the result's arrays of the same names. */
    cJSON *json = job_figures_to_json(watch), *figure;
    cJSON_ArrayForEach(figure, json_get(json, table->name)) {
        cJSON_DeleteItemFromObjectCaseSensitive(figure, "history");
        json_add_text(figure, "table", table->name);
        visit(arg, figure);
    }
    cJSON_Delete(json);
}
