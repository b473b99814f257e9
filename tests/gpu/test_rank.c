#include "tests/gpu/test_rank.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker/backend/cuda/cuda.h"

struct shared_area {
    pthread_barrier_t barrier;
    unsigned char offers[PEER_MAX_RANKS][PEER_HANDLE_SIZE];
};

void test_rank_require(struct test_rank *self, bool holds, const char *format, ...)
{
    if (holds)
        return;
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    fprintf(stderr, "rank %d of %d: %s: %s\n", self->rank, self->size, what,
            *self->err.text ? self->err.text : "failed");
    _exit(EXIT_FAIL);
}

static void run_rank(struct test_rank *self, void (*work)(struct test_rank *self))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* NCCL lets ranks share a GPU if it takes them for separate hosts. */
    char host[32];
    snprintf(host, sizeof host, "rank-%d", self->rank);
    setenv("NCCL_HOSTID", host, true);
    setenv("NCCL_SOCKET_IFNAME", "lo", true);
    setenv("NCCL_IB_DISABLE", "1", true);
    setenv("NCCL_RAS_ENABLE", "0", true);

    const struct backend *cuda = self->cuda = &cuda_backend;
    test_rank_require(self, cuda->load(&(struct backend_config){0}, &self->err) == 0, "load");
    int devices = cuda->device_count(&self->err);
    test_rank_require(self, devices > 0 && cuda->open_device(self->rank % devices, &self->err) == 0,
                      "open the device");
    self->stream = cuda->stream_create(false, &self->err);
    test_rank_require(self, self->stream, "create a stream");
    work(self);
    cuda->stream_destroy(self->stream);
}

int test_rank_run(int size, void (*work)(struct test_rank *self))
{
    struct shared_area *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || size < 1 || size > PEER_MAX_RANKS)
        return EXIT_USAGE;
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, (unsigned)size);

    for (int rank = 0; rank < size; rank++) {
        pid_t child = fork();
        if (child < 0)
            return EXIT_FAIL;
        if (child == 0) {
            run_rank(&(struct test_rank){.rank = rank, .size = size, .shared = shared}, work);
            return EXIT_PASS;
        }
    }
    /* The others die with this process. */
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return EXIT_FAIL;
    return EXIT_PASS;
}

void test_rank_barrier(struct test_rank *self)
{
    pthread_barrier_wait(&self->shared->barrier);
}

void test_rank_exchange(struct test_rank *self, const unsigned char *own, unsigned char *all)
{
    memcpy(self->shared->offers[self->rank], own, PEER_HANDLE_SIZE);
    test_rank_barrier(self);
    memcpy(all, self->shared->offers, (size_t)self->size * PEER_HANDLE_SIZE);
    test_rank_barrier(self);
}

void *test_rank_allocate(struct test_rank *self, size_t bytes)
{
    void *memory = self->cuda->allocate(bytes, false, &self->err);
    test_rank_require(self, memory, "allocate");
    return memory;
}

void test_rank_synchronize(struct test_rank *self)
{
    test_rank_require(self, self->cuda->stream_synchronize(self->stream, &self->err) == 0,
                      "synchronize");
}

void test_rank_copy(struct test_rank *self, void *to, const void *from, size_t bytes)
{
    test_rank_require(self, self->cuda->copy(to, from, bytes, self->stream, &self->err) == 0,
                      "copy");
    test_rank_synchronize(self);
}

struct peer_reducer *test_rank_connect_peers(struct test_rank *self, int64_t timeout)
{
    const struct peer_ops *peers = self->cuda->peers;
    unsigned char own[PEER_HANDLE_SIZE], all[PEER_MAX_RANKS * PEER_HANDLE_SIZE];
    struct peer_reducer *reducer = peers->create(self->rank, self->size, timeout, own, &self->err);
    test_rank_require(self, reducer, "create a reducer");
    test_rank_exchange(self, own, all);
    test_rank_require(self, peers->connect(reducer, all, &self->err) == 0, "connect");
    test_rank_barrier(self);
    return reducer;
}

void test_rank_disconnect_peers(struct test_rank *self, struct peer_reducer *reducer)
{
    test_rank_synchronize(self);
    self->cuda->peers->disconnect(reducer);
    test_rank_barrier(self);
    self->cuda->peers->destroy(reducer);
}

void test_rank_sum(struct test_rank *self, struct peer_reducer *reducer, enum peer_kernel kernel,
                   struct collective call)
{
    int status = self->cuda->peers->all_reduce(reducer, kernel, &call, self->stream, &self->err);
    test_rank_require(self, status == 0, "all_reduce");
}
