/* The nineteen operations. Each checks all that can fail before it changes anything. */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/store/jobs.h"
#include "daemon/store/sweep.h"
#include "daemon/store/waits.h"

struct op_context {
    struct space_client *client;
    struct space *space;
    const struct c10d_request *request;
    const char *cursor; /* the strings not yet taken */
    int64_t now;
    struct error *err;
};

static struct slice take(struct op_context *context)
{
    return c10d_take_string(&context->cursor);
}

static void reply_u8(const struct op_context *context, uint8_t value)
{
    client_reply(context->client, &value, sizeof value);
}

static void reply_u64(const struct op_context *context, uint64_t value)
{
    value = htole64(value);
    client_reply(context->client, &value, sizeof value);
}

static void reply_string(const struct op_context *context, struct slice string)
{
    reply_u64(context, string.length);
    client_reply(context->client, string.data, string.length);
}

/* `found` is what entry_find gave. */
static struct key_entry *open_for_writing(struct op_context *context, struct key_entry *found,
                                          struct slice name)
{
    struct key_entry *entry = found ? found : entry_need(context->space, name);
    jobs_see_write(context->client, entry);
    return entry;
}

/* Wakes nobody. NULL if there is no room. */
static struct key_entry *put(struct op_context *context, struct key_entry *found, struct slice name,
                             struct slice value)
{
    struct growth growth = {0};
    growth_add_value(&growth, found, name, value.length);
    if (space_check_room(context->space, growth, context->err) < 0)
        return NULL;
    struct key_entry *entry = open_for_writing(context, found, name);
    entry_set(context->space, entry, value);
    return entry;
}

/* NULL if there is no room for `bytes` more. */
static struct key_entry *open_for_adding(struct op_context *context, struct slice name,
                                         size_t bytes)
{
    struct key_entry *found = entry_find(context->space, name);
    struct growth growth = {0};
    growth_add(&growth, found, name, bytes);
    if (space_check_room(context->space, growth, context->err) < 0)
        return NULL;
    return open_for_writing(context, found, name);
}

/* Counters are decimal text, read as strtoll reads it, and their sums wrap around. */
static struct key_entry *count(struct op_context *context, int64_t delta, int64_t *total)
{
    struct slice name = take(context);
    struct key_entry *found = entry_find(context->space, name);
    int64_t before = 0;
    if (found && found->value) {
        char *end;
        errno = 0;
        before = strtoll(found->value, &end, 10);
        if (end == found->value || errno) {
            error_set(context->err, "\"%.*s\" does not hold a 64-bit number",
                      (int)MIN_OF(name.length, 200), name.data);
            return NULL;
        }
    }
    *total = (int64_t)((uint64_t)before + (uint64_t)delta);
    char text[24];
    int length = snprintf(text, sizeof text, "%" PRId64, *total);
    return put(context, found, name, (struct slice){text, (size_t)length});
}

static int op_validate(struct op_context *context)
{
    if (context->client->validated)
        return error_set(context->err, "sent twice");
    if (context->request->number != C10D_MAGIC)
        return error_set(context->err, "wrong magic number");
    context->client->validated = true;
    context->client->since = context->now;
    return 0;
}

static int op_ping(struct op_context *context)
{
    context->client->pid = (uint32_t)context->request->number;
    uint32_t echo = htole32(context->client->pid);
    client_reply(context->client, &echo, sizeof echo);
    return 0;
}

/* Unless `exactly`, every key counts as new, which spares looking each one up. */
static int check_room_for_values(struct op_context *context, bool exactly)
{
    struct growth growth = {0};
    for (size_t i = 0; i < context->request->key_count; i++) {
        struct slice name = take(context), value = take(context);
        growth_add_value(&growth, exactly ? entry_find(context->space, name) : NULL, name,
                         value.length);
    }
    context->cursor = context->request->strings;
    return space_check_room(context->space, growth, context->err);
}

/* SET is a MULTI_SET of one, and GET a MULTI_GET. */
static int op_set(struct op_context *context)
{
    if (check_room_for_values(context, false) < 0 && check_room_for_values(context, true) < 0)
        return -1;
    for (size_t i = 0; i < context->request->key_count; i++) {
        struct key_entry *entry = open_for_writing(context, NULL, take(context));
        entry_set(context->space, entry, take(context));
        waits_value_written(entry);
    }
    return 0;
}

