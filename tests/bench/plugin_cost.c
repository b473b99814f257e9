/* The time of all of one collective's events, for each version of NCCL's interface and several
 * numbers of channels. It includes that of the stand-in which sends them. In a job, the launch's
 * share falls on the calling thread, and the kernel's on one of NCCL's. */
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

static void measure(int interface, int channels)
{
    static struct nccl_task tasks[CALLS];
    struct nccl_communicator world = {1, 0, 8};
    struct samples launches = {0}, kernels = {0};
    void *handles[NCCL_MAX_CHANNELS];
    uint64_t gpu_time = 0;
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
    double launch = samples_median(&launches), kernel = samples_median(&kernels);
    printf("%9d %8d %9.0f %9.0f %9.0f\n", interface, channels, launch, kernel, launch + kernel);
    samples_free(&launches);
    samples_free(&kernels);
    nccl_finalize(&world);
}

int main(int argc, char **argv)
{
    static const int channels[] = {1, 2, 8, 32};
    if (argc != 2) {
        fprintf(stderr, "Usage: plugin_cost PLUG-IN\n");
        return EXIT_USAGE;
    }
    setenv("NCCL_PROFILER_PLUGIN", argv[1], 1);
    setenv(HANDOVER_VARIABLE, "", 1);
    setenv("PGSTORE_WATCH_EVENTS", "kernels", 1);
    printf("interface channels launch_ns kernel_ns  total_ns\n");
    for (int interface = 3; interface <= 5; interface++) {
        if (!nccl_load(interface)) {
            fprintf(stderr, "plugin_cost: %s is no plug-in of version %d\n", argv[1], interface);
            return EXIT_FAIL;
        }
        for (size_t i = 0; i < COUNT_OF(channels); i++)
            measure(interface, channels[i]);
    }
    return EXIT_PASS;
}
