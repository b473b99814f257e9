/* One line of text for each row of a table. Ranks report in any order, and people read by task,
 * then rank, then the order in which that rank sent them. */
#pragma once

#include "proto/util/json.h"

struct row_line {
    int task, rank;
    size_t arrival;
    char *text;
};

/* Zeroed is empty. */
struct lines {
    struct row_line *at;
    size_t count;
};

/* Takes the text, and leaves the buffer empty. */
void lines_add(struct lines *lines, const cJSON *row, struct buf *text);
void lines_sort(struct lines *lines);
void lines_free(struct lines *lines);
