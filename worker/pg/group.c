/* Groups: their members, their caches, and their shutdown. */
#include "worker/pg/group.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "worker/pg/watchdog.h"

static struct communicator *add_communicator(struct group *group, int peer)
{
    struct communicator *communicator = communicator_create(
        &group->pg->config, &group->options, group->name, group->rank, group_size(group), peer);
    TAILQ_INSERT_TAIL(&group->cache, communicator, in_group);
    watchdog_add(group->pg->watchdog, communicator);
    return communicator;
}

struct group *group_add(struct pg *pg, struct group_place place,
                        const struct group_options *options)
{
    struct group *group = xcalloc(1, sizeof *group);
    group->pg = pg;
    snprintf(group->name, sizeof group->name, "%u/%d", pg->groups_made++, place.first);
    group->rank = place.rank;
    group->size = place.size;
    group->first = place.first;
    if (options)
        group->options = *options;
    if (group->options.timeout <= 0)
        group->options.timeout = pg->config.timeout;
    TAILQ_INIT(&group->cache);
    TAILQ_INSERT_TAIL(&pg->groups, group, in_pg);

    if (group->rank >= 0) {
        char name[GROUP_NAME_SIZE + 8];
        snprintf(name, sizeof name, "%s/store", group->name);
        add_communicator(group, NO_PEER);
        group->barriers_on_board = board_open_group(pg->config.board, name, group_size(group));
    }
    return group;
}

struct pg *pg_create(const struct pg_config *config, struct error *err)
{
    struct pg *pg = xcalloc(1, sizeof *pg);

    pg->config = *config;
    pg->watchdog = watchdog_start(&pg->config, err);
    if (!pg->watchdog) {
        free(pg);
        return NULL;
    }
    TAILQ_INIT(&pg->groups);
    group_of_everyone(pg, NULL);
    return pg;
}

struct group *pg_world(struct pg *pg)
{
    return TAILQ_FIRST(&pg->groups);
}

static int check_members(const struct ranks *members, int world_size, struct error *err)
{
    for (size_t i = 0; i < members->count; i++) {
        int rank = members->at[i];
        if (rank < 0 || rank >= world_size)
            return error_set(err, "rank %d is not in a world of %d", rank, world_size);
        if (i > 0 && rank <= members->at[i - 1])
            return error_set(err, "rank %d is repeated or out of order", rank);
    }
    return 0;
}

struct group *group_create(struct pg *pg, const struct ranks *members,
                           const struct group_options *options, struct error *err)
{
    if (members->count == 0) {
        error_set(err, "a group needs at least one member");
        return NULL;
    }
    if (check_members(members, pg->config.size, err) < 0)
        return NULL;
    int rank = ranks_find(members, pg->config.rank);
    return group_add(pg, (struct group_place){rank, (int)members->count, members->at[0]}, options);
}

struct group *group_of_everyone(struct pg *pg, const struct group_options *options)
{
    return group_add(pg, (struct group_place){pg->config.rank, pg->config.size, 0}, options);
}

int group_rank(const struct group *group)
{
    return group->rank;
}

int group_size(const struct group *group)
{
    return group->size;
}

int group_first_member(const struct group *group)
{
    return group->first;
}

void group_set_timeout(struct group *group, int64_t timeout)
{
    group->options.timeout = timeout;
}

static struct communicator *find_communicator(struct group *group, const struct collective *call)
{
    int peer = collective_is_transfer(call->op) ? call->root : NO_PEER;
    struct communicator *communicator;

    TAILQ_FOREACH(communicator, &group->cache, in_group)
        if (communicator->peer == peer)
            return communicator;
    return NULL;
}

struct communicator *group_communicator(struct group *group, const struct collective *call,
                                        struct error *err)
{
    if (collective_is_transfer(call->op) &&
        (call->root < 0 || call->root >= group_size(group) || call->root == group->rank)) {
        error_set(err, "rank %d of group %s has no peer %d", group->rank, group->name, call->root);
        return NULL;
    }
    struct communicator *communicator = find_communicator(group, call);
    return communicator ? communicator : add_communicator(group, call->root);
}

bool group_lookup(struct group *group, const struct collective *call, struct cache_entry *entry)
{
    struct communicator *communicator = find_communicator(group, call);
    struct error ignored;

    if (!communicator || !communicator->comm)
        return false;
    *entry = (struct cache_entry){
        .key = communicator->key,
        .comm = communicator->comm,
        .stream = communicator->stream,
        .failed = communicator_check(communicator, &ignored) < 0,
    };
    return true;
}

