/* Whether Slurm runs a job on this machine, by evidence that any user can read. Slurm is not asked,
 * so every node may look as often as it likes. A job that has no step here, not even the `extern`
 * one of PrologFlags=Contain, leaves no such evidence. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum {
    SLURM_JOB_ID_SIZE = 32
};

/* Zeroed has found none. */
struct slurm_steps {
    char job[SLURM_JOB_ID_SIZE]; /* the id of one such job, or empty */
    pid_t stepd;                 /* where that was seen, and is looked for first */
};

/* Sets `job`, and returns whether there is one. The job `ignored`, if not NULL, does not count. */
bool slurm_steps_find(struct slurm_steps *steps, const char *ignored);
