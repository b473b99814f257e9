/* What a vendor asks about the accused hosts: their hardware, their counters and their logs. */
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/util/map.h"

enum {
    MOST_PARTS = 256
};

/* An array in each worker's inventory, whose first column names an entry within its host. */
static const struct listing {
    const char *title, *array; /* NULL for the inventory itself */
    const struct column_spec *columns;
} listings[] = {
    {"Machines", NULL,
     (const struct column_spec[]){{"machine"}, {"machine_serial"}, {"kernel"}, {"driver"}, {0}}},
    {"Devices", "devices",
     (const struct column_spec[]){{"uuid"}, {"name"}, {"pci"}, {"serial"}, {"interface"}, {0}}},
    {"GPU firmware", "gpus", (const struct column_spec[]){{"pci"}, {"vbios"}, {0}}},
    {"RDMA ports", "ports",
     (const struct column_spec[]){
         {"port"}, {"pci"}, {"firmware"}, {"link_layer"}, {"rate", "Gb/s"}, {"state"}, {0}}},
};

/* Frees the grid. */
static void append_table(struct buf *out, const char *title, struct grid *grid)
{
    if (grid_row_count(grid) > 0 && grid->column_count > 1) {
        buf_printf(out, "<h3>%s</h3>\n", title);
        html_grid(out, grid);
    }
    grid_free(grid);
}

/* Several workers on one host describe the same parts. */
static void add_part(struct grid *grid, struct map *seen, const cJSON *part, const cJSON *worker)
{
    char *key = xasprintf("%s %s", json_text(worker, "host", ""),
                          part == worker ? "" : json_text(part, grid->columns[1].name, ""));
    if (!map_put_text(seen, key, seen)) {
        cJSON *context = json_object();
        json_add_text(context, "host", json_text(worker, "host", ""));
        grid_add_table_row(grid, part, context);
        cJSON_Delete(context);
    }
    free(key);
}

static void append_listing(struct buf *out, const struct listing *listing, const cJSON *inventory,
                           const struct strings *hosts)
{
    struct grid grid = {0};
    struct map seen = {0};
    grid_add_column(&grid, "host", NULL, false);
    grid_add_table_columns(&grid, &(struct table_spec){.columns = listing->columns}, 0);
    const cJSON *worker, *part;
    cJSON_ArrayForEach(worker, inventory) {
        if (!strings_contain(hosts, json_text(worker, "host", "")))
            continue;
        if (!listing->array)
            add_part(&grid, &seen, worker, worker);
        else
            cJSON_ArrayForEach(part, json_get(worker, listing->array))
                add_part(&grid, &seen, part, worker);
    }
    map_clear(&seen, NULL);
    grid_limit(&grid, MOST_PARTS);
    grid_drop_empty_columns(&grid);
    append_table(out, listing->title, &grid);
}

static void append_log(struct buf *out, const struct excerpts *excerpts, size_t index)
{
    struct buf title = {0};
    struct strings lines = {0};
    excerpts_log(excerpts, index, &title, &lines);
    if (lines.count > 0) {
        buf_puts(out, "<h3>");
        html_caption(out, buf_text(&title), "the end of its log");
        buf_puts(out, "</h3><pre class=log>");
        for (size_t i = 0; i < lines.count; i++) {
            html_text(out, lines.at[i]);
            buf_puts(out, "\n");
        }
        buf_puts(out, "</pre>\n");
    }
    strings_free(&lines);
    buf_free(&title);
}

void html_accused(struct buf *out, const struct result *result, const struct excerpts *excerpts)
{
    for (size_t i = 0; i < COUNT_OF(listings); i++)
        append_listing(out, &listings[i], result->inventory, excerpts_hosts(excerpts));
    for (enum excerpt_table table = 0; table < EXCERPT_TABLE_COUNT; table++) {
        struct grid grid = {0};
        const char *title = excerpts_table(excerpts, table, &grid);
        append_table(out, title, &grid);
    }
    for (size_t i = 0; i < excerpts_log_count(excerpts); i++)
        append_log(out, excerpts, i);
}
