#include "worker/backend/cuda/cuda.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

#include "proto/util/text.h"
#include "worker/backend/cuda/comm.h"
#include "worker/backend/cuda/debug_log.h"
#include "worker/backend/cuda/device_tests.h"
#include "worker/backend/cuda/kernels.h"
#include "worker/backend/cuda/library.h"
#include "worker/backend/cuda/peers.h"
#include "worker/backend/cuda/runtime.h"
#include "worker/backend/cuda/trace.h"
#include "worker/backend/symbols.h"

static atomic_int open_ordinal = -1;

static int load(const struct backend_config *config, struct error *err)
{
    /* The first overrides what a communicator asks for; for the second, see comm_id.c. */
    setenv("NCCL_COMM_BLOCKING", "1", true);
    unsetenv("NCCL_COMM_ID");
    return debug_log_capture(err) < 0 ? -1 : nccl_load(config->nccl_path, err);
}

static void format_cuda_version(int code, char text[16])
{
    if (code > 0)
        snprintf(text, 16, "%d.%d", code / 1000, code % 1000 / 10);
}

static void describe_library(struct library_info *info)
{
    *info = nccl.file;
    int driver = 0;
    cudaDriverGetVersion(&driver);
    format_cuda_version(driver, info->driver_api_version);
    format_cuda_version(CUDART_VERSION, info->runtime_version);
}

/* The driver's codes are the runtime's. */
static cudaError_t start_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned flags);
    if (!driver || !symbols_bind_one(driver, "cuInit", (void *)&init))
        return cudaSuccess;
    return (cudaError_t)init(0);
}

static int device_count(struct error *err)
{
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaErrorInsufficientDriver)
        return cuda_check(result, "no usable GPU", err) < 0 ? -1 : count;

    /* CUDA gives this result, and blames the driver's age, also when there is none, or one that
     * refuses even to tell its version. */
    if (cuda_check(start_driver(), "no usable GPU", err) < 0)
        return -1;
    struct library_info info;
    describe_library(&info);
    if (!*info.driver_api_version)
        return error_set(err, "no usable GPU: the NVIDIA driver (libcuda.so.1) is not installed");
    return error_set(err,
                     "no usable GPU: the driver supports CUDA %s, and this pgworker was built "
                     "with CUDA %s",
                     info.driver_api_version, info.runtime_version);
}

static void format_uuid(const cudaUUID_t *uuid, char *text)
{
    for (size_t i = 0; i < sizeof uuid->bytes; i++) {
        bool starts_group = i == 4 || i == 6 || i == 8 || i == 10;
        text += snprintf(text, sizeof "-00", "%s%02x", starts_group ? "-" : "",
                         (unsigned char)uuid->bytes[i]);
    }
}

static int describe_device(int ordinal, struct device_info *info, struct error *err)
{
    struct cudaDeviceProp device;
    if (cuda_check(cudaGetDeviceProperties(&device, ordinal), "cudaGetDeviceProperties", err) < 0)
        return error_wrap(err, "GPU %d", ordinal);

    *info = (struct device_info){
        .ordinal = ordinal,
        .total_bytes = device.totalGlobalMem,
        .in_host_memory = device.integrated,
        .multiprocessors = device.multiProcessorCount,
    };
    text_copy(info->name, sizeof info->name, device.name);
    format_uuid(&device.uuid, info->uuid);
    snprintf(info->pci, sizeof info->pci, "%08x:%02x:%02x.0", device.pciDomainID, device.pciBusID,
             device.pciDeviceID);
    if (ordinal != open_ordinal)
        return 0;
    int kilohertz = 0;
    cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, ordinal);
    info->memory_peak = 2 * (kilohertz / 1e6) * device.memoryBusWidth / 8;
    return cuda_check(cudaMemGetInfo(&info->free_bytes, &info->total_bytes), "cudaMemGetInfo", err);
}

static const char *explain_refusal(cudaError_t result)
{
    if (result == cudaErrorDevicesUnavailable)
        return "its compute mode may admit only one process";
    if (result == cudaErrorNoKernelImageForDevice)
        return "pgworker was not built for it (see -Dgpu_architectures)";
    return "cannot open it";
}