static int op_get(struct op_context *context)
{
    for (size_t i = 0; i < context->request->key_count; i++)
        reply_string(context, entry_value(entry_find(context->space, take(context))));
    return 0;
}

static int op_compare_set(struct op_context *context)
{
    struct slice name = take(context), expected = take(context), desired = take(context);
    struct key_entry *entry = entry_find(context->space, name);
    struct slice stored = entry_value(entry);
    if (!slice_equal(stored, expected)) {
        reply_string(context, entry && entry->value ? stored : expected);
        return 0;
    }
    entry = put(context, entry, name, desired);
    if (!entry)
        return -1;
    reply_string(context, desired);
    waits_value_written(entry);
    return 0;
}

static int op_add(struct op_context *context)
{
    int64_t total;
    struct key_entry *entry = count(context, context->request->number, &total);
    if (!entry)
        return -1;
    reply_u64(context, (uint64_t)total);
    waits_value_written(entry);
    return 0;
}

static int op_append(struct op_context *context)
{
    struct slice name = take(context), more = take(context);
    if (entry_value(entry_find(context->space, name)).length + more.length > STORE_MAX_APPENDED)
        return error_set(context->err, "the value would pass its limit of %d bytes",
                         STORE_MAX_APPENDED);
    struct key_entry *entry = open_for_adding(context, name, more.length);
    if (!entry)
        return -1;
    entry_append(context->space, entry, more);
    waits_value_written(entry);
    return 0;
}

static int op_delete(struct op_context *context)
{
    struct key_entry *entry = entry_find(context->space, take(context));
    bool present = entry && entry->value;
    if (present)
        entry_unset(context->space, entry);
    reply_u64(context, present);
    return 0;
}

static int op_check(struct op_context *context)
{
    bool ready = true;
    for (size_t i = 0; ready && i < context->request->key_count; i++)
        ready = entry_ready(entry_find(context->space, take(context)));
    reply_u8(context, ready ? C10D_READY : C10D_NOT_READY);
    return 0;
}

static int op_wait(struct op_context *context)
{
    return waits_wait(context->client, context->request, context->now, context->err);
}

static int op_cancel_wait(struct op_context *context)
{
    waits_cancel(context->client);
    reply_u8(context, C10D_CANCELLED);
    return 0;
}

static int op_barrier(struct op_context *context)
{
    if (waits_check_idle(context->client, context->err) < 0)
        return -1;
    int64_t arrived;
    struct key_entry *entry = count(context, 1, &arrived);
    if (!entry)
        return -1;
    waits_join_barrier(context->client, entry, context->request->number, context->now);
    if (arrived >= context->request->number)
        waits_open_barrier(entry);
    return 0;
}

static int op_num_keys(struct op_context *context)
{
    reply_u64(context, context->space->value_count);
    return 0;
}

static int op_list_keys(struct op_context *context)
{
    reply_u64(context, context->space->value_count);
    MAP_FOREACH(node, &context->space->entries) {
        const struct key_entry *entry = map_value(node);
        if (entry->value)
            reply_string(context, entry_name(entry));
    }
    return 0;
}

static int op_queue_push(struct op_context *context)
{
    struct slice name = take(context), item = take(context);
    struct key_entry *entry = open_for_adding(context, name, sizeof(struct item) + item.length);
    if (!entry)
        return -1;
    entry_push(context->space, entry, item);
    waits_item_pushed(entry, context->now);
    return 0;
}

static int op_queue_pop(struct op_context *context)
{
    struct key_entry *entry = entry_find(context->space, take(context));
    reply_u64(context, entry ? entry->queue_length : 0);
    if (entry && entry->queue_length) {
        const struct item *item = STAILQ_FIRST(&entry->queue);
        reply_string(context, (struct slice){item->bytes, item->length});
        entry_pop(context->space, entry);
    }
    waits_end_reservation(context->client, context->now);
    return 0;
}

static int op_queue_len(struct op_context *context)
{
    const struct key_entry *entry = entry_find(context->space, take(context));
    reply_u64(context, entry ? entry->queue_length : 0);
    return 0;
}

static const struct operation {
    int (*run)(struct op_context *context);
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

int store_execute(struct space_client *client, const struct c10d_request *request, int64_t now,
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
    if (sweep_is_due(client->space))
        return STORE_LATER;
    struct op_context context = {client, client->space, request, request->strings, now, err};
    return operation->run(&context) < 0 ? error_wrap(err, "%s", c10d_op_name(request->op)) : 0;
}
