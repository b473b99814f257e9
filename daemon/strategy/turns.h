/* Tasks that wait for their round, because they would disturb each other's timings. */
#pragma once

#include "daemon/strategy/participants.h"

struct turn {
    struct ranks ranks; /* one, or several of one host */
    bool fresh;         /* in new processes */
};

/* What no two tasks of a round may have in common. */
enum turn_limit {
    TURNS_ALL_AT_ONCE,
    TURNS_BY_GPU,
    TURNS_BY_HOST, /* nor a GPU */
    TURNS_ONE_BY_ONE,
};

struct turns {
    const struct cluster *cluster;
    int *gpus;    /* by rank: the lowest rank on its GPU */
    int *sharers; /* by rank: how many are on it */
    int most_sharers;
    struct turn *waiting, *running; /* the second by task of the round */
    size_t waiting_count, running_count;
};

struct turns turns_create(const struct cluster *cluster);
void turns_free(struct turns *turns);

/* Copies the ranks. */
void turns_add(struct turns *turns, struct turn turn);
/* Replaces `running` by as many as can run at once, less the ranks that no longer take part. */
void turns_choose(struct turns *turns, const struct participants *participants,
                  enum turn_limit limit);
