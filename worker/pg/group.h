/* The inside of groups. Private to the layer. */
#pragma once

#include "worker/pg/communicator.h"

enum {
    BARRIER_KEY_SIZE = GROUP_NAME_SIZE + 64
};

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
    int rank, size;
    int first; /* the first member's rank in the world */
    struct group_options options;
    TAILQ_HEAD(, communicator)
    cache; /* empty for a non-member, else the collectives' entry first */
    struct board_group *barriers_on_board;
    uint64_t host_barriers;
    TAILQ_ENTRY(group) in_pg;
};

/* All that a rank knows of a group's members. */
struct group_place {
    int rank; /* -1 for a non-member */
    int size;
    int first;
};

struct group *group_add(struct pg *pg, struct group_place place,
                        const struct group_options *options);
/* The cache entry that serves `call`, made if need be. For members only. */
struct communicator *group_communicator(struct group *group, const struct collective *call,
                                        struct error *err);

/* Whatever else the members wait on each other for counts as a host barrier. These are a group of
 * their own on the board, so that whoever stays away shows. Returns its deadline. */
int64_t host_barrier_begin(struct group *group);
void host_barrier_end(struct group *group);
/* Meets the other members in the store, and ends the barrier. */
int host_barrier_await(struct group *group, int64_t deadline, struct error *err);
/* A key that belongs to the barrier begun last. Returns `key`. */
const char *host_barrier_key(const struct group *group, const char *use,
                             char key[BARRIER_KEY_SIZE]);
/* Every member's `length` bytes, appended to `all` in no particular order. For groups of a bounded
 * size only: the store carries the square of it. */
int host_barrier_gather(struct group *group, const void *mine, size_t length, struct buf *all,
                        struct error *err);
