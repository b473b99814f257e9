/* What `pgctl store` asks: docs/reference/protocol.md lists the actions and their fields. */
#include <stdlib.h>

#include "daemon/store/jobs.h"
#include "daemon/store/sweep.h"
#include "daemon/store/waits.h"
#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "proto/wire/base64.h"

enum {
    DEFAULT_LIMIT = 1000,
    MAX_LIMIT = 100000,
    NAMED_WAITERS = 8,
    MOST_NAME_BYTES = 2 << 20,  /* in one list */
    MOST_VALUE_BYTES = 9 << 20, /* in one reply; a multiple of 3, so that the parts' base64 joins */
};

struct inspection {
    struct store *store;
    const cJSON *request;
    int64_t now;
    cJSON *reply, *list;
    int64_t limit, total;
    size_t name_bytes;
    struct error *err;
};

static void add_name(struct inspection *inspection, cJSON *object, const char *field,
                     struct slice name)
{
    struct buf text = {0};
    text_append_printable(&text, name.data, name.length);
    json_add_text(object, field, buf_text(&text));
    inspection->name_bytes += text.length;
    buf_free(&text);
}

static void add_peer(cJSON *object, const struct space_client *client)
{
    struct address peer = {.port = client->port};
    char text[ADDRESS_TEXT_SIZE];
    text_copy(peer.host, sizeof peer.host, client->host);
    json_add_text(object, "peer", address_format(&peer, text));
    if (client->pid)
        json_add_integer(object, "pid", client->pid);
}

/* NULL once the list is full; the total still counts it. */
static cJSON *add_row(struct inspection *inspection, const struct space *space)
{
    if (inspection->total++ >= inspection->limit || inspection->name_bytes >= MOST_NAME_BYTES)
        return NULL;
    cJSON *row = json_add_object(inspection->list, NULL);
    json_add_text(row, "space", space->name);
    return row;
}

static int list_space(struct inspection *inspection, struct space *space)
{
    cJSON *row = add_row(inspection, space);
    if (!row)
        return 0;
    int64_t clients = 0, waiting = 0;
    const struct space_client *client;
    TAILQ_FOREACH(client, &space->clients, in_space) {
        clients++;
        waiting += client->wait != NULL;
    }
    json_add_text(row, "kind", space->kind == SPACE_TORCH ? "torch" : "task");
    json_add_integer(row, "keys", (int64_t)space->value_count);
    json_add_integer(row, "bytes", (int64_t)space->bytes);
    json_add_integer(row, "clients", clients);
    json_add_integer(row, "waiting", waiting);
    return 0;
}

/* PyTorch puts a slash before every key, which people who name one should not have to know. The
 * caller frees the result. */
static char *wire_name(const struct space *space, const char *name)
{
    bool bare =
        space->kind == SPACE_TORCH && *name && *name != '/' && !map_get_text(&space->entries, name);
    return xasprintf("%s%s", bare ? "/" : "", name);
}

static bool has_prefix(const struct key_entry *entry, const char *prefix)
{
    size_t length = strlen(prefix);
    return entry->name_length >= length && memcmp(entry->name, prefix, length) == 0;
}

static int list_keys(struct inspection *inspection, struct space *space)
{
    char *prefix = wire_name(space, json_text(inspection->request, "prefix", ""));
    MAP_FOREACH(node, &space->entries) {
        const struct key_entry *entry = map_value(node);
        cJSON *row =
            entry_ready(entry) && has_prefix(entry, prefix) ? add_row(inspection, space) : NULL;
        if (!row)
            continue;
        add_name(inspection, row, "key", entry_name(entry));
        if (entry->value)
            json_add_integer(row, "bytes", entry->value_length);
        if (entry->queue_length)
            json_add_integer(row, "queued", entry->queue_length);
        json_add_flag(row, "of_job", jobs_will_remove(space, entry));
    }
    free(prefix);
    return 0;
}

static const struct key_entry *first_missing(const struct wait *wait)
{
    const struct key_watch *watch = wait->watches;
    while (!watch->entry)
        watch++;
    return watch->entry;
}

static int list_clients(struct inspection *inspection, struct space *space)
{
    const struct space_client *client;
    TAILQ_FOREACH(client, &space->clients, in_space) {
        cJSON *row = add_row(inspection, space);
        if (!row)
            continue;
        add_peer(row, client);
        json_add_number(row, "connected", to_seconds(inspection->now - client->since));
        if (client->job)
            add_name(inspection, row, "job", job_name(client->job));
        if (client->wait) {
            add_name(inspection, row, "key", entry_name(first_missing(client->wait)));
            json_add_number(row, "waited", to_seconds(inspection->now - client->wait->since));
        }
    }
    return 0;
}

