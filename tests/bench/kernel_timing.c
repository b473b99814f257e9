/* kernel_timing RANKS BYTES...: prints "KERNEL BYTES MICROSECONDS" for in-place bf16 sums, timed as
 * torch_timing.py times PyTorch's, but on the slowest rank. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "tests/gpu/crew.h"

enum {
    CALLS = 40,
    SAMPLES = 7
};

static char **sizes;

static int by_value(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t on_slowest_rank(struct crew *crew, int64_t elapsed)
{
    unsigned char own[PEER_HANDLE_SIZE] = {0}, all[PEER_MAX_RANKS][PEER_HANDLE_SIZE];
    memcpy(own, &elapsed, sizeof elapsed);
    crew_exchange(crew, own, all[0]);
    for (int rank = 0; rank < crew->size; rank++) {
        int64_t theirs;
        memcpy(&theirs, all[rank], sizeof theirs);
        elapsed = MAX_OF(elapsed, theirs);
    }
    return elapsed;
}

static double time_graph(struct crew *crew, struct graph *graph, const struct collective *call)
{
    const struct backend *cuda = crew->cuda;
    struct error *err = &crew->err;
    struct event *start = cuda->event_create(true, err), *end = cuda->event_create(true, err);
    int64_t samples[SAMPLES] = {0};
    for (int i = 0; i < SAMPLES; i++) {
        struct pattern data = {call->type, REDUCE_SUM, crew->size, crew->rank, (uint64_t)i};
        cuda->fill(call->recv, call->count, &data, crew->stream, err);
        crew_synchronize(crew);
        crew_barrier(crew);
        cuda->graphs->launch(graph, crew->stream, err); /* lines the ranks up */
        cuda->event_record(start, crew->stream, err);
        cuda->graphs->launch(graph, crew->stream, err);
        cuda->event_record(end, crew->stream, err);
        crew_synchronize(crew);
        cuda->event_elapsed(start, end, &samples[i], err);
        crew_require(crew, !*err->text, "timing");
        samples[i] = on_slowest_rank(crew, samples[i]);
    }
    cuda->event_destroy(start);
    cuda->event_destroy(end);
    qsort(samples, SAMPLES, sizeof *samples, by_value);
    return to_microseconds(samples[SAMPLES / 2]) / CALLS;
}

static void time_kernel(struct crew *crew, struct peer_reducer *reducer, const char *name,
                        enum peer_kernel kernel, void *buffer, size_t bytes)
{
    const struct graph_ops *graphs = crew->cuda->graphs;
    struct collective call = {OP_ALL_REDUCE, buffer, buffer, bytes / 2, TYPE_BFLOAT16};
    crew_require(crew, graphs->begin(crew->stream, &crew->err) == 0, "begin a graph");
    for (int i = 0; i < CALLS; i++)
        crew_sum(crew, reducer, kernel, call);
    struct graph *graph = graphs->end(crew->stream, &crew->err);
    crew_require(crew, graph, "end a graph");
    double microseconds = time_graph(crew, graph, &call);
    graphs->destroy(graph);
    crew_require(crew, crew->cuda->peers->check(reducer, &crew->err) == 0, "%s", name);
    if (crew->rank == 0)
        printf("%s %zu %.2f\n", name, bytes, microseconds);
}

static void time_all(struct crew *crew)
{
    struct peer_reducer *reducer = crew_connect_peers(crew, SECONDS(10));
    void *plain = crew_allocate(crew, PEER_SHARED_BYTES);
    void *shared = crew->cuda->peers->shared_memory(reducer);
    for (char **size = sizes; *size; size++) {
        size_t bytes = strtoull(*size, NULL, 10);
        crew_require(crew, bytes > 1 && bytes <= PEER_SHARED_BYTES, "the size %s", *size);
        time_kernel(crew, reducer, "one-shot", PEER_ONE_SHOT, plain, bytes);
        time_kernel(crew, reducer, "two-shot", PEER_TWO_SHOT, plain, bytes);
        time_kernel(crew, reducer, "two-shot-shared", PEER_TWO_SHOT, shared, bytes);
    }
    crew_disconnect_peers(crew, reducer);
    crew->cuda->release(plain);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: kernel_timing RANKS BYTES...\n", stderr);
        return EXIT_USAGE;
    }
    sizes = argv + 2;
    return crew_run((int)strtol(argv[1], NULL, 10), time_all);
}