static int open_device(int ordinal, struct error *err)
{
    cudaError_t result = cudaSetDevice(ordinal);
    if (result == cudaSuccess && ordinal != open_ordinal)
        result = kernels_preload();
    if (cuda_check(result, explain_refusal(result), err) < 0)
        return error_wrap(err, "GPU %d", ordinal);
    open_ordinal = ordinal;
    return 0;
}

static int synchronize(struct error *err)
{
    return cuda_check(cudaDeviceSynchronize(), "cudaDeviceSynchronize", err);
}

static int fill(void *memory, size_t count, const struct pattern *pattern, struct stream *stream,
                struct error *err)
{
    return cuda_check(launch_fill(memory, count, pattern, as_cuda_stream(stream)), "fill", err);
}

static int verify(const void *memory, size_t count, const struct pattern *pattern,
                  struct mismatches *found, struct stream *stream, struct error *err)
{
    return cuda_check(launch_verify(memory, count, pattern, found, as_cuda_stream(stream)),
                      "verify", err);
}

static int flip_bit(void *memory, size_t bit, struct stream *stream, struct error *err)
{
    return cuda_check(launch_flip_bit(memory, bit, as_cuda_stream(stream)), "flip a bit", err);
}

static int spin(int64_t duration, struct stream *stream, struct error *err)
{
    return cuda_check(launch_spin(duration, as_cuda_stream(stream)), "spin", err);
}

static int64_t cycles_to_time(int64_t cycles)
{
    /* Asked once: the driver takes about a millisecond to answer. */
    static int kilohertz;
    if (!kilohertz)
        cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, open_ordinal);
    return kilohertz ? (int64_t)((double)cycles * 1e6 / kilohertz) : cycles;
}

/* NCCL's proxy thread may need this core. */
static void yield(void)
{
    sched_yield();
}

static void range_push(const char *name)
{
#ifdef HAVE_NVTX
    nvtxRangePushA(name);
#endif
}

static void range_pop(void)
{
#ifdef HAVE_NVTX
    nvtxRangePop();
#endif
}

const struct backend cuda_backend = {
    .name = "cuda",
    .load = load,
    .device_count = device_count,
    .describe_library = describe_library,
    .describe_device = describe_device,
    .open_device = open_device,
    .synchronize = synchronize,

    .allocate = cuda_allocate,
    .release = cuda_release,
    .copy = cuda_copy,
    .set = cuda_set,
    .fill = fill,
    .verify = verify,
    .flip_bit = flip_bit,
    .spin = spin,
    .cycles_to_time = cycles_to_time,

    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .stream_priority = cuda_stream_priority,
    .stream_wait = cuda_stream_wait,
    .stream_query = cuda_stream_query,
    .stream_synchronize = cuda_stream_synchronize,

    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = cuda_event_record,
    .event_query = cuda_event_query,
    .event_elapsed = cuda_event_elapsed,
    .pause = yield,

    .comm_make_id = cuda_comm_make_id,
    .comm_create = cuda_comm_create,
    .comm_enqueue = cuda_comm_enqueue,
    .comm_batch_begin = cuda_comm_batch_begin,
    .comm_batch_end = cuda_comm_batch_end,
    .comm_check = cuda_comm_check,
    .comm_abort = cuda_comm_abort,
    .comm_destroy = cuda_comm_destroy,
    .comm_creations = cuda_comm_creations,
    .describe_transport = debug_log_describe_transport,
    .forget_transport = debug_log_forget_transport,

    .range_push = range_push,
    .range_pop = range_pop,

    .memory_tests = &cuda_memory_tests,
    .matrices = &cuda_matrices,

    .comm_check_type = cuda_comm_check_type,
    .comm_register = cuda_comm_register,
    .comm_deregister = cuda_comm_deregister,
    .graphs = &cuda_graphs,
    .peers = &cuda_peers,
    .tracer = &cuda_tracer,
};
