/* A stand-in job's GPU: a thread that runs one stream in order, and reports its kernels as NCCL's
 * proxy would. A kernel really waits for its peers' kernels, through a file that all ranks map. */
#pragma once

#include <pthread.h>

#include "tests/e2e/standins/job_nccl.h"

enum {
    JOB_MAX_RANKS = 32,
    JOB_MAX_GROUPS = 4 + JOB_MAX_RANKS / 2,
    JOB_STREAM_LENGTH = 16,
};

/* For so many seconds; or if there is a path, until it exists. */
struct job_pause {
    double seconds;
    const char *until;
};

struct job_work {
    struct job_pause computing; /* if the task has no communicator */
    struct nccl_task task;
    int group;          /* its communicator's place in the shared file */
    uint64_t signature; /* a collective ends only if all members' are equal */
};

struct job_gpu {
    int rank;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job_work stream[JOB_STREAM_LENGTH];
    size_t submitted, done;
    bool closing;
};

void job_pause(struct job_pause pause);

/* Creates the file if need be. False and errno otherwise. */
bool job_share(const char *path);
/* Waits for all members, as NCCL's bootstrap does. */
void job_join(int group, int size);
/* The step at which all ranks end, or 0. The first proposal stands; 0 proposes none. */
uint64_t job_last_step(uint64_t proposal);

void job_gpu_start(struct job_gpu *gpu, int rank);
void job_gpu_submit(struct job_gpu *gpu, const struct job_work *work);
void job_gpu_synchronize(struct job_gpu *gpu);
void job_gpu_stop(struct job_gpu *gpu);
