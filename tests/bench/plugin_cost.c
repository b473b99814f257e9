/* The time of all of one collective's events, for each version of NCCL's interface and several
 * numbers of channels. In a job, the launch's share falls on the calling thread, and the kernel's
 * on one of NCCL's. The total includes the stand-in that sends the events, so it is also given less
 * that of a plug-in which does nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/board/handover.h"
#include "proto/util/clock.h"
#include "proto/util/stats.h"
#include "tests/e2e/standins/job_nccl.h"

enum {
    CALLS = 1000,
    SAMPLES = 201,
};

struct cost {
    double launch, kernel;
};

static int do_nothing(void)
{
    return 0;
}

static int start_nothing(void *context, void **handle, void *descriptor)
{
    *handle = handle;
    return 0;
}

/* It leaves the mask as the real plug-in set it. */
const struct {
    const char *name;
    int (*init)(void);
    int (*start)(void *, void **, void *);
    int (*rest[3])(void);
} ncclProfiler_v3 = {"empty", do_nothing, start_nothing, {do_nothing, do_nothing, do_nothing}};
extern __typeof__(ncclProfiler_v3) ncclProfiler_v4 __attribute__((alias("ncclProfiler_v3")));
extern __typeof__(ncclProfiler_v3) ncclProfiler_v5 __attribute__((alias("ncclProfiler_v3")));

static struct cost measure(const char *plugin, int interface, int channels)
{
    static struct nccl_task tasks[CALLS];
    struct nccl_communicator world = {1, 0, 8};
    struct samples launches = {0}, kernels = {0};
    void *handles[NCCL_MAX_CHANNELS];
    uint64_t gpu_time = 0;
    setenv("NCCL_PROFILER_PLUGIN", plugin, 1);
    if (!nccl_load(interface)) {
        fprintf(stderr, "plugin_cost: %s is no plug-in of version %d\n", plugin, interface);
        exit(EXIT_FAIL);
    }
    nccl_init(&world);
    for (int i = 0; i < CALLS; i++)
        tasks[i] = (struct nccl_task){&world, NCCL_ALL_REDUCE, 1 << 20, "ncclFloat32", 0, channels};
    for (int sample = 0; sample < SAMPLES; sample++) {
        int64_t start = clock_now();
        for (int i = 0; i < CALLS; i++)
            nccl_call(&tasks[i]);
        int64_t launched = clock_now();
        for (int i = 0; i < CALLS; i++) {
            nccl_start_kernel(&tasks[i], ++gpu_time, handles);
            nccl_finish_kernel(&tasks[i], ++gpu_time, handles);
        }
        samples_add(&launches, (double)(launched - start) / CALLS);
        samples_add(&kernels, (double)(clock_now() - launched) / CALLS);
    }
    struct cost cost = {samples_median(&launches), samples_median(&kernels)};
    samples_free(&launches);
    samples_free(&kernels);
    nccl_finalize(&world);
    return cost;
}

int main(int argc, char **argv)
{
    static const int channels[] = {1, 2, 8, 32};
    if (argc != 2) {
        fprintf(stderr, "Usage: plugin_cost PLUG-IN\n");
        return EXIT_USAGE;
    }
    setenv(HANDOVER_VARIABLE, "", 1);
    setenv("PGSTORE_WATCH_EVENTS", "kernels", 1);
    printf("interface channels launch_ns kernel_ns  total_ns   less_empty_ns\n");
    for (int interface = 3; interface <= 5; interface++)
        for (size_t i = 0; i < COUNT_OF(channels); i++) {
            struct cost ours = measure(argv[1], interface, channels[i]);
            struct cost empty = measure("STATIC_PLUGIN", interface, channels[i]);
            double total = ours.launch + ours.kernel;
            printf("%9d %8d %9.0f %9.0f %9.0f %15.0f\n", interface, channels[i], ours.launch,
                   ours.kernel, total, total - empty.launch - empty.kernel);
        }
    return EXIT_PASS;
}
