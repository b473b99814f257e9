#include "tests/e2e/standins/job_gpu.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TRANSFER_SECONDS 0.0003
#define POLL_SECONDS 0.02

/* Each count is of kernels that have started. No member is more than one collective ahead. */
struct shared_group {
    _Atomic uint32_t joined;
    _Atomic uint32_t collectives[JOB_MAX_RANKS];
    _Atomic uint64_t signatures[JOB_MAX_RANKS][2];
    _Atomic uint32_t transfers[JOB_MAX_RANKS][JOB_MAX_RANKS][2]; /* by rank, peer and direction */
};

static struct {
    _Atomic uint64_t last_step;
    struct shared_group groups[JOB_MAX_GROUPS];
} * shared;

static void sleep_for(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void job_pause(struct job_pause pause)
{
    if (!pause.until)
        sleep_for(pause.seconds);
    while (pause.until && access(pause.until, F_OK) != 0)
        sleep_for(POLL_SECONDS);
}

bool job_share(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    shared = ftruncate(fd, sizeof *shared) == 0
                 ? mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                 : MAP_FAILED;
    close(fd);
    return shared != MAP_FAILED;
}

static uint32_t advance(_Atomic uint32_t *count)
{
    uint32_t now = ++*count;
    syscall(SYS_futex, count, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    return now;
}

static void await(_Atomic uint32_t *count, uint32_t wanted)
{
    for (uint32_t seen; (seen = *count) < wanted;)
        syscall(SYS_futex, count, FUTEX_WAIT, seen, NULL, NULL, 0);
}

void job_join(int group, int size)
{
    advance(&shared->groups[group].joined);
    await(&shared->groups[group].joined, (uint32_t)size);
}

uint64_t job_last_step(uint64_t proposal)
{
    uint64_t none = 0;
    atomic_compare_exchange_strong(&shared->last_step, &none, proposal);
    return shared->last_step;
}

static void meet_peers(const struct job_work *work)
{
    struct shared_group *group = &shared->groups[work->group];
    int rank = work->task.communicator->rank, peer = work->task.root;
    if (work->task.function >= NCCL_SEND) {
        bool receives = work->task.function == NCCL_RECV;
        await(&group->transfers[peer][rank][!receives],
              advance(&group->transfers[rank][peer][receives]));
        return;
    }
    uint32_t number = group->collectives[rank] + 1;
    group->signatures[rank][number % 2] = work->signature;
    advance(&group->collectives[rank]);
    for (int member = 0; member < work->task.communicator->size; member++) {
        await(&group->collectives[member], number);
        while (group->signatures[member][number % 2] != work->signature)
            pause();
    }
}

/* No two GPUs' clocks agree. */
static uint64_t gpu_time(const struct job_gpu *gpu)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec + 1000 * (uint64_t)(gpu->rank + 1)) * 1000000000 +
           (uint64_t)now.tv_nsec;
}

static void run(const struct job_gpu *gpu, const struct job_work *work)
{
    if (!work->task.communicator) {
        job_pause(work->computing);
        return;
    }
    void *channels[NCCL_MAX_CHANNELS] = {0};
    nccl_start_kernel(&work->task, gpu_time(gpu), channels);
    /* In a tree, the thread that stamps the end is done once it has sent to its parent. */
    bool leaf = work->task.tree && work->task.communicator->rank % 2;
    if (leaf)
        nccl_finish_kernel(&work->task, gpu_time(gpu), channels);
    meet_peers(work);
    sleep_for(TRANSFER_SECONDS);
    if (!leaf)
        nccl_finish_kernel(&work->task, gpu_time(gpu), channels);
}

static void *run_stream(void *argument)
{
    struct job_gpu *gpu = argument;
    pthread_mutex_lock(&gpu->lock);
    while (gpu->done < gpu->submitted || !gpu->closing) {
        if (gpu->done == gpu->submitted) {
            pthread_cond_wait(&gpu->changed, &gpu->lock);
            continue;
        }
        struct job_work work = gpu->stream[gpu->done % JOB_STREAM_LENGTH];
        pthread_mutex_unlock(&gpu->lock);
        run(gpu, &work);
        pthread_mutex_lock(&gpu->lock);
        gpu->done++;
        pthread_cond_broadcast(&gpu->changed);
    }
    pthread_mutex_unlock(&gpu->lock);
    return NULL;
}

void job_gpu_start(struct job_gpu *gpu, int rank)
{
    *gpu = (struct job_gpu){
        .rank = rank, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pthread_create(&gpu->thread, NULL, run_stream, gpu);
}

static void drain_to(struct job_gpu *gpu, size_t left)
{
    pthread_mutex_lock(&gpu->lock);
    while (gpu->submitted - gpu->done > left)
        pthread_cond_wait(&gpu->changed, &gpu->lock);
    pthread_mutex_unlock(&gpu->lock);
}

void job_gpu_submit(struct job_gpu *gpu, const struct job_work *work)
{
    drain_to(gpu, JOB_STREAM_LENGTH - 1);
    pthread_mutex_lock(&gpu->lock);
    gpu->stream[gpu->submitted++ % JOB_STREAM_LENGTH] = *work;
    pthread_cond_broadcast(&gpu->changed);
    pthread_mutex_unlock(&gpu->lock);
}

void job_gpu_synchronize(struct job_gpu *gpu)
{
    drain_to(gpu, 0);
}

void job_gpu_stop(struct job_gpu *gpu)
{
    pthread_mutex_lock(&gpu->lock);
    gpu->closing = true;
    pthread_cond_broadcast(&gpu->changed);
    pthread_mutex_unlock(&gpu->lock);
    pthread_join(gpu->thread, NULL);
}
