/* The inside of groups. Private to the layer. */
#pragma once

#include "worker/pg/channel.h"

struct pg {
    struct pg_config config;
    struct watchdog *watchdog;
    TAILQ_HEAD(, group) groups; /* in order of creation, the world first */
    unsigned groups_made;
    void *barrier_cell; /* the one element that barriers reduce */
};

struct group {
    struct pg *pg;
    char name[GROUP_NAME_SIZE]; /* "number of its creation/first member" */
    struct ranks members;
    int rank;
    struct group_options options;
    TAILQ_HEAD(, channel) cache; /* empty for a non-member, else the collectives' entry first */
    struct board_group *meeting_ledger;
    uint64_t meetings;
    TAILQ_ENTRY(group) in_pg;
};

/* The cache entry that serves `call`, made if need be. For members only. */
struct channel *group_channel(struct group *group, const struct collective *call,
                              struct error *err);

/* A meeting is anything else for which the members wait on each other. It has a ledger of its own
 * on the board, so that whoever stays away shows. Returns its deadline. */
int64_t meeting_begin(struct group *group);
void meeting_end(struct group *group);
/* Every member's `length` bytes, appended to `all` in no particular order. Only members that give
 * the same `topic` see each other's. */
int meeting_pool(struct group *group, int64_t topic, const void *mine, size_t length,
                 struct buf *all, struct error *err);
