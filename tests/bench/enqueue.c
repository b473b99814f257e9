/* The host's time in a warm enqueue through the layer, beside the same four CUDA and NCCL calls
 * made directly. Four ranks share GPU 0, so run it under MPS. Each prints one line of JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/stats.h"
#include "tests/unit/loopback_store.h"
#include "worker/backend/cuda/library.h"
#include "worker/backend/cuda/runtime.h"
#include "worker/pg/pg.h"

enum {
    RANKS = 4,
    BYTES = 12 << 10,
    WARM_UP = 100,
    SAMPLES = 2000,
};

struct bench {
    const struct backend *backend;
    struct store_client *store;
    struct pg *pg;
    struct stream *caller;
    struct collective call;

    /* The direct side's own. */
    ncclComm_t comm;
    cudaStream_t stream;
    cudaEvent_t fence, end;
};

static int enqueue_through_layer(struct bench *bench, struct error *err)
{
    struct work *work = group_enqueue(pg_world(bench->pg), &bench->call, bench->caller, err);
    work_release(work);
    return work ? 0 : -1;
}

static int enqueue_directly(struct bench *bench, struct error *err)
{
    if (cudaEventRecord(bench->fence, as_cuda_stream(bench->caller)) ||
        cudaStreamWaitEvent(bench->stream, bench->fence, 0) ||
        nccl.AllReduce(bench->call.send, bench->call.recv, bench->call.count, ncclFloat, ncclSum,
                       bench->comm, bench->stream) ||
        cudaEventRecord(bench->end, bench->stream))
        return error_set(err, "a direct call failed");
    return 0;
}

static int set_up_direct_side(struct bench *bench, int rank, struct error *err)
{
    int64_t deadline = clock_now() + SECONDS(60);
    struct buf shared = {0};
    ncclUniqueId id;

    if (rank == 0 && (nccl_check(nccl.GetUniqueId(&id), "ncclGetUniqueId", err) < 0 ||
                      store_client_set(bench->store, "direct", &id, sizeof id, deadline, err) < 0))
        return -1;
    if (store_client_get(bench->store, "direct", &shared, deadline, err) < 0)
        return -1;
    memcpy(&id, shared.data, sizeof id);
    buf_free(&shared);
    if (cudaStreamCreateWithFlags(&bench->stream, cudaStreamNonBlocking) ||
        cudaEventCreateWithFlags(&bench->fence, cudaEventDisableTiming) ||
        cudaEventCreateWithFlags(&bench->end, cudaEventDisableTiming))
        return error_set(err, "cannot create a stream and its events");
    return nccl_check(nccl.CommInitRank(&bench->comm, RANKS, id, rank), "ncclCommInitRank", err);
}

/* With a board, as in a real rank. */
static int set_up(struct bench *bench, int rank, struct error *err)
{
    const struct backend *backend = bench->backend;
    int board_fd;

    if (backend->load(&(struct backend_config){0}, err) < 0 || backend->open_device(0, err) < 0)
        return -1;
    struct board *board = board_create(&board_fd);
    void *buffer = backend->allocate(BYTES, false, err);
    bench->caller = backend->stream_create(false, err);
    if (!board || !buffer || !bench->caller ||
        backend->set(buffer, 0, BYTES, bench->caller, err) < 0)
        return -1;
    bench->call =
        (struct collective){OP_ALL_REDUCE, buffer, buffer, BYTES / sizeof(float), TYPE_FLOAT};
    bench->pg = pg_create(&(struct pg_config){.backend = backend,
                                              .store = bench->store,
                                              .board = board,
                                              .rank = rank,
                                              .size = RANKS,
                                              .timeout = SECONDS(60)},
                          err);
    return bench->pg ? set_up_direct_side(bench, rank, err) : -1;
}

/* The two sides take turns call by call, so that drift favours neither. */
static int measure(struct bench *bench, struct samples times[2], struct error *err)
{
    for (int i = -2 * WARM_UP; i < 2 * SAMPLES; i++) {
        bool direct = i % 2 != 0;
        int64_t start = clock_now();
        int result = direct ? enqueue_directly(bench, err) : enqueue_through_layer(bench, err);
        int64_t elapsed = clock_now() - start;

        if (result < 0 || bench->backend->synchronize(err) < 0)
            return -1;
        if (i >= 0)
            samples_add(&times[direct], to_microseconds(elapsed));
    }
    return 0;
}

static int run_rank(struct loopback_store *store, int rank, struct error *err)
{
    struct bench bench = {.backend = backend_find("cuda", err)};
    struct samples times[2] = {0};
    char host[16];

    snprintf(host, sizeof host, "rank%d", rank);
    setenv("NCCL_HOSTID", host, true);
    setenv("NCCL_SOCKET_IFNAME", "lo", true);
    setenv("NCCL_IB_DISABLE", "1", true);
    bench.store = loopback_store_join(store, err);
    if (!bench.store || set_up(&bench, rank, err) < 0 || measure(&bench, times, err) < 0)
        return -1;

    printf("{\"rank\": %d, \"layer_median_us\": %.3f, \"direct_median_us\": %.3f, "
           "\"layer_mean_us\": %.3f, \"direct_mean_us\": %.3f}\n",
           rank, samples_median(&times[0]), samples_median(&times[1]), samples_mean(&times[0]),
           samples_mean(&times[1]));
    fflush(stdout);
    return pg_destroy(bench.pg, err);
}

int main(void)
{
    struct loopback_store store;
    struct error err;
    int failures = 0;

    if (loopback_store_listen(&store, &err) < 0) {
        fprintf(stderr, "%s\n", err.text);
        return EXIT_FAILURE;
    }
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() != 0)
            continue;
        alarm(120);
        if (run_rank(&store, rank, &err) == 0)
            _exit(EXIT_SUCCESS);
        fprintf(stderr, "rank %d: %s\n", rank, err.text);
        _exit(EXIT_FAILURE);
    }
    loopback_store_serve(&store);
    for (int status; wait(&status) > 0;)
        failures += status != 0;
    loopback_store_stop(&store);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
