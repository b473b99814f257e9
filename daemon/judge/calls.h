/* Reads the collective calls that the ranks of a stopped task had entered. Ranks here are
 * positions in the task. */
#pragma once

#include "daemon/judge/inquiry.h"

/* Appends "all_reduce 412" for the oldest call that the rank has not finished, if there is one. */
bool calls_describe_pending(struct buf *out, const cJSON *state);
bool calls_any_pending(const cJSON *state);

/* Ranks that have not entered a call that others wait in, and wait for nothing themselves.
 * `awaited` gets that call's description. */
bool calls_find_behind(const struct task_outcome *outcome, size_t size, struct ranks *behind,
                       struct buf *awaited);

/* The earliest call on which the members of a group disagree. */
struct disagreement {
    int64_t number;
    struct ranks odd, usual; /* `usual` is the largest party, though perhaps not alone in that */
    char odd_call[96], usual_call[96];
    bool decided; /* `usual` outnumbers all the others */
};

/* The caller frees the two sets. */
bool calls_find_mismatch(const struct task_outcome *outcome, size_t size,
                         struct disagreement *disagreement);
