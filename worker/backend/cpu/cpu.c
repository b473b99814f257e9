#include "worker/backend/cpu/cpu.h"

#include <stdlib.h>
#include <sys/sysinfo.h>

#include "proto/util/descriptors.h"
#include "proto/util/file.h"
#include "worker/backend/cpu/comm.h"
#include "worker/backend/cpu/device_tests.h"
#include "worker/backend/cpu/memory.h"
#include "worker/backend/cpu/stream.h"

static int load(const struct backend_config *config, struct error *err)
{
    cpu_comm_configure(config->local_address);
    /* An all-to-all needs two sockets for each peer. */
    descriptors_raise_limit();
    return 0;
}

static int device_count(struct error *err)
{
    return 1;
}

static void describe_library(struct library_info *info)
{
    *info = (struct library_info){.version = PGSTORE_VERSION};
}

/* sysinfo counts the page cache as taken, although it gives way. */
static size_t available_memory(const struct sysinfo *system)
{
    struct buf text = {0};
    struct error ignored;
    file_read("/proc/meminfo", 1 << 16, &text, &ignored);
    const char *line = strstr(buf_text(&text), "MemAvailable:");
    size_t bytes = line ? strtoull(strchr(line, ':') + 1, NULL, 10) * 1024
                        : system->freeram * system->mem_unit;
    buf_free(&text);
    return bytes;
}

static int describe_device(int ordinal, struct device_info *info, struct error *err)
{
    struct sysinfo system;
    if (sysinfo(&system) < 0)
        return error_errno(err, "cannot read the size of memory");
    *info = (struct device_info){
        .ordinal = ordinal,
        .name = "cpu",
        .free_bytes = available_memory(&system),
        .total_bytes = system.totalram * system.mem_unit,
        .in_host_memory = true,
    };
    return 0;
}

static int open_device(int ordinal, struct error *err)
{
    return 0;
}

/* As on a GPU that runs at 2 GHz. */
static int64_t cycles_to_time(int64_t cycles)
{
    return cycles / 2;
}

/* No profiler listens here. */
static void range_push(const char *name)
{
}

static void range_pop(void)
{
}

const struct backend cpu_backend = {
    .name = "cpu",
    .load = load,
    .device_count = device_count,
    .describe_library = describe_library,
    .describe_device = describe_device,
    .open_device = open_device,
    .synchronize = cpu_synchronize,

    .allocate = cpu_allocate,
    .release = cpu_release,
    .copy = cpu_copy,
    .set = cpu_set,
    .fill = cpu_fill,
    .verify = cpu_verify,
    .flip_bit = cpu_flip_bit,
    .spin = cpu_spin,
    .cycles_to_time = cycles_to_time,

    .stream_create = cpu_stream_create,
    .stream_destroy = cpu_stream_destroy,
    .stream_priority = cpu_stream_priority,
    .stream_wait = cpu_stream_wait,
    .stream_query = cpu_stream_query,
    .stream_synchronize = cpu_stream_synchronize,

    .event_create = cpu_event_create,
    .event_destroy = cpu_event_destroy,
    .event_record = cpu_event_record,
    .event_query = cpu_event_query,
    .event_elapsed = cpu_event_elapsed,
    .pause = cpu_pause,

    .comm_make_id = cpu_comm_make_id,
    .comm_create = cpu_comm_create,
    .comm_enqueue = cpu_comm_enqueue,
    .comm_batch_begin = cpu_comm_batch_begin,
    .comm_batch_end = cpu_comm_batch_end,
    .comm_check = cpu_comm_check,
    .comm_abort = cpu_comm_abort,
    .comm_destroy = cpu_comm_destroy,
    .comm_creations = cpu_comm_creations,
    .describe_transport = cpu_describe_transport,
    .forget_transport = cpu_forget_transport,

    .range_push = range_push,
    .range_pop = range_pop,

    .memory_tests = &cpu_memory_tests,
    .matrices = &cpu_matrices,
};
