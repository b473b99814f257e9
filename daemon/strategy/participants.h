/* Which of a run's ranks still take part in it, and which have been tested. */
#pragma once

#include "proto/model/result.h"

/* Two hosts that must not meet in a task again. While both take part, `b` sits out. */
struct avoided_link {
    int a, b;
};

struct participants {
    const struct cluster *cluster;
    char *status; /* a letter for each rank, so that a checkpoint holds them as one string */
    struct ranks out_for_step; /* whatever their status, until the step is over */
    struct avoided_link *avoided_links;
    size_t avoided_link_count;
};

void participants_init(struct participants *participants, const struct cluster *cluster);
void participants_free(struct participants *participants);

bool participants_has(const struct participants *participants, int rank);
bool participants_has_all(const struct participants *participants, const struct ranks *ranks);
/* Adds those that have not been set aside. */
void participants_list(const struct participants *participants, struct ranks *ranks);
void participants_mark_tested(struct participants *participants, const struct ranks *ranks);

/* Goes on without ranks that failed. */
void participants_set_aside(struct participants *participants, const struct ranks *ranks);
/* The same for ranks that did not fail, and so stay untested. */
void participants_leave_out(struct participants *participants, const struct ranks *ranks);
/* Goes on without as much as it takes to get around what the finding accuses: its ranks, their
 * whole hosts if there are others, one end of a path, or those that wait behind a fault of the
 * fabric. Of its ranks, only those `among` count; NULL means all. Ranks that did not fail stay
 * untested. */
void participants_work_around(struct participants *participants, const struct finding *finding,
                              const struct ranks *among);

void participants_end_step(struct participants *participants);

/* Brings back the hosts that sit out, for tasks that can keep them from their other ends. */
void participants_allow_avoided_links(struct participants *participants);
void participants_avoid_links(struct participants *participants);

/* Sets `tested`, `untested` and `tested_ranks`. */
void participants_describe(const struct participants *participants, struct result *result);
/* Add to, and read from, an object of a checkpoint. */
void participants_save(const struct participants *participants, cJSON *saved);
void participants_restore(struct participants *participants, const cJSON *saved);
