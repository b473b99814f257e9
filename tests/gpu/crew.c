#include "tests/gpu/crew.h"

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

struct meeting_place {
    pthread_barrier_t barrier;
    unsigned char offers[PEER_MAX_RANKS][PEER_HANDLE_SIZE];
};

void crew_require(struct crew *crew, bool holds, const char *format, ...)
{
    if (holds)
        return;
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    fprintf(stderr, "rank %d of %d: %s: %s\n", crew->rank, crew->size, what,
            *crew->err.text ? crew->err.text : "failed");
    _exit(EXIT_FAIL);
}

static void run_rank(struct crew *crew, void (*work)(struct crew *crew))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* NCCL lets ranks share a GPU if it takes them for separate hosts. */
    char host[32];
    snprintf(host, sizeof host, "crew-%d", crew->rank);
    setenv("NCCL_HOSTID", host, true);
    setenv("NCCL_SOCKET_IFNAME", "lo", true);
    setenv("NCCL_IB_DISABLE", "1", true);
    setenv("NCCL_RAS_ENABLE", "0", true);

    const struct backend *cuda = crew->cuda = &cuda_backend;
    crew_require(crew, cuda->load(&(struct backend_config){0}, &crew->err) == 0, "load");
    int devices = cuda->device_count(&crew->err);
    crew_require(crew, devices > 0 && cuda->open_device(crew->rank % devices, &crew->err) == 0,
                 "open the device");
    crew->stream = cuda->stream_create(false, &crew->err);
    crew_require(crew, crew->stream, "create a stream");
    work(crew);
    cuda->stream_destroy(crew->stream);
}

int crew_run(int size, void (*work)(struct crew *crew))
{
    struct meeting_place *place =
        mmap(NULL, sizeof *place, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (place == MAP_FAILED || size < 1 || size > PEER_MAX_RANKS)
        return EXIT_USAGE;
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&place->barrier, &shared, (unsigned)size);

    for (int rank = 0; rank < size; rank++) {
        pid_t child = fork();
        if (child < 0)
            return EXIT_FAIL;
        if (child == 0) {
            run_rank(&(struct crew){.rank = rank, .size = size, .place = place}, work);
            return EXIT_PASS;
        }
    }
    /* The others die with this process. */
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return EXIT_FAIL;
    return EXIT_PASS;
}

void crew_barrier(struct crew *crew)
{
    pthread_barrier_wait(&crew->place->barrier);
}

void crew_exchange(struct crew *crew, const unsigned char *own, unsigned char *all)
{
    memcpy(crew->place->offers[crew->rank], own, PEER_HANDLE_SIZE);
    crew_barrier(crew);
    memcpy(all, crew->place->offers, (size_t)crew->size * PEER_HANDLE_SIZE);
    crew_barrier(crew);
}

void *crew_allocate(struct crew *crew, size_t bytes)
{
    void *memory = crew->cuda->allocate(bytes, false, &crew->err);
    crew_require(crew, memory, "allocate");
    return memory;
}

void crew_synchronize(struct crew *crew)
{
    crew_require(crew, crew->cuda->stream_synchronize(crew->stream, &crew->err) == 0,
                 "synchronize");
}

void crew_copy(struct crew *crew, void *to, const void *from, size_t bytes)
{
    crew_require(crew, crew->cuda->copy(to, from, bytes, crew->stream, &crew->err) == 0, "copy");
    crew_synchronize(crew);
}

struct peer_reducer *crew_connect_peers(struct crew *crew, int64_t timeout)
{
    const struct peer_ops *peers = crew->cuda->peers;
    unsigned char own[PEER_HANDLE_SIZE], all[PEER_MAX_RANKS * PEER_HANDLE_SIZE];
    struct peer_reducer *reducer = peers->create(crew->rank, crew->size, timeout, own, &crew->err);
    crew_require(crew, reducer, "create a reducer");
    crew_exchange(crew, own, all);
    crew_require(crew, peers->connect(reducer, all, &crew->err) == 0, "connect");
    crew_barrier(crew);
    return reducer;
}

void crew_disconnect_peers(struct crew *crew, struct peer_reducer *reducer)
{
    crew_synchronize(crew);
    crew->cuda->peers->disconnect(reducer);
    crew_barrier(crew);
    crew->cuda->peers->destroy(reducer);
}

void crew_sum(struct crew *crew, struct peer_reducer *reducer, enum peer_kernel kernel,
              struct collective call)
{
    int status = crew->cuda->peers->all_reduce(reducer, kernel, &call, crew->stream, &crew->err);
    crew_require(crew, status == 0, "all_reduce");
}
