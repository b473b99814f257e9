#include "tools/pgctl/output/lines.h"

#include <stdlib.h>

void lines_add(struct lines *lines, const cJSON *row, struct buf *text)
{
    struct row_line line = {json_int(row, "task", 0), json_int(row, "rank", 0), lines->count,
                            xstrdup(buf_text(text))};
    *ARRAY_PUSH(lines->at, lines->count) = line;
    buf_free(text);
}

static int compare_lines(const void *left, const void *right)
{
    const struct row_line *a = left, *b = right;
    if (a->task != b->task)
        return a->task < b->task ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return a->arrival < b->arrival ? -1 : 1;
}

void lines_sort(struct lines *lines)
{
    if (lines->at)
        qsort(lines->at, lines->count, sizeof *lines->at, compare_lines);
}

void lines_free(struct lines *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        free(lines->at[i].text);
    free(lines->at);
    *lines = (struct lines){0};
}
