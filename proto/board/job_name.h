/* A job's name, by what its launcher put in the environment. The plug-in and the wrapper must agree
 * on it, and so must all hosts of one job. */
#pragma once

#include "proto/board/board.h"

#define JOB_NAME_VARIABLE "PGSTORE_JOB"

/* The first that there is of: that variable; Slurm's job, as ID or ID.STEP; torchrun's run id; the
 * address and port of the rendezvous; MPI's namespace. Empty if there is none. One that is too long
 * ends in a hash of the whole. */
void board_job_name(char name[BOARD_NAME_SIZE]);
