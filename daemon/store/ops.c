/* The nineteen operations. Each checks all that can fail before it changes anything. */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/store/jobs.h"
#include "daemon/store/waits.h"

struct call {
    struct client *client;
    struct space *space;
    const struct c10d_request *request;
    const char *cursor; /* the strings not yet taken */
    int64_t now;
    struct error *err;
};

static struct span take(struct call *call)
{
    return c10d_take_string(&call->cursor);
}

static void reply_u8(const struct call *call, uint8_t value)
{
    client_reply(call->client, &value, sizeof value);
}

static void reply_u64(const struct call *call, uint64_t value)
{
    value = htole64(value);
    client_reply(call->client, &value, sizeof value);
}

static void reply_string(const struct call *call, struct span string)
{
    reply_u64(call, string.length);
    client_reply(call->client, string.data, string.length);
}

/* `found` is what entry_find gave. */
static struct entry *open_for_writing(struct call *call, struct entry *found, struct span name)
{
    struct entry *entry = found ? found : entry_need(call->space, name);
    jobs_see_write(call->client, entry);
    return entry;
}

/* Wakes nobody. NULL if there is no room. */
static struct entry *put(struct call *call, struct entry *found, struct span name,
                         struct span value)
{
    struct growth growth = {0};
    growth_add_value(&growth, found, name, value.length);
    if (space_check_room(call->space, growth, call->err) < 0)
        return NULL;
    struct entry *entry = open_for_writing(call, found, name);
    entry_set(call->space, entry, value);
    return entry;
}

/* NULL if there is no room for `bytes` more. */
static struct entry *open_for_adding(struct call *call, struct span name, size_t bytes)
{
    struct entry *found = entry_find(call->space, name);
    struct growth growth = {0};
    growth_add(&growth, found, name, bytes);
    if (space_check_room(call->space, growth, call->err) < 0)
        return NULL;
    return open_for_writing(call, found, name);
}

/* Counters are decimal text, read as strtoll reads it, and their sums wrap around. */
static struct entry *count(struct call *call, int64_t delta, int64_t *total)
{
    struct span name = take(call);
    struct entry *found = entry_find(call->space, name);
    int64_t before = 0;
    if (found && found->value) {
        char *end;
        errno = 0;
        before = strtoll(found->value, &end, 10);
        if (end == found->value || errno) {
            error_set(call->err, "\"%.*s\" does not hold a 64-bit number",
                      (int)MIN_OF(name.length, 200), name.data);
            return NULL;
        }
    }
    *total = (int64_t)((uint64_t)before + (uint64_t)delta);
    char text[24];
    int length = snprintf(text, sizeof text, "%" PRId64, *total);
    return put(call, found, name, (struct span){text, (size_t)length});
}

static int op_validate(struct call *call)
{
    if (call->client->validated)
        return error_set(call->err, "sent twice");
    if (call->request->number != C10D_MAGIC)
        return error_set(call->err, "wrong magic number");
    call->client->validated = true;
    call->client->since = call->now;
    return 0;
}

static int op_ping(struct call *call)
{
    call->client->pid = (uint32_t)call->request->number;
    uint32_t echo = htole32(call->client->pid);
    client_reply(call->client, &echo, sizeof echo);
    return 0;
}

/* SET is a MULTI_SET of one, and GET a MULTI_GET. */
static int op_set(struct call *call)
{
    struct growth growth = {0};
    for (size_t i = 0; i < call->request->key_count; i++) {
        struct span name = take(call);
        growth_add_value(&growth, entry_find(call->space, name), name, take(call).length);
    }
    if (space_check_room(call->space, growth, call->err) < 0)
        return -1;
    call->cursor = call->request->strings;
    for (size_t i = 0; i < call->request->key_count; i++) {
        struct entry *entry = open_for_writing(call, NULL, take(call));
        entry_set(call->space, entry, take(call));
        waits_value_written(entry);
    }
    return 0;
}

static int op_get(struct call *call)
{
    for (size_t i = 0; i < call->request->key_count; i++)
        reply_string(call, entry_value(entry_find(call->space, take(call))));
    return 0;
}

static int op_compare_set(struct call *call)
{
    struct span name = take(call), expected = take(call), desired = take(call);
    struct entry *entry = entry_find(call->space, name);
    struct span stored = entry_value(entry);
    if (!span_equal(stored, expected)) {
        reply_string(call, entry && entry->value ? stored : expected);
        return 0;
    }
    entry = put(call, entry, name, desired);
    if (!entry)
        return -1;
    reply_string(call, desired);
    waits_value_written(entry);
    return 0;
}

static int op_add(struct call *call)
{
    int64_t total;
    struct entry *entry = count(call, call->request->number, &total);
    if (!entry)
        return -1;
    reply_u64(call, (uint64_t)total);
    waits_value_written(entry);
    return 0;
}

