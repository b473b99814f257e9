/* What a watcher tells the daemon, once a second, of one job's ranks on its host. Each report is
 * complete, and its size does not depend on the rate of calls. docs/reference/protocol.md has the
 * JSON. */
#pragma once

#include "proto/model/rank_state.h"
#include "proto/model/xid.h"
#include "proto/util/clock.h"

#define JOB_REPORT_PERIOD SECONDS(1)
/* A rank is reported with its unfinished calls once it has stood still for so long. It is above the
 * period, so that the latest reports of all such ranks are true of one moment. */
#define JOB_STILL_AFTER MILLISECONDS(1200)

enum {
    MAX_JOB_NAME = 63,
    MAX_REPORTED_RANKS = 256,
    MAX_REPORTED_COMMUNICATORS = 128, /* of each rank */
    MAX_REPORTED_MARKS = 3,
    MAX_TRACED_CALLS = 2048, /* of one communicator in one report */
    MAX_JOB_NOTICES = 16,
    MAX_JOB_XIDS = 32,
    MAX_JOB_COUNTERS = 32,
    MAX_STACK_BYTES = 4096,
    COMMUNICATOR_NAME_SIZE = 24,
    WATCHED_RANK_ID_SIZE = 40,
};

/* The digest of a communicator's collectives up to that one. */
struct call_mark {
    int64_t number;
    uint32_t digest;
};

/* A collective. Its times are on a clock of the rank's own, and are 0 unless it has finished. */
struct timed_call {
    struct call call;
    int64_t start, duration; /* of its kernel */
    int64_t delay;           /* from its launch to that start */
    bool replayed;           /* by a graph, or perhaps so: `delay` then means nothing */
};

/* One rank's use of a communicator. Counts are since it was created. */
struct communicator_use {
    char name[COMMUNICATOR_NAME_SIZE]; /* the same on every member */
    int size, rank;                    /* `size` is 0 where NCCL does not say */
    bool closed;
    bool uncounted;   /* its counts cannot be held against other members' */
    bool local_waits; /* `busy` and traces show waits only for the members on this host */

    int64_t collectives, started; /* launched; and of those, begun by the GPU */
    int64_t transfers;            /* sends and receives */
    int peers;                    /* of those */
    int64_t bytes;
    int64_t busy; /* time for which its kernels have run */

    /* The roundest of those that no earlier report had; at a standstill, also the latest. */
    struct call_mark marks[MAX_REPORTED_MARKS];
    size_t mark_count;
    /* Of the calls since the last report, the quickest of the largest. `time` is 0 if none ended.
     */
    struct quickest_call {
        int op;
        int64_t bytes, time;
    } quickest;

    struct timed_call *trace; /* only when the daemon has asked; in order, perhaps with gaps */
    size_t trace_count;
};

enum rank_life {
    LIFE_RUNNING,
    LIFE_STOPPED, /* by a signal or a debugger */
    LIFE_EXITED,
    LIFE_KILLED, /* or it left without running its exit handlers */
};

/* Ends with NULL. */
extern const char *const rank_life_names[];

/* How much the plug-in sees. */
enum rank_sight {
    SIGHT_KERNELS,
    SIGHT_CALLS,   /* no starts or ends, so every call counts as started and none as pending */
    SIGHT_NOTHING, /* it has gone quiet, or the process runs NCCL without it */
};

/* A process's work on one GPU. A process that has not reached NCCL has one too, if it is known. */
struct watched_rank {
    char id[WATCHED_RANK_ID_SIZE]; /* never given to another by this watcher */
    int pid;
    int launcher_rank; /* -1 if there is none */
    char pci[GPU_ADDRESS_SIZE], uuid[GPU_TEXT_SIZE];
    enum rank_sight sight;

    enum rank_life life;
    int exit_status; /* with LIFE_EXITED */
    int signal;      /* with LIFE_KILLED; 0 if unknown */
    /* Since it was first seen to be ending. Equal for ranks that were seen so at once. */
    int64_t gone_for;
    /* Since anything happened in its communicators, or it was continued after a stop. */
    int64_t still_for;
    bool working; /* meanwhile it reads, writes or compiles, as for a checkpoint */

    /* A communicator that it has begun to create, by NCCL's log. `size` is 0 if there is none. */
    struct joining {
        char name[COMMUNICATOR_NAME_SIZE]; /* the same on those who join it; not its later name */
        int size, rank;
    } joining;

    struct communicator_use *communicators;
    size_t communicator_count;

    /* The rest is only for a rank that stands still or is gone, and may be NULL. */
    struct rank_state *state; /* only its groups are filled in */
    char *process;            /* for people: "is asleep in futex_wait, using 3% of a CPU" */
    char *stack;              /* Python's, innermost first; only when the daemon has asked */
};

/* How far a port's counter of faults has risen since the job began. */
struct job_counter {
    char port[GPU_TEXT_SIZE], counter[GPU_TEXT_SIZE];
    int64_t count;
};

/* Owns all that it points to. */
struct job_report {
    char job[MAX_JOB_NAME + 1];
    /* Of a job that a standing worker picked up, its owner according to the kernel; or else empty.
     */
    char user[GPU_TEXT_SIZE];
    int64_t clock; /* the watcher's, when it read the boards */

    /* Only from a wrapper. */
    char *command;
    int64_t hang_after; /* 0 to have it learnt */
    bool stops;         /* --on-hang stop */
    int wrappers;       /* how many the launcher starts; 0 if unknown */
    bool signalled;     /* it was told to end the command */

    bool ended;      /* its command has, or else all its processes */
    int exit_status; /* the command's, as a shell gives it; -1 if unknown */

    struct watched_rank *ranks;
    size_t rank_count;
    struct strings notices; /* sentences on what cannot be watched here, and why */
    struct xid *xids;       /* the host's since the job began */
    size_t xid_count;
    struct job_counter *counters;
    size_t counter_count;
};

/* Adds its fields to a message. */
void job_report_to_json(const struct job_report *report, cJSON *message);
/* Takes any JSON at all. Lists are cut to their limits, and numbers are clamped so that sums and
 * differences of them are safe. */
struct job_report job_report_from_json(const cJSON *json);
/* Both leave it zeroed. */
void job_report_free(struct job_report *report);
void watched_rank_free(struct watched_rank *rank);

static inline bool watched_rank_is_gone(const struct watched_rank *rank)
{
    return rank->life == LIFE_EXITED || rank->life == LIFE_KILLED;
}

/* It is gone, and not by exiting with 0. */
static inline bool watched_rank_has_died(const struct watched_rank *rank)
{
    return rank->life == LIFE_KILLED || (rank->life == LIFE_EXITED && rank->exit_status);
}

/* Refuses one that is empty, long, not printable, or would be taken for a folder or a flag. */
int job_check_name(const char *name, struct error *err);
