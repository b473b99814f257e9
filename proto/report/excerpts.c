#include "proto/report/excerpts.h"

#include <stdlib.h>

#include "proto/model/counters.h"
#include "proto/model/gpu_state.h"
#include "proto/model/xid.h"
#include "proto/report/describe.h"
#include "proto/util/mask.h"

enum {
    MOST_HOSTS = 16,
    MOST_ROWS = 64, /* of each table */
    MOST_LOGS = 16,
    MOST_LINES = 20,
    LONGEST_LINE = 400,
};

/* clang-format off */
static const struct column_spec gpu_state_columns[] = {
    {"host", NULL, COLUMN_KEY}, {"pci", NULL, COLUMN_KEY}, {"serial"}, {"presence"},
    {"recovery_action"}, {"uncorrected_ecc"}, {"corrected_ecc"}, {"pcie_replays"},
    {"pcie_fatal_errors"}, {"nvlinks_up"}, {"nvlink_replays"}, {"nvlink_bad_packets"},
    {"nvlink_recoveries"}, {NULL},
};

static const struct column_spec xid_columns[] = {
    {"host", NULL, COLUMN_KEY}, {"pci", NULL, COLUMN_KEY}, {"xid", NULL, COLUMN_KEY}, {"count"},
    {"before_run", NULL, COLUMN_KEY}, {"message"}, {NULL},
};

/* Each of a host's workers reports the same rise, so the worker is not part of the key. */
static const struct column_spec counter_columns[] = {
    {"host", NULL, COLUMN_KEY}, {"port", NULL, COLUMN_KEY}, {"counter", NULL, COLUMN_KEY},
    {"step", NULL, COLUMN_KEY}, {"round", NULL, COLUMN_KEY}, {"count"}, {NULL},
};
/* clang-format on */

/* A row replaces the earlier one with its key. */
static const struct table_spec tables[EXCERPT_TABLE_COUNT] = {
    [EXCERPT_GPU_STATES] = {GPU_STATES_TABLE, TABLE_ROWS, gpu_state_columns,
                            "GPUs, and how far their counters rose in the run"},
    [EXCERPT_XIDS] = {XIDS_TABLE, TABLE_ROWS, xid_columns, "Xids"},
    [EXCERPT_PORT_COUNTERS] = {COUNTERS_TABLE, TABLE_ROWS, counter_columns,
                               "Counters of ports that rose"},
};

struct log_excerpt {
    int rank;
    const char *step; /* of its finding; NULL for any */
    char *host;
    struct strings texts; /* of its last rows, each of a line or more */
};

struct excerpts {
    struct strings hosts;
    struct map rows[EXCERPT_TABLE_COUNT];
    size_t omitted[EXCERPT_TABLE_COUNT];
    struct log_excerpt logs[MOST_LOGS];
    size_t log_count;
};

static void add_rank(struct excerpts *excerpts, int rank, const char *step)
{
    for (size_t i = 0; i < excerpts->log_count; i++)
        if (excerpts->logs[i].rank == rank)
            return;
    excerpts->logs[excerpts->log_count++] = (struct log_excerpt){rank, step};
}

struct excerpts *excerpts_create(const struct result *result)
{
    struct excerpts *excerpts = xcalloc(1, sizeof *excerpts);
    const struct finding **findings = describe_sort_findings(&result->findings);
    for (const struct finding **at = findings; *at && (*at)->severity > SEVERITY_NOTE; at++) {
        const struct finding *finding = *at;
        for (size_t i = 0; i < finding->hosts.count && excerpts->hosts.count < MOST_HOSTS; i++)
            if (!strings_contain(&excerpts->hosts, finding->hosts.at[i]))
                strings_add(&excerpts->hosts, finding->hosts.at[i]);
        for (size_t i = 0; i < finding->ranks.count && excerpts->log_count < MOST_LOGS; i++)
            add_rank(excerpts, finding->ranks.at[i], finding->step);
    }
    free(findings);
    return excerpts;
}

static void delete_row(void *row)
{
    cJSON_Delete(row);
}

