/* Compares the collective calls that the ranks of a stopped group of processes had entered. Ranks
 * here are positions in the array of their states. */
#pragma once

#include "daemon/analysis/majority.h"
#include "proto/model/rank_state.h"

enum rank_fate {
    FATE_UNFINISHED, /* alive, and stopped because the task could not go on */
    FATE_FINISHED,
    FATE_SKIPPED,
    FATE_ERROR,  /* it reported a failure, perhaps a peer's */
    FATE_DIED,   /* the rank process ended by itself or by a signal */
    FATE_LOST,   /* its agent's connection closed */
    FATE_FROZEN, /* alive, but its heartbeat stands still */
    FATE_SILENT, /* its agent stopped answering */
};

/* What became of one rank. All is borrowed. */
struct rank_outcome {
    enum rank_fate fate;
    const char *reason; /* may be NULL */
    enum error_code code;
    struct rank_state state; /* the last that its agent sent */
    int64_t at;              /* when the daemon learnt of the fate */
};

/* Ranks that have not entered a call that others wait in, and wait for nothing themselves.
 * `awaited` gets that call's description. */
bool calls_find_behind(const struct rank_outcome *ranks, size_t size, struct ranks *behind,
                       struct buf *awaited);

/* The ranks whose oldest unfinished call has been made by every member of its group. Nothing that
 * other ranks still do can be holding them up. */
void calls_find_all_entered(const struct rank_outcome *ranks, size_t size, struct ranks *waiting);

/* The earliest call on which the members of a group disagree. */
struct disagreement {
    int64_t number;
    struct vote calls; /* each answer is a call, such as "all_reduce of 256 float" */
};

/* The caller frees the vote. */
bool calls_find_mismatch(const struct rank_outcome *ranks, size_t size,
                         struct disagreement *disagreement);
