/* What the members of a group settle through the store, without the device. */
#include <inttypes.h>
#include <stdio.h>

#include "proto/util/clock.h"
#include "worker/pg/group.h"

enum {
    KEY_SIZE = GROUP_NAME_SIZE + 64
};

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

static const char *barrier_key(const struct group *group, const char *use, char key[KEY_SIZE])
{
    snprintf(key, KEY_SIZE, "%s/%s/%" PRIu64, use, group->name, group->host_barriers);
    return key;
}

static int await_members(struct group *group, int64_t deadline, struct error *err)
{
    char key[KEY_SIZE];

    if (store_client_barrier(group->pg->config.store, barrier_key(group, "barrier", key),
                             (int)group->members.count, deadline, err) < 0)
        return error_wrap(err, "waiting for the members of group %s", group->name);
    host_barrier_end(group);
    return 0;
}

int group_host_barrier(struct group *group, struct error *err)
{
    return group->rank < 0 ? 0 : await_members(group, host_barrier_begin(group), err);
}

int group_host_agree(struct group *group, const char *objection, struct error *err)
{
    if (group->rank < 0)
        return 1;

    struct store_client *store = group->pg->config.store;
    int64_t deadline = host_barrier_begin(group);
    struct buf first = {0};
    bool objected = objection != NULL;
    char key[KEY_SIZE];
    int result = 0;

    barrier_key(group, "objection", key);
    if (objection)
        result = store_client_compare_set(
            store, key, "", *objection ? objection : "no reason given", &first, deadline, err);
    if (result == 0)
        result = await_members(group, deadline, err);
    if (result == 0 && !objection)
        result = store_client_check(store, key, &objected, deadline, err);
    if (result == 0 && !objection && objected)
        result = store_client_get(store, key, &first, deadline, err);
    if (result == 0 && objected)
        error_set(err, "%s", buf_text(&first));
    buf_free(&first);
    return result < 0 ? -1 : !objected;
}

int host_barrier_gather(struct group *group, int64_t topic, const void *mine, size_t length,
                        struct buf *all, struct error *err)
{
    struct store_client *store = group->pg->config.store;
    int64_t deadline = host_barrier_begin(group);
    char use[32];
    char key[KEY_SIZE];

    snprintf(use, sizeof use, "pool/%" PRId64, topic);
    barrier_key(group, use, key);
    if (store_client_append(store, key, mine, length, deadline, err) < 0 ||
        await_members(group, deadline, err) < 0)
        return -1;
    return store_client_get(store, key, all, deadline, err);
}
