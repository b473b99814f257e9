/* Running Slurm's commands. Each tries for a minute or more to reach a controller that is down, so
 * each has a deadline. They reap any child of pgctl that ends meanwhile. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/text.h"

#define SLURM_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `output` is a descriptor. An error has the command's own words. */
int slurm_run(const char *const *words, int64_t deadline, int output, struct error *err);
/* The same, and appends what it prints to `answer`, unless that is NULL. */
int slurm_ask(const char *const *words, int64_t deadline, struct buf *answer, struct error *err);
/* What follows the word srun, with or without a path, in a shell command; NULL if it has none. */
const char *slurm_after_srun(const char *command);