/* Covers the entry's watches of the kinds from `first` to `last`. */
static void describe_waiters(struct inspection *inspection, cJSON *row,
                             const struct key_entry *entry, enum watch_kind first,
                             enum watch_kind last)
{
    add_name(inspection, row, "key", entry_name(entry));
    cJSON *named = json_add_array(row, "clients");
    int64_t count = 0, earliest = inspection->now;
    for (enum watch_kind kind = first; kind <= last; kind++) {
        const struct key_watch *watch;
        TAILQ_FOREACH(watch, &entry->watches[kind], next) {
            earliest = MIN_OF(earliest, watch->client->wait->since);
            if (count++ < NAMED_WAITERS)
                add_peer(json_add_object(named, NULL), watch->client);
        }
    }
    json_add_integer(row, "waiting", count);
    json_add_number(row, "waited", to_seconds(inspection->now - earliest));
}

static int list_waits(struct inspection *inspection, struct space *space)
{
    MAP_FOREACH(node, &space->entries) {
        const struct key_entry *entry = map_value(node);
        bool awaited = !TAILQ_EMPTY(&entry->watches[WATCH_ALONE]) ||
                       !TAILQ_EMPTY(&entry->watches[WATCH_AMONG]);
        cJSON *row = awaited ? add_row(inspection, space) : NULL;
        if (row) {
            json_add_text(row, "kind", "key");
            describe_waiters(inspection, row, entry, WATCH_ALONE, WATCH_AMONG);
        }
        const struct key_watch *arrival = TAILQ_FIRST(&entry->watches[WATCH_BARRIER]);
        row = arrival ? add_row(inspection, space) : NULL;
        if (row) {
            json_add_text(row, "kind", "barrier");
            describe_waiters(inspection, row, entry, WATCH_BARRIER, WATCH_BARRIER);
            json_add_integer(row, "arrived", strtoll(entry_value(entry).data, NULL, 10));
            json_add_integer(row, "size", arrival->client->wait->barrier_size);
        }
    }
    return 0;
}

/* The caller frees it. */
static char *requested_key(struct inspection *inspection, const struct space *space)
{
    const char *key = json_text(inspection->request, "key", NULL);
    if (key && strlen(key) < C10D_MAX_KEY)
        return wire_name(space, key);
    error_set(inspection->err, "\"key\" must be text of under %d bytes", C10D_MAX_KEY);
    return NULL;
}

static struct key_entry *requested_entry(struct inspection *inspection, const struct space *space)
{
    char *key = requested_key(inspection, space);
    if (!key)
        return NULL;
    struct key_entry *entry = map_get_text(&space->entries, key);
    if (!entry_ready(entry)) {
        error_set(inspection->err, "key space %s has no key \"%s\"", space->name, key);
        entry = NULL;
    }
    free(key);
    return entry;
}

static int get_value(struct inspection *inspection, struct space *space)
{
    const struct key_entry *entry = requested_entry(inspection, space);
    if (!entry)
        return -1;
    if (!entry->value)
        return error_set(inspection->err, "that is a queue of %u, not a value",
                         entry->queue_length);
    int64_t offset = json_integer(inspection->request, "offset", 0);
    if (offset < 0 || offset > entry->value_length)
        return error_set(inspection->err, "the value has only %u bytes", entry->value_length);
    int64_t length = MIN_OF(entry->value_length - offset, MOST_VALUE_BYTES);
    if (offset + length < entry->value_length)
        json_add_integer(inspection->reply, "next", offset + length);
    char *encoded = base64_encode(entry->value + offset, (size_t)length);
    json_add_text(inspection->reply, "value", encoded);
    free(encoded);
    return 0;
}

static int write_value(struct space *space, struct slice name, struct slice value,
                       struct error *err)
{
    struct growth growth = {0};
    growth_add_value(&growth, entry_find(space, name), name, value.length);
    if (space_check_room(space, growth, err) < 0)
        return -1;
    struct key_entry *entry = entry_need(space, name);
    jobs_see_outside_write(space, entry);
    entry_set(space, entry, value);
    waits_value_written(entry);
    return 0;
}

static int set_value(struct inspection *inspection, struct space *space)
{
    char *key = requested_key(inspection, space);
    if (!key)
        return -1;
    const char *encoded = json_text(inspection->request, "value", NULL);
    struct buf value = {0};
    int status = encoded && base64_decode(encoded, &value) && value.length <= C10D_MAX_VALUE
                     ? write_value(space, (struct slice){key, strlen(key)},
                                   (struct slice){buf_text(&value), value.length}, inspection->err)
                     : error_set(inspection->err, "\"value\" must be at most %d bytes, in base64",
                                 C10D_MAX_VALUE);
    buf_free(&value);
    free(key);
    return status;
}

