/* Memory, streams, events and graphs. The backend's handles are CUDA's own. */
#pragma once

#include <cuda_runtime_api.h>

#include "worker/backend/backend.h"

static inline cudaStream_t as_cuda_stream(struct stream *stream)
{
    return (cudaStream_t)stream;
}

/* 0 for success; otherwise -1, with `what` and CUDA's description in `err`. */
int cuda_check(cudaError_t result, const char *what, struct error *err);

void *cuda_allocate(size_t bytes, bool shareable, struct error *err);
void cuda_release(void *memory);
int cuda_copy(void *to, const void *from, size_t bytes, struct stream *stream, struct error *err);
int cuda_set(void *memory, int byte, size_t bytes, struct stream *stream, struct error *err);

struct stream *cuda_stream_create(bool high_priority, struct error *err);
void cuda_stream_destroy(struct stream *stream);
int cuda_stream_priority(struct stream *stream);
int cuda_stream_wait(struct stream *stream, struct event *event, struct error *err);
enum readiness cuda_stream_query(struct stream *stream, struct error *err);
int cuda_stream_synchronize(struct stream *stream, struct error *err);

struct event *cuda_event_create(bool timed, struct error *err);
void cuda_event_destroy(struct event *event);
int cuda_event_record(struct event *event, struct stream *stream, struct error *err);
enum readiness cuda_event_query(struct event *event, struct error *err);
int cuda_event_elapsed(struct event *start, struct event *end, int64_t *elapsed, struct error *err);

extern const struct graph_ops cuda_graphs;
