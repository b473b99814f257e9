#include "worker/host/other_job.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "proto/util/units.h"
#include "worker/host/attribute.h"
#include "worker/host/proc.h"

#define UNKNOWN_BYTES ULLONG_MAX

enum {
    MAX_PROCESSES = 256,
    CONTEXT_BYTES = 64 << 20,     /* no context that can run a kernel is smaller */
    MPS_SERVER_BYTES = 512 << 20, /* well above what an idle server holds */
    JOB_BYTES = 1 << 30,          /* above a bare context, which can take several hundred MiB */
    WORKING_PERCENT = 5,
    SAMPLES = 6, /* they span more than a second, by which utilisation may lag */
};

/* The compute processes that are neither ours nor MPS's. */
struct other_processes {
    unsigned count;
    struct nvml_process largest; /* an unknown size counts as the largest */
    unsigned long long bytes;    /* of those whose size is known */
    bool too_many;
};

static bool uses_mps(void)
{
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char *control = xasprintf("%s/control", folder ? folder : "/tmp/nvidia-mps");
    bool found = access(control, F_OK) == 0;
    free(control);
    return found;
}

static bool is_ours_or_mps(unsigned pid)
{
    struct proc_stat stat;
    return proc_read_stat((pid_t)pid, &stat) &&
           (starts_with(stat.name, "nvidia-cuda-mps") ||
            (starts_with(stat.name, "pgworker") && stat.parent == getppid()));
}

static void add_processes(int (*list)(struct nvml_device *, unsigned *, struct nvml_process *),
                          struct nvml_device *device, struct other_processes *others)
{
    struct nvml_process processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES;
    int result = list(device, &count, processes);
    others->too_many |= result == NVML_INSUFFICIENT_SIZE;
    for (unsigned i = 0; result == NVML_OK && i < count; i++) {
        if (is_ours_or_mps(processes[i].pid))
            continue;
        if (others->count++ == 0 || processes[i].memory > others->largest.memory)
            others->largest = processes[i];
        others->bytes += processes[i].memory == UNKNOWN_BYTES ? 0 : processes[i].memory;
    }
}

/* `used` is the whole GPU's memory in use. What cannot be shown to be small and idle is a job. */
static bool are_a_job(const struct other_processes *others, unsigned long long used, bool idle,
                      bool exclusive)
{
    bool sized = others->largest.memory != UNKNOWN_BYTES;
    unsigned long long held = sized ? others->bytes : used;
    if (others->count == 0)
        return false;
    if (!idle && (sized ? others->largest.memory : used) >= CONTEXT_BYTES)
        return true;
    /* In a container NVML's numbers are the host's, and /proc knows nothing of them. There, an MPS
     * server and its idle clients, our own ranks among them, can be told only by their size. */
    if (uses_mps())
        return sized && others->largest.memory >= MPS_SERVER_BYTES;
    return exclusive || held >= JOB_BYTES;
}

static void name_processes(const struct other_processes *others, struct buf *job)
{
    char name[ATTRIBUTE_SIZE], size[UNITS_TEXT_SIZE];
    buf_printf(job, "process %u", others->largest.pid);
    if (*attribute_read(name, "/proc/%u/comm", others->largest.pid))
        buf_printf(job, " (%s)", name);
    if (others->count > 1)
        buf_printf(job, " and %u more", others->count - 1);
    if (others->largest.memory != UNKNOWN_BYTES)
        buf_printf(job, ", holding %s", units_format_bytes((int64_t)others->bytes, size));
}

static void look_for_job(const struct nvml *nvml, struct nvml_device *device, struct buf *job)
{
    struct other_processes others = {0};
    struct nvml_memory memory = {.version = NVML_MEMORY_VERSION};
    struct nvml_utilization utilization;
    char size[UNITS_TEXT_SIZE];
    unsigned mode;
    add_processes(nvml->processes, device, &others);
    add_processes(nvml->mps_processes, device, &others);
    bool measured = nvml->memory(device, &memory) == NVML_OK;
    bool sampled = nvml->utilization(device, &utilization) == NVML_OK;
    bool working = sampled && utilization.gpu >= WORKING_PERCENT;
    bool exclusive = nvml->compute_mode(device, &mode) == NVML_OK && mode == NVML_EXCLUSIVE_PROCESS;

    if (others.too_many)
        buf_printf(job, "more than %d processes", MAX_PROCESSES);
    else if (are_a_job(&others, measured ? memory.used : UNKNOWN_BYTES, sampled && !working,
                       exclusive))
        name_processes(&others, job);
    /* A container may see no process, and yet the memory and the work. A display or the driver may
     * hold some memory, but not half. */
    else if (measured && memory.used >= JOB_BYTES && (working || memory.used >= memory.total / 2))
        buf_printf(job, "an unseen process, holding %s",
                   units_format_bytes((int64_t)memory.used, size));
    if (job->length && working)
        buf_printf(job, " at %u%% utilisation", utilization.gpu);
}

/* The job must still be there a moment later: the last one may be on its way out. */
void other_job_describe(const struct nvml *nvml, struct nvml_device *device, cJSON *row)
{
    struct buf job = {0};
    look_for_job(nvml, device, &job);
    for (int sample = 1; sample < SAMPLES && job.length; sample++) {
        clock_sleep(MILLISECONDS(250));
        buf_free(&job);
        look_for_job(nvml, device, &job);
    }
    if (job.length)
        json_add_text(row, "other_job", job.data);
    buf_free(&job);
}
