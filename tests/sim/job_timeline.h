/* When each call of a simulated training job is launched, starts and ends. It knows nothing of
 * who watches. */
#pragma once

#include "tests/sim/job_program.h"

/* JOB_NEVER for what has not been worked out, or does not happen. */
struct job_record {
    job_time launched, start, end;
};

struct job_stream {
    int group;             /* -1 if the rank has no such communicator */
    int ready, next, open; /* calls that compute has passed; that have started; that run */
    job_time free_at;
};

struct job_rank {
    /* Faults. Set them before the timeline gets there. */
    job_time killed_at, stopped_at, continued_at;
    int signal;
    job_time aborted_at; /* its communicators, which must be hanging by then */
    bool late;           /* as the timeline's `lateness` says */

    int stage;
    double gpu_time; /* near 1 */
    int step, host_op, gpu_op;
    bool gpu_blocked, listed;
    job_time host_at, gpu_at;
    const struct job_program *program;
    struct job_record *records; /* of this step */
    job_time *ready_at;         /* by op */
    struct job_stream streams[SLOT_COUNT];
};

/* A communicator. Its members are evenly spaced. */
struct job_group {
    int first, stride, size;
    enum job_slot slot; /* SLOT_NEXT for a pair, of which the second member has SLOT_PREVIOUS */
    int arrived;
    job_time last_arrival;
};

/* Something that befalls one op of one rank. */
enum job_mishap {
    MISHAP_NONE,
    MISHAP_SLEEP,     /* before it, the host sleeps for `duration` */
    MISHAP_GPU_STUCK, /* the compute stream never gets to it */
    MISHAP_STALL,     /* the call never ends, for any member */
};

struct job_timeline {
    struct job_shape shape;
    uint64_t seed;
    int size;
    struct job_rank *ranks;
    struct job_group *groups;
    size_t group_count;

    /* Healthy noise. */
    double pause_rate;   /* a rank's chance of collecting garbage in a step */
    double wandering;    /* in each step another rank's host is late, by this share of a step */
    int checkpoint_step; /* before it the first replica writes, or -1 */
    job_time checkpoint_time;

    struct {
        enum job_mishap kind;
        int rank, step, op;
        job_time duration;
        struct job_program *program; /* owned; if not NULL, the rank's in that step */
    } mishap;
    /* From a step on. All but `loading` are further shares of the healthy time. */
    struct job_lateness {
        int step;
        double gpu, launching, loading; /* of the ranks that are late */
        int group;
        double transfers; /* of that group */
    } lateness;

    struct job_program *programs; /* by stage */
    int most_ops;
    struct job_record **steps; /* each by rank and op */
    size_t step_count;
    job_time horizon; /* all before it is worked out */
    int *work;
    size_t work_count;
};

/* A healthy job. */
struct job_timeline *job_timeline_create(const struct job_shape *shape, uint64_t seed);
void job_timeline_destroy(struct job_timeline *timeline);
/* Works out all that happens up to then, and some more. */
void job_timeline_advance(struct job_timeline *timeline, job_time until);
/* When rank 0 begins that step, which it works out; JOB_NEVER if it does not. */
job_time job_timeline_step_start(struct job_timeline *timeline, int step);

/* From 0 up to 1. It depends on nothing else, so a twin of a job has the same noise. */
double job_random(uint64_t seed, uint64_t key);

static inline int job_group_member(const struct job_group *group, int index)
{
    return group->first + index * group->stride;
}

static inline const struct job_program *job_timeline_program(const struct job_timeline *timeline,
                                                             int rank, int step)
{
    if (timeline->mishap.program && timeline->mishap.rank == rank && timeline->mishap.step == step)
        return timeline->mishap.program;
    return &timeline->programs[timeline->ranks[rank].stage];
}

/* By op. The step must be below `step_count`. */
static inline struct job_record *job_timeline_records(const struct job_timeline *timeline, int rank,
                                                      int step)
{
    return timeline->steps[step] + (size_t)rank * (size_t)timeline->most_ops;
}

/* Whether the rank is one that writes checkpoints. */
static inline bool job_timeline_writes(const struct job_timeline *timeline, int rank)
{
    return rank / timeline->shape.tensor % timeline->shape.data == 0;
}
