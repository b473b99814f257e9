/* A watched job's figures: its communicators, and each rank's waiting over time. */
#pragma once

#include "daemon/watch/roster.h"

/* Zeroed, it has not begun. */
struct history_clock {
    int64_t period, entry_began, noted_at;
    size_t length; /* of the entries that are complete */
    bool open;     /* one more has a value so far */
};

/* Adds the time since the last call to each rank's history. */
void figures_note(struct history_clock *clock, const struct roster *roster, int64_t now);
/* For a communicator that is about to lose a member: keeps its figures, if they are among the
 * busiest. */
void figures_keep_communicator(struct ended_communicators *ended,
                               struct job_communicator *communicator);

/* For one that gains a member, as when a watcher has come back. */
void figures_reopen_communicator(struct ended_communicators *ended,
                                 struct job_communicator *communicator);

enum figures_detail {
    FIGURES_BRIEF, /* no lists */
    FIGURES_LIVE,
    FIGURES_FINAL, /* over the job's whole life */
};

/* Fills in the lists and the medians. `awaited` and `waiting` are the numbers of ranks. */
void figures_describe(const struct roster *roster, const struct history_clock *clock,
                      const struct ranks *awaited, const struct ranks *waiting,
                      enum figures_detail detail, struct job_figures *figures);
