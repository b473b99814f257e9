/* Rows of the table "trace" in the Trace Event format, which Perfetto opens: a process for each
 * rank, and a thread for each of its lanes. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/map.h"

/* Zeroed is empty. */
struct trace {
    struct map ranks, lanes;
    bool begun;
};

/* Each appends the next piece of the document. trace_finish also frees the trace. */
void trace_add(struct trace *trace, struct buf *out, const cJSON *row);
void trace_finish(struct trace *trace, struct buf *out);

bool trace_is_span(const cJSON *row);
/* A row_visitor that copies into the array `spans` as much of a trace as a page can show. */
void trace_collect(void *spans, const cJSON *row);
