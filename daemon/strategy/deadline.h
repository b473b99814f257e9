/* How long a task may go without progress before it is stopped and looked into. */
#pragma once

#include "daemon/analysis/calls.h"
#include "proto/plan/plan.h"

/* What a task is for, from the least patient to the most. */
enum patience {
    PATIENCE_RETEST,   /* it is one of several that locate a hang */
    PATIENCE_FIRST,    /* nothing has gone wrong with its ranks yet */
    PATIENCE_DECIDING, /* somebody is accused if it hangs */
    PATIENCE_FULL,     /* the run gives up if it hangs */
};

/* What a run has seen of how long things take. */
struct pace_seen {
    int64_t pause;     /* the longest between two signs of progress, in work that finished */
    int64_t setup;     /* the longest start of a process or communicator */
    size_t setup_size; /* the most ranks that have connected at once */
    bool *started;     /* by rank: it has connected, or has had its time to */
    struct ranks
        unreached; /* the ends of calls between hosts that failed before any communicator */
};

struct deadline {
    int64_t least;       /* whatever the ranks are doing */
    int64_t most;        /* the user's timeout, or 0 */
    int64_t setup;       /* for a communicator */
    int64_t first_setup; /* for a process and its first communicator */
    bool early;          /* running into it proves nothing yet */
    bool hurries_start;  /* the user's timeout allows a first communicator less than it may need */
};

/* `retesting` says that something has already failed in the step. */
struct deadline deadline_choose(const struct step *step, const struct ranks *ranks,
                                enum patience patience, bool retesting,
                                const struct pace_seen *seen);
/* The limit for ranks that are doing this. */
int64_t deadline_limit(const struct deadline *deadline, const struct rank_outcome *ranks,
                       size_t size);

/* Takes in a task that is over. `pause` is its longest if it finished, and `waited` how long it
 * went without progress if it did not. */
void pace_seen_learn(struct pace_seen *seen, const struct ranks *ranks,
                     const struct rank_outcome *outcomes, int64_t pause, int64_t waited);