void excerpts_destroy(struct excerpts *excerpts)
{
    if (!excerpts)
        return;
    for (size_t i = 0; i < EXCERPT_TABLE_COUNT; i++)
        map_clear(&excerpts->rows[i], delete_row);
    for (size_t i = 0; i < excerpts->log_count; i++) {
        free(excerpts->logs[i].host);
        strings_free(&excerpts->logs[i].texts);
    }
    strings_free(&excerpts->hosts);
    free(excerpts);
}

static void add_log_row(struct excerpts *excerpts, const cJSON *row)
{
    for (struct log_excerpt *log = excerpts->logs; log < excerpts->logs + excerpts->log_count;
         log++) {
        if (log->rank != json_int(row, "rank", -1) ||
            (log->step && !streq(log->step, json_text(row, "step", NULL))))
            continue;
        struct strings *texts = &log->texts;
        if (texts->count == MOST_LINES) {
            free(texts->at[0]);
            memmove(texts->at, texts->at + 1, --texts->count * sizeof *texts->at);
        }
        strings_add(texts, json_text(json_get(row, "data"), "text", ""));
        text_replace(&log->host, json_text(row, "host", "?"));
    }
}

static void add_table_row(struct excerpts *excerpts, enum excerpt_table table, const cJSON *row)
{
    const cJSON *data = json_get(row, "data");
    if (!strings_contain(&excerpts->hosts, json_text(data, "host", json_text(row, "host", ""))))
        return;
    struct buf key = {0};
    for (const struct column_spec *column = tables[table].columns; column->name; column++) {
        const cJSON *value = json_get(data, column->name);
        if (column->flags & COLUMN_KEY)
            grid_format_value(&key, value ? value : json_get(row, column->name), NULL);
        buf_puts(&key, "\n");
    }
    struct map *rows = &excerpts->rows[table];
    if (map_count(rows) < MOST_ROWS || map_get_text(rows, buf_text(&key)))
        cJSON_Delete(map_put_text(rows, buf_text(&key), json_copy(row)));
    else
        excerpts->omitted[table]++;
    buf_free(&key);
}

void excerpts_add_row(void *excerpts, const cJSON *row)
{
    const char *name = json_text(row, "table", NULL);
    if (streq(name, "log"))
        add_log_row(excerpts, row);
    for (enum excerpt_table table = 0; table < EXCERPT_TABLE_COUNT; table++)
        if (streq(name, tables[table].name))
            add_table_row(excerpts, table, row);
}

const struct strings *excerpts_hosts(const struct excerpts *excerpts)
{
    return &excerpts->hosts;
}

const char *excerpts_table(const struct excerpts *excerpts, enum excerpt_table table,
                           struct grid *grid)
{
    grid_add_table_columns(grid, &tables[table], 0);
    MAP_FOREACH(entry, &excerpts->rows[table])
        grid_add_table_row(grid, json_get(map_value(entry), "data"), map_value(entry));
    grid->omitted = excerpts->omitted[table];
    grid_drop_empty_columns(grid);
    return tables[table].title;
}

size_t excerpts_log_count(const struct excerpts *excerpts)
{
    return excerpts->log_count;
}

void excerpts_log(const struct excerpts *excerpts, size_t index, struct buf *title,
                  struct strings *lines)
{
    const struct log_excerpt *log = &excerpts->logs[index];
    buf_printf(title, "Rank %d on %s", log->rank, known_or(log->host, "?"));
    if (log->step)
        buf_printf(title, ", in step %s", log->step);

    /* Workers mask what they send, but those of 0.1.0 did not. It comes before any cut, which
     * could part a secret from its name. */
    struct buf text = {0}, masked = {0};
    for (size_t i = 0; i < log->texts.count; i++)
        buf_printf(&text, "%s\n", log->texts.at[i]);
    mask_message(buf_text(&text), &masked);
    struct strings all = {0};
    for (char *rest = masked.data, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            strings_addf(&all, "%.*s%s", LONGEST_LINE, line,
                         strlen(line) > LONGEST_LINE ? "..." : "");
    for (size_t i = all.count - MIN_OF(all.count, MOST_LINES); i < all.count; i++)
        strings_add(lines, all.at[i]);
    strings_free(&all);
    buf_free(&masked);
    buf_free(&text);
}