static int op_append(struct call *call)
{
    struct span name = take(call), more = take(call);
    if (entry_value(entry_find(call->space, name)).length + more.length > STORE_MAX_APPENDED)
        return error_set(call->err, "the value would pass its limit of %d bytes",
                         STORE_MAX_APPENDED);
    struct entry *entry = open_for_adding(call, name, more.length);
    if (!entry)
        return -1;
    entry_append(call->space, entry, more);
    waits_value_written(entry);
    return 0;
}

static int op_delete(struct call *call)
{
    struct entry *entry = entry_find(call->space, take(call));
    bool present = entry && entry->value;
    if (present)
        entry_unset(call->space, entry);
    reply_u64(call, present);
    return 0;
}

static int op_check(struct call *call)
{
    bool ready = true;
    for (size_t i = 0; ready && i < call->request->key_count; i++)
        ready = entry_ready(entry_find(call->space, take(call)));
    reply_u8(call, ready ? C10D_READY : C10D_NOT_READY);
    return 0;
}

static int op_wait(struct call *call)
{
    return waits_wait(call->client, call->request, call->now, call->err);
}

static int op_cancel_wait(struct call *call)
{
    waits_cancel(call->client);
    reply_u8(call, C10D_CANCELLED);
    return 0;
}

static int op_barrier(struct call *call)
{
    if (waits_check_idle(call->client, call->err) < 0)
        return -1;
    int64_t arrived;
    struct entry *entry = count(call, 1, &arrived);
    if (!entry)
        return -1;
    waits_join_barrier(call->client, entry, call->request->number, call->now);
    if (arrived >= call->request->number)
        waits_open_barrier(entry);
    return 0;
}

static int op_num_keys(struct call *call)
{
    reply_u64(call, call->space->value_count);
    return 0;
}

static int op_list_keys(struct call *call)
{
    reply_u64(call, call->space->value_count);
    MAP_FOREACH(node, &call->space->entries) {
        const struct entry *entry = map_value(node);
        if (entry->value)
            reply_string(call, entry_name(entry));
    }
    return 0;
}

static int op_queue_push(struct call *call)
{
    struct span name = take(call), item = take(call);
    struct entry *entry = open_for_adding(call, name, sizeof(struct item) + item.length);
    if (!entry)
        return -1;
    entry_push(call->space, entry, item);
    waits_item_pushed(entry, call->now);
    return 0;
}

static int op_queue_pop(struct call *call)
{
    struct entry *entry = entry_find(call->space, take(call));
    reply_u64(call, entry ? entry->queue_length : 0);
    if (entry && entry->queue_length) {
        const struct item *item = STAILQ_FIRST(&entry->queue);
        reply_string(call, (struct span){item->bytes, item->length});
        entry_pop(call->space, entry);
    }
    waits_end_reservation(call->client, call->now);
    return 0;
}

static int op_queue_len(struct call *call)
{
    const struct entry *entry = entry_find(call->space, take(call));
    reply_u64(call, entry ? entry->queue_length : 0);
    return 0;
}

static const struct operation {
    int (*run)(struct call *call);
    bool writes;
} operations[C10D_OP_COUNT] = {
    [C10D_VALIDATE] = {op_validate},
    [C10D_SET] = {op_set, .writes = true},
    [C10D_COMPARE_SET] = {op_compare_set, .writes = true},
    [C10D_GET] = {op_get},
    [C10D_ADD] = {op_add, .writes = true},
    [C10D_CHECK] = {op_check},
    [C10D_WAIT] = {op_wait},
    [C10D_NUM_KEYS] = {op_num_keys},
    [C10D_DELETE] = {op_delete},
    [C10D_APPEND] = {op_append, .writes = true},
    [C10D_MULTI_GET] = {op_get},
    [C10D_MULTI_SET] = {op_set, .writes = true},
    [C10D_CANCEL_WAIT] = {op_cancel_wait},
    [C10D_PING] = {op_ping},
    [C10D_QUEUE_PUSH] = {op_queue_push, .writes = true},
    [C10D_QUEUE_POP] = {op_queue_pop},
    [C10D_QUEUE_LEN] = {op_queue_len},
    [C10D_LIST_KEYS] = {op_list_keys},
    [C10D_BARRIER] = {op_barrier, .writes = true},
};

int store_execute(struct client *client, const struct c10d_request *request, int64_t now,
                  struct error *err)
{
    if (!client->validated && request->op != C10D_VALIDATE)
        return error_set(err, "%s came before validate", c10d_op_name(request->op));
    const struct operation *operation = &operations[request->op];
    if (request->op != C10D_QUEUE_POP)
        waits_end_reservation(client, now);
    if (request->key_count) {
        const char *first = request->strings;
        jobs_see_request(client, c10d_take_string(&first), operation->writes);
    }
    struct call call = {client, client->space, request, request->strings, now, err};
    return operation->run(&call) < 0 ? error_wrap(err, "%s", c10d_op_name(request->op)) : 0;
}
