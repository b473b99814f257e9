/* Who waits for whom, across all communicators, and where those chains end. Ranks here are
 * positions in the array that describes them. */
#pragma once

#include "proto/model/job_report.h"
#include "proto/plan/ranks.h"

enum standing {
    STANDING_STILL, /* alive, and its state is true of one moment with the others' */
    STANDING_MOVING,
    STANDING_STOPPED,
    STANDING_GONE,
    STANDING_SILENT, /* its state is old */
    STANDING_UNSEEN,
};

/* All is borrowed. */
struct waiting_rank {
    enum standing standing;
    const struct rank_state *state; /* but for a still rank, only the counts of its groups matter */
    int64_t still_for;
    bool counts_only;  /* it lists no unfinished calls, and all count as started */
    bool ends_early;   /* its calls' ends are NCCL's word, which may come before the kernel's */
    bool waits_unseen; /* it is known to wait for its peers in some other way */
    int number;        /* in its job */
    struct joining joining;
};

/* From the most telling to the least. */
enum wait_end_kind {
    END_GONE,
    END_SILENT,
    END_STOPPED,
    END_MISMATCH, /* the members of a group are in different calls of one number */
    END_STUCK,    /* it has made the call, and its GPU has not started it */
    END_BEHIND,   /* it has not made the call */
    END_ABSENT,   /* from the creation of a communicator, and no process of its is known */
    END_DEADLOCK,
    END_STALLED, /* all have started the call */
    END_UNSEEN,  /* the chain leaves what can be seen */
    END_MOVING,  /* it is busy with other calls */
};

/* One wait. The pointers are into the ranks' states. */
struct awaited_call {
    int waiter;
    const struct group_state *group; /* the waiter's; NULL if it is creating a communicator */
    struct call call;                /* its operation may be UNKNOWN_INDEX */
    bool connecting;                 /* the waiter's thread is inside the call */
};

struct wait_end {
    enum wait_end_kind kind;
    struct ranks ranks;     /* at the end of the chain; for END_ABSENT, by their numbers */
    struct awaited_call in; /* the longest wait that leads straight there */
    int64_t waited;         /* for which both sides of that have stood still */
    bool has_receive; /* END_STUCK or END_BEHIND: it has a receive open, and may wait for that */
    struct awaited_call cycle[4]; /* END_DEADLOCK: where the accused and some others wait */
    size_t cycle_length;
};

struct waits {
    struct wait_end *ends; /* by kind, and then by rank */
    size_t end_count;
    struct ranks waiting; /* all who wait, and are at no end but a stall's */
};

struct waits waits_follow(const struct waiting_rank *ranks, size_t size);
void waits_free(struct waits *waits);
