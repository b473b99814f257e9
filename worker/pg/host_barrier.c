/* What the members of a group settle through the store, without the device. */
#include <inttypes.h>
#include <stdio.h>

#include "proto/util/clock.h"
#include "worker/pg/group.h"

int64_t host_barrier_begin(struct group *group)
{
    static const struct board_call no_data = {.op = OP_ALL_REDUCE, .type = TYPE_UINT8};

    board_enqueued(group->barriers_on_board, ++group->host_barriers, &no_data);
    /* A short limit on the group's Work says nothing about how far its members may drift apart. */
    return clock_now() + MAX_OF(group->options.timeout, group->pg->config.timeout);
}

void host_barrier_end(struct group *group)
{
    board_completed(group->barriers_on_board, group->host_barriers);
}

const char *host_barrier_key(const struct group *group, const char *use, char key[BARRIER_KEY_SIZE])
{
    snprintf(key, BARRIER_KEY_SIZE, "%s/%s/%" PRIu64, use, group->name, group->host_barriers);
    return key;
}

int host_barrier_await(struct group *group, int64_t deadline, struct error *err)
{
    char key[BARRIER_KEY_SIZE];

    if (store_client_barrier(group->pg->config.store, host_barrier_key(group, "barrier", key),
                             group->size, deadline, err) < 0)
        return error_wrap(err, "waiting for the members of group %s", group->name);
    host_barrier_end(group);
    return 0;
}

int group_host_barrier(struct group *group, struct error *err)
{
    return group->rank < 0 ? 0 : host_barrier_await(group, host_barrier_begin(group), err);
}

int group_host_agree(struct group *group, const char *objection, struct error *err)
{
    if (group->rank < 0)
        return 1;

    struct store_client *store = group->pg->config.store;
    int64_t deadline = host_barrier_begin(group);
    struct buf first = {0};
    bool objected = objection != NULL;
    char key[BARRIER_KEY_SIZE];
    int result = 0;

    host_barrier_key(group, "objection", key);
    if (objection)
        result = store_client_compare_set(
            store, key, "", *objection ? objection : "no reason given", &first, deadline, err);
    if (result == 0)
        result = host_barrier_await(group, deadline, err);
    if (result == 0 && !objection)
        result = store_client_check(store, key, &objected, deadline, err);
    if (result == 0 && !objection && objected)
        result = store_client_get(store, key, &first, deadline, err);
    if (result == 0 && objected)
        error_set(err, "%s", buf_text(&first));
    buf_free(&first);
    return result < 0 ? -1 : !objected;
}

int host_barrier_gather(struct group *group, const void *mine, size_t length, struct buf *all,
                        struct error *err)
{
    struct store_client *store = group->pg->config.store;
    int64_t deadline = host_barrier_begin(group);
    char key[BARRIER_KEY_SIZE];

    host_barrier_key(group, "pool", key);
    if (store_client_append(store, key, mine, length, deadline, err) < 0 ||
        host_barrier_await(group, deadline, err) < 0)
        return -1;
    return store_client_get(store, key, all, deadline, err);
}
