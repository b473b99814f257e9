/* The jobs of a standing worker: where it listens for them, whose they are, and when they end. */
#pragma once

#include "worker/watch/listener.h"
#include "worker/watch/local_job.h"

enum {
    MAX_SITE_BOARDS = 512,
    MAX_USER_BOARDS = 128,
};

/* Returns a listening socket and its name, which the caller frees; or -1. */
int site_listen(char **name, struct error *err);
/* Takes the boards of running processes that would have reported to that socket, as far as this
 * user may look into them. */
void site_adopt_boards(struct local_jobs *jobs, const char *name, const char *host, int64_t now);
/* Takes the mapping over. `faults` are the host's so far. */
void site_take_board(struct local_jobs *jobs, const struct handed_board *handed, const char *host,
                     const struct fault_counts *faults, int64_t now);
/* Marks those that have ended, and drops those that there is no more to say of. */
void site_end_jobs(struct local_jobs *jobs, int64_t now);

/* Slurm's job in the text of /proc/PID/cgroup, as ID or ID.STEP. False if there is none. */
bool site_slurm_job(const char *cgroups, char name[MAX_JOB_NAME + 1]);