static int check_group(struct group *group, struct error *err)
{
    struct communicator *communicator;

    TAILQ_FOREACH(communicator, &group->cache, in_group)
        if (communicator_check(communicator, err) < 0)
            return -1;
    return 0;
}

/* Nobody lets go of a communicator before all are done with it: a peer would take the closed
 * connection for a fault, and a rank that skipped the last call would have left no trace. */
static int await_idle(struct group *group, struct error *err)
{
    const struct backend *backend = group->pg->config.backend;
    struct communicator *communicator;

    board_phase(group->pg->config.board, "shutting down group %s", group->name);
    TAILQ_FOREACH(communicator, &group->cache, in_group) {
        while (communicator_supervise(communicator))
            backend->pause();
        if (communicator_check(communicator, err) < 0)
            return -1;
        if (communicator->reducer)
            backend->peers->disconnect(communicator->reducer);
    }
    return group_host_barrier(group, err);
}

static void fail_group(struct group *group)
{
    struct communicator *communicator;
    struct error cause;

    error_set(&cause, "group %s was aborted", group->name);
    TAILQ_FOREACH(communicator, &group->cache, in_group)
        communicator_fail(communicator, &cause);
}

static void begin_close(struct group *group)
{
    struct communicator *communicator;

    TAILQ_FOREACH(communicator, &group->cache, in_group) {
        watchdog_remove(group->pg->watchdog, communicator);
        communicator_begin_close(communicator);
    }
}

static int finish_close(struct group *group, int64_t deadline, struct error *err)
{
    struct communicator *communicator;
    int result = 0;

    while ((communicator = TAILQ_FIRST(&group->cache))) {
        TAILQ_REMOVE(&group->cache, communicator, in_group);
        if (communicator_finish_close(communicator, deadline, err) < 0)
            result = -1;
    }
    board_close_group(group->barriers_on_board);
    TAILQ_REMOVE(&group->pg->groups, group, in_pg);
    free(group);
    return result;
}

/* Ends the groups from `first` up to `end`: in order and with their members, unless `aborting` or
 * one has failed. The communicators then close side by side, because each takes a while, and an
 * abort may have to wait for a kernel of another. */
static int end_groups(struct group *first, struct group *end, bool aborting, struct error *err)
{
    const struct pg_config *config = &first->pg->config;
    struct group *group;
    struct error later;
    int result = 0;
    enum board_activity before = board_set_activity(config->board, BOARD_CONNECTING);

    for (group = first; group != end && !aborting && result == 0; group = TAILQ_NEXT(group, in_pg))
        result = check_group(group, err);
    for (group = first; group != end && !aborting && result == 0; group = TAILQ_NEXT(group, in_pg))
        result = await_idle(group, err);

    aborting |= result < 0;
    board_phase(config->board, "%s communicators", aborting ? "aborting" : "destroying");
    for (group = first; group != end; group = TAILQ_NEXT(group, in_pg)) {
        if (aborting)
            fail_group(group);
        begin_close(group);
    }
    int64_t deadline = clock_now() + config->timeout;
    for (struct group *next = first; (group = next) != end;) {
        next = TAILQ_NEXT(group, in_pg);
        if (finish_close(group, deadline, result < 0 ? &later : err) < 0)
            result = -1;
    }
    if (result == 0)
        board_set_activity(config->board, before);
    return result;
}

static int end_group(struct group *group, bool aborting, struct error *err)
{
    if (group == pg_world(group->pg))
        return error_set(err, "the world ends only with its task");
    return end_groups(group, TAILQ_NEXT(group, in_pg), aborting, err);
}

int group_destroy(struct group *group, struct error *err)
{
    return end_group(group, false, err);
}

int group_abort(struct group *group, struct error *err)
{
    return end_group(group, true, err);
}

int pg_destroy(struct pg *pg, struct error *err)
{
    if (!pg)
        return 0;

    int result = end_groups(pg_world(pg), NULL, false, err);
    watchdog_stop(pg->watchdog);
    /* Freeing device memory waits for the device, which after a failure may never be idle. */
    if (pg->barrier_cell && result == 0)
        pg->config.backend->release(pg->barrier_cell);
    free(pg);
    return result;
}
