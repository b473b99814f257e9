/* A blocking queue_pop is a WAIT and then one QUEUE_POP, which the client does not repeat. So a
 * queue answers only as many lone waits as it has items: each answer reserves one, until that
 * client's next request. A wait need not be followed by a pop, so reservations also expire. */
#include "daemon/store/waits.h"

#include <stdlib.h>

#include "proto/util/clock.h"

static void answer(const struct space_client *client)
{
    client_reply(client, &(uint8_t){C10D_READY}, 1);
}

static size_t wait_cost(size_t count)
{
    return sizeof(struct wait) + count * sizeof(struct key_watch);
}

static void start_wait(struct space_client *client, enum watch_kind kind, size_t count, int64_t now)
{
    client->wait = xcalloc(1, wait_cost(count));
    *client->wait = (struct wait){.kind = kind, .count = (uint32_t)count, .since = now};
    client->space->bytes += wait_cost(count);
}

static void add_watch(struct space_client *client, struct key_entry *entry)
{
    struct wait *wait = client->wait;
    struct key_watch *watch = &wait->watches[wait->missing++];
    *watch = (struct key_watch){.entry = entry, .client = client};
    TAILQ_INSERT_TAIL(&entry->watches[wait->kind], watch, next);
}

static void remove_watch(struct wait *wait, struct key_watch *watch)
{
    TAILQ_REMOVE(&watch->entry->watches[wait->kind], watch, next);
    watch->entry = NULL;
    wait->missing--;
}

static void end_wait(struct space_client *client)
{
    client->space->bytes -= wait_cost(client->wait->count);
    free(client->wait);
    client->wait = NULL;
}

void waits_cancel(struct space_client *client)
{
    struct wait *wait = client->wait;
    if (!wait)
        return;
    for (uint32_t i = 0; i < wait->count; i++) {
        struct key_entry *entry = wait->watches[i].entry;
        if (entry) {
            remove_watch(wait, &wait->watches[i]);
            entry_release(client->space, entry);
        }
    }
    end_wait(client);
}

static void satisfy(struct key_watch *watch)
{
    struct space_client *client = watch->client;
    remove_watch(client->wait, watch);
    if (client->wait->missing == 0) {
        end_wait(client);
        answer(client);
    }
}

static void satisfy_all(struct key_entry *entry, enum watch_kind kind)
{
    struct key_watch *next;
    for (struct key_watch *watch = TAILQ_FIRST(&entry->watches[kind]); watch; watch = next) {
        next = TAILQ_NEXT(watch, next);
        satisfy(watch);
    }
}

static bool has_spare_item(const struct key_entry *entry)
{
    return entry && entry->queue_length > entry->reserved;
}

static void reserve(struct space_client *client, struct key_entry *entry, int64_t now)
{
    if (client->reservation)
        return;
    entry->reserved++;
    client->reservation = entry;
    client->reserved_until = now + MILLISECONDS(STORE_RESERVATION_MS);
    TAILQ_INSERT_TAIL(&client->space->store->reserving, client, reserving);
}

static void offer_items(struct key_entry *entry, int64_t now)
{
    struct key_watch *oldest = TAILQ_FIRST(&entry->watches[WATCH_ALONE]);
    while (oldest && has_spare_item(entry)) {
        struct key_watch *next = TAILQ_NEXT(oldest, next);
        reserve(oldest->client, entry, now);
        satisfy(oldest);
        oldest = next;
    }
}

void waits_end_reservation(struct space_client *client, int64_t now)
{
    struct key_entry *entry = client->reservation;
    if (!entry)
        return;
    TAILQ_REMOVE(&client->space->store->reserving, client, reserving);
    client->reservation = NULL;
    entry->reserved--;
    offer_items(entry, now);
    entry_release(client->space, entry);
}

int waits_check_idle(const struct space_client *client, struct error *err)
{
    return client->wait ? error_set(err, "a second wait began while one was pending") : 0;
}

static bool must_wait_for(const struct key_entry *entry, enum watch_kind kind)
{
    if (kind == WATCH_AMONG)
        return !entry_ready(entry);
    return !entry || !(entry->value || has_spare_item(entry));
}

int waits_wait(struct space_client *client, const struct c10d_request *request, int64_t now,
               struct error *err)
{
    struct space *space = client->space;
    enum watch_kind kind = request->key_count == 1 ? WATCH_ALONE : WATCH_AMONG;
    struct growth growth = {0};
    size_t missing = 0;
    const char *cursor = request->strings;
    for (size_t i = 0; i < request->key_count; i++) {
        struct slice name = c10d_take_string(&cursor);
        struct key_entry *entry = entry_find(space, name);
        if (must_wait_for(entry, kind)) {
            growth_add(&growth, entry, name, sizeof(struct key_watch));
            missing++;
        } else if (kind == WATCH_ALONE && !entry->value) {
            reserve(client, entry, now);
        }
    }
    if (missing == 0) {
        answer(client);
        return 0;
    }
    if (waits_check_idle(client, err) < 0 || space_check_room(space, growth, err) < 0)
        return -1;

    start_wait(client, kind, missing, now);
    cursor = request->strings;
    for (size_t i = 0; i < request->key_count; i++) {
        struct key_entry *entry = entry_need(space, c10d_take_string(&cursor));
        if (must_wait_for(entry, kind))
            add_watch(client, entry);
    }
    return 0;
}

void waits_join_barrier(struct space_client *client, struct key_entry *entry, int64_t size,
                        int64_t now)
{
    start_wait(client, WATCH_BARRIER, 1, now);
    client->wait->barrier_size = size;
    add_watch(client, entry);
}

void waits_value_written(struct key_entry *entry)
{
    satisfy_all(entry, WATCH_ALONE);
    satisfy_all(entry, WATCH_AMONG);
}

void waits_item_pushed(struct key_entry *entry, int64_t now)
{
    offer_items(entry, now);
    satisfy_all(entry, WATCH_AMONG);
}

void waits_open_barrier(struct key_entry *entry)
{
    satisfy_all(entry, WATCH_BARRIER);
    waits_value_written(entry);
}
