/* What the launcher that started this worker says about its place in the job. */
#pragma once

#include "proto/util/json.h"

struct launcher_info {
    const char *name; /* NULL if there is none */
    int rank, size;   /* of workers; `size` is 0 if the launcher does not say */
    int local_rank, local_size;
    int slurm_gpus; /* of its Slurm step on this host, or 0 */
};

/* Takes one launcher's variables, the innermost of nested ones. Fails if they make no sense. */
int launcher_detect(struct launcher_info *launcher, struct error *err);
/* Adds "launcher", if there is one. */
void launcher_describe(const struct launcher_info *launcher, cJSON *parent);
/* Adds the switches that Slurm says are above this host, if it does. */
void launcher_describe_switches(cJSON *parent);
