/* What a ticket needs of a run's rows: the counters and Xids of the accused hosts, and the end of
 * what the accused ranks printed. It stays small, however many rows it is shown. */
#pragma once

#include "proto/model/result.h"
#include "proto/report/grid.h"

enum excerpt_table {
    EXCERPT_GPU_STATES,
    EXCERPT_XIDS,
    EXCERPT_PORT_COUNTERS,
    EXCERPT_TABLE_COUNT,
};

struct excerpts;

/* Borrows from the result. */
struct excerpts *excerpts_create(const struct result *result);
void excerpts_destroy(struct excerpts *excerpts);
/* A row_visitor. Rows must come in the order in which they were stored. */
void excerpts_add_row(void *excerpts, const cJSON *row);

/* Those that failures and warnings accuse, the most severe first, up to a limit. */
const struct strings *excerpts_hosts(const struct excerpts *excerpts);
/* Fills an empty grid, and returns its title. */
const char *excerpts_table(const struct excerpts *excerpts, enum excerpt_table table,
                           struct grid *grid);
size_t excerpts_log_count(const struct excerpts *excerpts);
/* Appends whose log it is to `title`, and adds its last lines, masked; perhaps none. */
void excerpts_log(const struct excerpts *excerpts, size_t index, struct buf *title,
                  struct strings *lines);
