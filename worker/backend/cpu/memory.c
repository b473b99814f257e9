#include "worker/backend/cpu/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "proto/util/clock.h"
#include "worker/backend/cpu/compute.h"
#include "worker/backend/cpu/stream.h"

struct allocation {
    uintptr_t start;
    size_t bytes;
};

/* The arguments of any job below. */
struct memory_job {
    struct stream_job job;
    void *to;
    const void *from;
    size_t amount;
    int byte;
    int64_t duration;
    struct pattern pattern;
    char snapshot[];
};

/* Known so that copies can tell device from host memory, as CUDA's do. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static size_t allocation_count;

void cpu_add_device_memory(const void *memory, size_t bytes)
{
    pthread_mutex_lock(&lock);
    *ARRAY_PUSH(allocations, allocation_count) = (struct allocation){(uintptr_t)memory, bytes};
    pthread_mutex_unlock(&lock);
}

void cpu_remove_device_memory(const void *memory)
{
    cpu_synchronize(NULL); /* as cudaFree does */
    pthread_mutex_lock(&lock);
    for (size_t i = allocation_count; i-- > 0;)
        if (allocations[i].start == (uintptr_t)memory)
            allocations[i] = allocations[--allocation_count];
    pthread_mutex_unlock(&lock);
}

/* The kernel would promise more than it has, and later kill some process for it. */
static bool could_fit(size_t bytes)
{
    struct sysinfo system;
    return sysinfo(&system) < 0 || bytes / system.mem_unit < system.totalram;
}

void *cpu_allocate(size_t bytes, bool shareable, struct error *err)
{
    void *memory = could_fit(bytes) ? malloc(MAX_OF(bytes, 1)) : NULL;
    if (!memory) {
        error_coded(err, ERROR_LIMIT, "cannot allocate %zu bytes: out of memory", bytes);
        return NULL;
    }
    cpu_add_device_memory(memory, bytes);
    return memory;
}

void cpu_release(void *memory)
{
    if (!memory)
        return;
    cpu_remove_device_memory(memory);
    free(memory);
}

static bool is_device_memory(const void *memory)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < allocation_count && !found; i++)
        found = (uintptr_t)memory - allocations[i].start < allocations[i].bytes;
    pthread_mutex_unlock(&lock);
    return found;
}

/* The first `snapshot_bytes` at `from` are read now rather than when the job runs. */
static int submit(struct stream *stream, const struct memory_job *arguments, size_t snapshot_bytes)
{
    struct memory_job *own = xcalloc(1, sizeof *own + snapshot_bytes);
    *own = *arguments;
    if (snapshot_bytes > 0)
        own->from = memcpy(own->snapshot, arguments->from, snapshot_bytes);
    cpu_stream_submit(stream, &own->job);
    return 0;
}

static void run_copy(struct stream_job *job)
{
    const struct memory_job *own = (struct memory_job *)job;
    memmove(own->to, own->from, own->amount);
}

int cpu_copy(void *to, const void *from, size_t bytes, struct stream *stream, struct error *err)
{
    if (bytes == 0)
        return 0;
    struct memory_job own = {.job.run = run_copy, .to = to, .from = from, .amount = bytes};
    submit(stream, &own, is_device_memory(from) ? 0 : bytes);
    return is_device_memory(to) ? 0 : cpu_stream_synchronize(stream, err);
}

static void run_set(struct stream_job *job)
{
    const struct memory_job *own = (struct memory_job *)job;
    memset(own->to, own->byte, own->amount);
}

int cpu_set(void *memory, int byte, size_t bytes, struct stream *stream, struct error *err)
{
    struct memory_job own = {.job.run = run_set, .to = memory, .byte = byte, .amount = bytes};
    return bytes > 0 ? submit(stream, &own, 0) : 0;
}

static void run_fill(struct stream_job *job)
{
    const struct memory_job *own = (struct memory_job *)job;
    compute_fill(own->to, own->amount, &own->pattern);
}

int cpu_fill(void *memory, size_t count, const struct pattern *pattern, struct stream *stream,
             struct error *err)
{
    struct memory_job own = {
        .job.run = run_fill, .to = memory, .amount = count, .pattern = *pattern};
    return submit(stream, &own, 0);
}

static void run_verify(struct stream_job *job)
{
    const struct memory_job *own = (struct memory_job *)job;
    compute_verify(own->from, own->amount, &own->pattern, own->to);
}

int cpu_verify(const void *memory, size_t count, const struct pattern *pattern,
               struct mismatches *found, struct stream *stream, struct error *err)
{
    struct memory_job own = {
        .job.run = run_verify, .to = found, .from = memory, .amount = count, .pattern = *pattern};
    return submit(stream, &own, 0);
}

static void run_flip_bit(struct stream_job *job)
{
    const struct memory_job *own = (struct memory_job *)job;
    ((uint8_t *)own->to)[own->amount / 8] ^= (uint8_t)(1U << own->amount % 8);
}

int cpu_flip_bit(void *memory, size_t bit, struct stream *stream, struct error *err)
{
    struct memory_job own = {.job.run = run_flip_bit, .to = memory, .amount = bit};
    return submit(stream, &own, 0);
}

static void run_spin(struct stream_job *job)
{
    clock_sleep(((struct memory_job *)job)->duration);
}

int cpu_spin(int64_t duration, struct stream *stream, struct error *err)
{
    struct memory_job own = {.job.run = run_spin, .duration = duration};
    return duration > 0 ? submit(stream, &own, 0) : 0;
}
