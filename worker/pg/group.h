/* The inside of groups. Private to the layer. */
#pragma once

#include "worker/pg/communicator.h"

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
    TAILQ_HEAD(, communicator)
    cache; /* empty for a non-member, else the collectives' entry first */
    struct board_group *barriers_on_board;
    uint64_t host_barriers;
    TAILQ_ENTRY(group) in_pg;
};

/* The cache entry that serves `call`, made if need be. For members only. */
struct communicator *group_communicator(struct group *group, const struct collective *call,
                                        struct error *err);

/* Whatever else the members wait on each other for counts as a host barrier. These are a group of
 * their own on the board, so that whoever stays away shows. Returns its deadline. */
int64_t host_barrier_begin(struct group *group);
void host_barrier_end(struct group *group);
/* Every member's `length` bytes, appended to `all` in no particular order. Only members that give
 * the same `topic` see each other's. */
int host_barrier_gather(struct group *group, int64_t topic, const void *mine, size_t length,
                        struct buf *all, struct error *err);
