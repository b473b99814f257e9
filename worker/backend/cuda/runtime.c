#include "worker/backend/cuda/runtime.h"

#include <pthread.h>

#include "worker/backend/cuda/codes.h"
#include "worker/backend/cuda/library.h"

/* What came from NCCL's allocator, and must go back to it. */
static pthread_mutex_t shareable_lock = PTHREAD_MUTEX_INITIALIZER;
static void **shareables;
static size_t shareable_count;

int cuda_check(cudaError_t result, const char *what, struct error *err)
{
    if (result == cudaSuccess)
        return 0;
    cudaGetLastError(); /* or the next launch would report it again */
    return error_coded(err, code_of_cuda_error(result), "%s: %s (%s)", what,
                       cudaGetErrorString(result), cudaGetErrorName(result));
}

void *cuda_allocate(size_t bytes, bool shareable, struct error *err)
{
    void *memory = NULL;
    bool from_nccl = shareable && nccl.MemAlloc;
    bytes = MAX_OF(bytes, 1);
    if ((from_nccl ? nccl_check(nccl.MemAlloc(&memory, bytes), "ncclMemAlloc", err)
                   : cuda_check(cudaMalloc(&memory, bytes), "cudaMalloc", err)) < 0) {
        error_wrap(err, "cannot allocate %zu bytes on the GPU", bytes);
        return NULL;
    }
    if (from_nccl) {
        pthread_mutex_lock(&shareable_lock);
        *ARRAY_PUSH(shareables, shareable_count) = memory;
        pthread_mutex_unlock(&shareable_lock);
    }
    return memory;
}

static bool forget_shareable(const void *memory)
{
    bool found = false;
    pthread_mutex_lock(&shareable_lock);
    for (size_t i = 0; i < shareable_count && !found; i++) {
        found = shareables[i] == memory;
        if (found)
            shareables[i] = shareables[--shareable_count];
    }
    pthread_mutex_unlock(&shareable_lock);
    return found;
}

void cuda_release(void *memory)
{
    if (forget_shareable(memory))
        nccl.MemFree(memory);
    else if (memory)
        cudaFree(memory);
}

int cuda_copy(void *to, const void *from, size_t bytes, struct stream *stream, struct error *err)
{
    return cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_cuda_stream(stream)),
                      "cudaMemcpyAsync", err);
}

int cuda_set(void *memory, int byte, size_t bytes, struct stream *stream, struct error *err)
{
    return cuda_check(cudaMemsetAsync(memory, byte, bytes, as_cuda_stream(stream)),
                      "cudaMemsetAsync", err);
}

struct stream *cuda_stream_create(bool high_priority, struct error *err)
{
    int lowest, highest;
    cudaStream_t stream = NULL;
    cudaError_t result = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (result == cudaSuccess)
        result = cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                              high_priority ? highest : 0);
    return cuda_check(result, "cannot create a stream", err) < 0 ? NULL : (struct stream *)stream;
}

void cuda_stream_destroy(struct stream *stream)
{
    if (stream)
        cudaStreamDestroy(as_cuda_stream(stream));
}

int cuda_stream_priority(struct stream *stream)
{
    int priority = 0;
    cudaStreamGetPriority(as_cuda_stream(stream), &priority);
    return priority;
}

int cuda_stream_wait(struct stream *stream, struct event *event, struct error *err)
{
    return cuda_check(cudaStreamWaitEvent(as_cuda_stream(stream), (cudaEvent_t)event, 0),
                      "cudaStreamWaitEvent", err);
}

static enum readiness readiness_of(cudaError_t result, const char *what, struct error *err)
{
    if (result == cudaErrorNotReady)
        return READY_NOT_YET;
    return cuda_check(result, what, err) < 0 ? READY_FAILED : READY;
}

enum readiness cuda_stream_query(struct stream *stream, struct error *err)
{
    return readiness_of(cudaStreamQuery(as_cuda_stream(stream)), "cudaStreamQuery", err);
}

int cuda_stream_synchronize(struct stream *stream, struct error *err)
{
    return cuda_check(cudaStreamSynchronize(as_cuda_stream(stream)), "cudaStreamSynchronize", err);
}

struct event *cuda_event_create(bool timed, struct error *err)
{
    cudaEvent_t event = NULL;
    cudaError_t result =
        cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming);
    return cuda_check(result, "cudaEventCreate", err) < 0 ? NULL : (struct event *)event;
}

void cuda_event_destroy(struct event *event)
{
    if (event)
        cudaEventDestroy((cudaEvent_t)event);
}

int cuda_event_record(struct event *event, struct stream *stream, struct error *err)
{
    return cuda_check(cudaEventRecord((cudaEvent_t)event, as_cuda_stream(stream)),
                      "cudaEventRecord", err);
}

enum readiness cuda_event_query(struct event *event, struct error *err)
{
    return readiness_of(cudaEventQuery((cudaEvent_t)event), "cudaEventQuery", err);
}

int cuda_event_elapsed(struct event *start, struct event *end, int64_t *elapsed, struct error *err)
{
    float milliseconds = 0;
    cudaError_t result = cudaEventElapsedTime(&milliseconds, (cudaEvent_t)start, (cudaEvent_t)end);
    *elapsed = (int64_t)(milliseconds * 1e6);
    return cuda_check(result, "cudaEventElapsedTime", err);
}

static int graph_begin(struct stream *stream, struct error *err)
{
    /* A global capture would be broken by the watchdog's queries. */
    return cuda_check(
        cudaStreamBeginCapture(as_cuda_stream(stream), cudaStreamCaptureModeThreadLocal),
        "cudaStreamBeginCapture", err);
}

static struct graph *graph_end(struct stream *stream, struct error *err)
{
    cudaGraph_t captured;
    cudaError_t result = cudaStreamEndCapture(as_cuda_stream(stream), &captured);
    if (cuda_check(result, "cudaStreamEndCapture", err) < 0)
        return NULL;
    cudaGraphExec_t graph = NULL;
    result = cudaGraphInstantiateWithFlags(&graph, captured, 0);
    cudaGraphDestroy(captured);
    return cuda_check(result, "cudaGraphInstantiate", err) < 0 ? NULL : (struct graph *)graph;
}

static int graph_launch(struct graph *graph, struct stream *stream, struct error *err)
{
    return cuda_check(cudaGraphLaunch((cudaGraphExec_t)graph, as_cuda_stream(stream)),
                      "cudaGraphLaunch", err);
}

static void graph_destroy(struct graph *graph)
{
    if (graph)
        cudaGraphExecDestroy((cudaGraphExec_t)graph);
}

const struct graph_ops cuda_graphs = {
    .begin = graph_begin,
    .end = graph_end,
    .launch = graph_launch,
    .destroy = graph_destroy,
};