static void remove_key(struct inspection *inspection, struct space *space, struct key_entry *entry)
{
    cJSON *row = add_row(inspection, space);
    if (row)
        add_name(inspection, row, "key", entry_name(entry));
    entry_set_owner(entry, &space->leftovers);
}

static int delete_key(struct inspection *inspection, struct space *space)
{
    struct key_entry *entry = requested_entry(inspection, space);
    if (!entry)
        return -1;
    inspection->list = json_add_array(inspection->reply, "keys");
    remove_key(inspection, space, entry);
    json_add_integer(inspection->reply, "removed", 1);
    return 0;
}

static int clear_keys(struct inspection *inspection, struct space *space)
{
    char *prefix = wire_name(space, json_text(inspection->request, "prefix", ""));
    inspection->list = json_add_array(inspection->reply, "keys");
    MAP_FOREACH(node, &space->entries) {
        struct key_entry *entry = map_value(node);
        if (!entry_ready(entry) || !has_prefix(entry, prefix))
            continue;
        if (inspection->total == SWEPT_AT_ONCE) {
            json_add_integer(inspection->reply, "next", inspection->total);
            break;
        }
        remove_key(inspection, space, entry);
    }
    free(prefix);
    json_add_integer(inspection->reply, "removed", inspection->total);
    return 0;
}

static const struct action {
    const char *name;
    int (*run)(struct inspection *inspection, struct space *space);
    bool lists; /* in a field of the action's name, and over every space unless one is named */
} actions[] = {
    {"spaces", list_space, .lists = true},
    {"keys", list_keys, .lists = true},
    {"clients", list_clients, .lists = true},
    {"waits", list_waits, .lists = true},
    {"get", get_value},
    {"set", set_value},
    {"delete", delete_key},
    {"clear", clear_keys},
    {0},
};

/* A PyTorch space also goes by its port, and needs no name if it is the only one. */
static bool answers_to(const struct space *space, const char *name)
{
    if (space->kind != SPACE_TORCH)
        return false;
    const char *port = strrchr(space->name, ':');
    return !name || (port && (streq(name, port) || streq(name, port + 1)));
}

static struct space *choose_space(const struct store *store, const char *name, struct error *err)
{
    struct space *chosen = name ? map_get_text(&store->spaces, name) : NULL;
    if (chosen)
        return chosen;
    struct strings known = {0};
    size_t matches = 0;
    MAP_FOREACH(node, &store->spaces) {
        struct space *space = map_value(node);
        strings_add(&known, space->name);
        if (answers_to(space, name) && matches++ == 0)
            chosen = space;
    }
    if (known.count == 0)
        error_set(err, "there is no key space: no task is running, and no --torch-listen is set");
    else if (name && matches == 0)
        error_unknown(err, "key space", name, known.at, sizeof *known.at);
    else if (matches != 1)
        error_set(err, "name one key space, such as %s", chosen ? chosen->name : known.at[0]);
    strings_free(&known);
    return matches == 1 ? chosen : NULL;
}

static int run_action(const struct action *action, struct inspection *inspection)
{
    const char *name = json_text(inspection->request, "space", NULL);
    if (name || !action->lists) {
        struct space *space = choose_space(inspection->store, name, inspection->err);
        if (space && sweep_is_due(space) && !action->lists)
            return error_set(inspection->err, "key space %s is still freeing old keys; try again",
                             space->name);
        int status = space ? action->run(inspection, space) : -1;
        if (space)
            sweep_space(space);
        return status;
    }
    MAP_FOREACH(node, &inspection->store->spaces)
        action->run(inspection, map_value(node));
    return 0;
}

cJSON *store_answer(struct store *store, const cJSON *request, int64_t now, struct error *err)
{
    const char *name = json_text(request, "action", "");
    const struct action *action = actions;
    while (action->name && !streq(action->name, name))
        action++;
    if (!action->name) {
        error_unknown(err, "store action", name, actions, sizeof *actions);
        return NULL;
    }
    int64_t limit = json_integer(request, "limit", DEFAULT_LIMIT);
    struct inspection inspection = {
        store, request, now, json_object(), .limit = MIN_OF(limit, MAX_LIMIT), .err = err};
    json_add_text(inspection.reply, "type", "reply");
    if (action->lists)
        inspection.list = json_add_array(inspection.reply, action->name);
    if (run_action(action, &inspection) < 0) {
        cJSON_Delete(inspection.reply);
        return NULL;
    }
    if (action->lists)
        json_add_integer(inspection.reply, "total", inspection.total);
    return inspection.reply;
}
