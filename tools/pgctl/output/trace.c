#include "tools/pgctl/output/trace.h"

#include <stdlib.h>

#include "proto/report/grid.h"
#include "proto/report/page.h"

/* Takes `event` over. */
static void append_event(struct trace *trace, struct buf *out, cJSON *event)
{
    buf_puts(out, trace->begun ? ",\n" : "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n");
    trace->begun = true;
    json_print(out, event);
    cJSON_Delete(event);
}

static cJSON *new_event(const char *phase, const char *name, int process, int thread)
{
    cJSON *event = json_object();
    json_add_text(event, "ph", phase);
    json_add_text(event, "name", name);
    json_add_integer(event, "pid", process);
    json_add_integer(event, "tid", thread);
    return event;
}

/* Perfetto keeps process 0 for the kernel's idle task. */
static int process_of(struct trace *trace, struct buf *out, const cJSON *row)
{
    int rank = json_int(row, "rank", 0);
    int process = rank < INT32_MAX ? rank + 1 : rank;
    if (!map_put(&trace->ranks, &rank, sizeof rank, trace)) {
        cJSON *event = new_event("M", "process_name", process, 0);
        json_add_textf(json_add_object(event, "args"), "name", "rank %d on %s", rank,
                       json_text(row, "host", "?"));
        append_event(trace, out, event);
    }
    return process;
}

static int thread_of(struct trace *trace, struct buf *out, int process, const cJSON *data)
{
    struct buf lane = {0};
    grid_format_value(&lane, json_get(data, "lane"), NULL);
    char *key = xasprintf("%d %s", process, buf_text(&lane));
    int *thread = map_get_text(&trace->lanes, key);
    if (!thread) {
        thread = xcalloc(1, sizeof *thread);
        map_put_text(&trace->lanes, key, thread);
        *thread = (int)map_count(&trace->lanes);
        cJSON *event = new_event("M", "thread_name", process, *thread);
        json_add_text(json_add_object(event, "args"), "name", buf_text(&lane));
        append_event(trace, out, event);
    }
    free(key);
    buf_free(&lane);
    return *thread;
}

void trace_add(struct trace *trace, struct buf *out, const cJSON *row)
{
    const cJSON *data = json_get(row, "data");
    int process = process_of(trace, out, row);
    int thread = thread_of(trace, out, process, data);
    cJSON *event = new_event("X", json_text(data, "name", "?"), process, thread);
    json_add_text(event, "cat", json_text(data, "kind", ""));
    json_add_number(event, "ts", json_number(data, "start_us", 0));
    json_add_number(event, "dur", json_number(data, "duration_us", 0));
    append_event(trace, out, event);
}

void trace_finish(struct trace *trace, struct buf *out)
{
    if (trace->begun)
        buf_puts(out, "\n]}\n");
    map_clear(&trace->ranks, NULL);
    map_clear(&trace->lanes, free);
}

bool trace_is_span(const cJSON *row)
{
    return streq(json_text(row, "table", NULL), "trace") && json_flag(row, "final") &&
           cJSON_IsObject(json_get(row, "data"));
}

void trace_collect(void *spans, const cJSON *row)
{
    if (!trace_is_span(row) || json_int(row, "rank", 0) >= PAGE_TIMELINE_RANKS)
        return;
    cJSON *span = json_add(spans, NULL, json_copy(json_get(row, "data")));
    if (!json_get(span, "rank"))
        json_add_integer(span, "rank", json_int(row, "rank", 0));
}
