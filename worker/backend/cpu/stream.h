/* Streams and events with CUDA's semantics. A stream is a thread that runs jobs in order. */
#pragma once

#include "worker/backend/backend.h"

/* The first member of a struct from the heap, which the stream frees once `run` has returned. */
struct stream_job {
    void (*run)(struct stream_job *job);
    struct stream_job *next;
};

void cpu_stream_submit(struct stream *stream, struct stream_job *job);
/* Waits for what all streams hold now. */
int cpu_synchronize(struct error *err);

struct stream *cpu_stream_create(bool high_priority, struct error *err);
void cpu_stream_destroy(struct stream *stream);
int cpu_stream_priority(struct stream *stream);
int cpu_stream_wait(struct stream *stream, struct event *event, struct error *err);
enum readiness cpu_stream_query(struct stream *stream, struct error *err);
int cpu_stream_synchronize(struct stream *stream, struct error *err);

struct event *cpu_event_create(bool timed, struct error *err);
void cpu_event_destroy(struct event *event);
int cpu_event_record(struct event *event, struct stream *stream, struct error *err);
enum readiness cpu_event_query(struct event *event, struct error *err);
int cpu_event_elapsed(struct event *start, struct event *end, int64_t *elapsed, struct error *err);
void cpu_pause(void);
