/* GPUs made of numbers, which carry out the real planner's rounds of the GPUs' own tests. A
 * sound one is an H100 behind an NVSwitch, with the speeds that such a card has. */
#pragma once

#include "tests/sim/sim.h"

enum sim_wrongness {
    SIM_RIGHT,
    SIM_WRONG_ONCE,   /* a repeat differs, in its first process */
    SIM_WRONG_ALWAYS, /* in every process */
    SIM_ODD_DIGEST,   /* it agrees with itself, and with any other GPU of this kind */
};

struct sim_gpu {
    const char *model, *library;
    double
        speeds[GPU_TEST_COUNT]; /* 1 is normal. A peer copy and an all-reduce go by the slowest */
    double first_speed;         /* a further factor, until it has had a fresh process */
    int slow_peer;              /* a rank with which it copies at half the speed, or -1 */
    int multiprocessors;
    struct gpu_load load;
    enum sim_wrongness products;
    int hangs; /* in this many tasks */
    bool wrong_memory, wrong_peer_copies, links_hang, crashes, faults, lacks_cublas;
};

struct sim_gpus {
    struct sim *sim; /* its noise is that of each measurement */
    struct sim_gpu *at;
    bool allow_busy;
    bool cancelled;   /* the run ends after its first rows, before any task has */
    int *tasks;       /* by rank, in the last run */
    size_t most_busy; /* ranks in one round of it */
};

/* `spread` is the deviation of the chips' own speeds. */
struct sim_gpus sim_gpus_create(struct sim *sim, double spread);
void sim_gpus_free(struct sim_gpus *gpus);
void sim_gpus_play(struct sim_gpus *gpus, struct planner *planner, const struct round *round);
cJSON *sim_gpus_run(struct sim_gpus *gpus, const struct plan *plan);
