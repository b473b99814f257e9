/* kernel_timing RANKS BYTES...: prints "BUFFERS KERNEL BYTES MICROSECONDS" for in-place bf16 sums,
 * timed as torch_timing.py times PyTorch's. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "tests/gpu/test_rank.h"
#include "worker/backend/pattern.h"

enum {
    CALLS = 40,
    SAMPLES = 7
};

static char **sizes;
static void *input; /* on the device; every sample starts from it */

/* Random, and small enough to stay finite while two replays sum it in place. */
static void make_input(struct test_rank *self)
{
    enum {
        BLOCK_BYTES = 1 << 20
    };
    static uint16_t host[BLOCK_BYTES / 2];
    for (uint32_t i = 0; i < COUNT_OF(host); i++) {
        float random = (float)(int32_t)noise(noise(0, (uint32_t)self->rank), i) * 0x1p-31F;
        host[i] = (uint16_t)element_from_float(TYPE_BFLOAT16, random * 1e-30F);
    }
    input = test_rank_allocate(self, PEER_SHARED_BYTES);
    for (size_t done = 0; done < PEER_SHARED_BYTES; done += BLOCK_BYTES)
        test_rank_copy(self, (char *)input + done, host, BLOCK_BYTES);
}

static int by_value(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t on_slowest_rank(struct test_rank *self, int64_t elapsed)
{
    unsigned char own[PEER_HANDLE_SIZE] = {0}, all[PEER_MAX_RANKS][PEER_HANDLE_SIZE];
    memcpy(own, &elapsed, sizeof elapsed);
    test_rank_exchange(self, own, all[0]);
    for (int rank = 0; rank < self->size; rank++) {
        int64_t theirs;
        memcpy(&theirs, all[rank], sizeof theirs);
        elapsed = MAX_OF(elapsed, theirs);
    }
    return elapsed;
}

static double time_graph(struct test_rank *self, struct graph *graph, const struct collective *call)
{
    const struct backend *cuda = self->cuda;
    struct error *err = &self->err;
    struct event *start = cuda->event_create(true, err), *end = cuda->event_create(true, err);
    int64_t samples[SAMPLES] = {0};
    for (int i = 0; i < SAMPLES; i++) {
        test_rank_copy(self, call->recv, input, call->count * data_type_size(call->type));
        test_rank_barrier(self);
        cuda->graphs->launch(graph, self->stream, err); /* lines the ranks up */
        cuda->event_record(start, self->stream, err);
        cuda->graphs->launch(graph, self->stream, err);
        cuda->event_record(end, self->stream, err);
        test_rank_synchronize(self);
        cuda->event_elapsed(start, end, &samples[i], err);
        test_rank_require(self, !*err->text, "timing");
        samples[i] = on_slowest_rank(self, samples[i]);
    }
    cuda->event_destroy(start);
    cuda->event_destroy(end);
    qsort(samples, SAMPLES, sizeof *samples, by_value);
    return to_microseconds(samples[SAMPLES / 2]) / CALLS;
}

static void time_kernel(struct test_rank *self, struct peer_reducer *reducer, const char *name,
                        enum peer_kernel kernel, void *buffer, size_t bytes)
{
    const struct graph_ops *graphs = self->cuda->graphs;
    struct collective call = {OP_ALL_REDUCE, buffer, buffer, bytes / 2, TYPE_BFLOAT16};
    test_rank_require(self, graphs->begin(self->stream, &self->err) == 0, "begin a graph");
    for (int i = 0; i < CALLS; i++)
        test_rank_sum(self, reducer, kernel, call);
    struct graph *graph = graphs->end(self->stream, &self->err);
    test_rank_require(self, graph, "end a graph");
    double microseconds = time_graph(self, graph, &call);
    graphs->destroy(graph);
    test_rank_require(self, self->cuda->peers->check(reducer, &self->err) == 0, "%s", name);
    if (self->rank == 0)
        printf("%s %zu %.2f\n", name, bytes, microseconds);
}

static void time_all(struct test_rank *self)
{
    struct peer_reducer *reducer = test_rank_connect_peers(self, SECONDS(10));
    void *plain = test_rank_allocate(self, PEER_SHARED_BYTES);
    void *shared = self->cuda->peers->shared_memory(reducer);
    make_input(self);
    for (char **size = sizes; *size; size++) {
        size_t bytes = strtoull(*size, NULL, 10);
        test_rank_require(self, bytes > 1 && bytes <= PEER_SHARED_BYTES, "the size %s", *size);
        time_kernel(self, reducer, "plain one-shot", PEER_ONE_SHOT, plain, bytes);
        time_kernel(self, reducer, "plain two-shot", PEER_TWO_SHOT, plain, bytes);
        time_kernel(self, reducer, "shared one-shot", PEER_ONE_SHOT, shared, bytes);
        time_kernel(self, reducer, "shared two-shot", PEER_TWO_SHOT, shared, bytes);
    }
    test_rank_disconnect_peers(self, reducer);
    self->cuda->release(plain);
    self->cuda->release(input);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: kernel_timing RANKS BYTES...\n", stderr);
        return EXIT_USAGE;
    }
    sizes = argv + 2;
    return test_rank_run((int)strtol(argv[1], NULL, 10), time_all);
}
