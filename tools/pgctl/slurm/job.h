/* A Slurm job, as `scontrol --details show job` describes it. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/map.h"
#include "proto/util/text.h"

enum gres_scope {
    GRES_PER_NODE,
    GRES_PER_SOCKET,
    GRES_PER_TASK,
    GRES_PER_JOB,
    GRES_SCOPE_COUNT
};

/* A heterogeneous job has several, and any other job one. */
struct slurm_component {
    char *id; /* that means it alone to scontrol: 7, 7_2 in an array, or 7+1 */
    int offset;
    char *partition;
    struct strings nodes, required, excluded;
    int gpus, fewest_gpus, most_gpus; /* in all, and on one node */
    char *other_gres;                 /* as --gres takes them, if every node has the same; or "" */

    /* What it asked for, in Slurm's words, or "". */
    char *features, *reservation, *gres_per[GRES_SCOPE_COUNT];
    int tasks;
};

struct slurm_job {
    char *id; /* that means all of it, and no other task of its array */
    bool running, batch, may_requeue, heterogeneous;
    int restarts;
    struct slurm_component *components;
    size_t component_count;
    struct map gpus; /* from each node that has any to an int */
};

/* `id` is a number, as in SLURM_JOB_ID. After a failure there is nothing to free. */
int slurm_job_load(const char *id, int64_t deadline, struct slurm_job *job, struct error *err);
int slurm_job_parse(const char *id, const char *text, struct slurm_job *job, struct error *err);
void slurm_job_free(struct slurm_job *job);

/* Adds the nodes to which it confines its jobs: none if it does not, or scontrol does not say. */
void slurm_reservation_load(const char *name, int64_t deadline, struct strings *nodes);
