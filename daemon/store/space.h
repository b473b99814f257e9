/* The store's data, private to this folder, and the entries of a key space. */
#pragma once

#include <sys/queue.h>

#include "daemon/store/store.h"
#include "proto/util/map.h"

struct item {
    STAILQ_ENTRY(item) next;
    size_t length;
    char bytes[];
};

/* Apart, so that an event never walks past watches that it cannot satisfy. */
enum watch_kind {
    WATCH_ALONE,   /* the only key of a wait, as before a queue_pop */
    WATCH_AMONG,   /* one of several */
    WATCH_BARRIER, /* an arrival */
    WATCH_KINDS
};

/* One missing name of a pending wait. */
struct key_watch {
    TAILQ_ENTRY(key_watch) next;
    struct key_entry *entry; /* NULL once satisfied */
    struct space_client *client;
};

/* The entries that one job, or one client outside any job, answers for. */
struct owner {
    LIST_HEAD(, key_entry) entries;
    bool is_job;
};

/* All that goes by one name. It exists while it has a value, an item, a watch or a reservation. */
struct key_entry {
    char *value; /* NULL if there is none; followed by a NUL */
    uint32_t value_length, value_capacity, name_length;
    STAILQ_HEAD(, item) queue;
    uint32_t queue_length, reserved;
    TAILQ_HEAD(, key_watch) watches[WATCH_KINDS]; /* oldest first */
    struct owner *owner;                          /* NULL if it stays until deleted */
    LIST_ENTRY(key_entry) owned;
    char name[];
};

struct wait {
    enum watch_kind kind;
    uint32_t count, missing;
    int64_t since, barrier_size;
    struct key_watch watches[];
};

struct space_client {
    struct space *space; /* NULL once that is dropped */
    TAILQ_ENTRY(space_client) in_space;
    void *conn;
    int64_t since;
    uint32_t pid; /* PyTorch 2.5 and later ping with it; else 0 */
    int port;
    bool validated, wrote, counted;

    struct wait *wait;
    struct key_entry *reservation;
    int64_t reserved_until;
    TAILQ_ENTRY(space_client) reserving;

    struct torch_job *job;
    LIST_ENTRY(space_client) in_job;
    struct torch_process *process;
    struct owner owner;
    char host[];
};

struct space {
    struct store *store;
    char *name;
    enum space_kind kind;
    struct store_limits limits;
    struct map entries, jobs;
    size_t value_count, bytes;
    TAILQ_HEAD(, space_client) clients;
    size_t counted_clients; /* those that added themselves to "init/" */
    struct owner leftovers; /* see sweep.h */
    bool dropped;
};

struct store {
    struct store_io io;
    struct map spaces;
    struct map unswept; /* those with leftovers, dropped or not, by their address */
    TAILQ_HEAD(, space_client) reserving; /* soonest to expire first */
};

struct key_entry *entry_find(const struct space *space, struct slice name);
/* Creates it if need be; entry_release undoes that if it stays unused. */
struct key_entry *entry_need(struct space *space, struct slice name);
void entry_release(struct space *space, struct key_entry *entry);
void entry_set_owner(struct key_entry *entry, struct owner *owner);

void entry_set(struct space *space, struct key_entry *entry, struct slice value);
void entry_append(struct space *space, struct key_entry *entry, struct slice more);
void entry_push(struct space *space, struct key_entry *entry, struct slice bytes);
/* These three may free the entry. */
void entry_pop(struct space *space, struct key_entry *entry);
void entry_unset(struct space *space, struct key_entry *entry);
void entry_clear(struct space *space, struct key_entry *entry);

/* What a write would add to a space. */
struct growth {
    size_t keys, bytes;
};

/* Adds the entry itself if `entry`, the result of entry_find, is NULL. */
void growth_add(struct growth *growth, const struct key_entry *entry, struct slice name,
                size_t bytes);
void growth_add_value(struct growth *growth, const struct key_entry *entry, struct slice name,
                      size_t length);
int space_check_room(const struct space *space, struct growth growth, struct error *err);

static inline bool entry_ready(const struct key_entry *entry)
{
    return entry && (entry->value || entry->queue_length);
}

static inline struct slice entry_name(const struct key_entry *entry)
{
    return (struct slice){entry->name, entry->name_length};
}

static inline struct slice entry_value(const struct key_entry *entry)
{
    return entry && entry->value ? (struct slice){entry->value, entry->value_length}
                                 : (struct slice){"", 0};
}

static inline void client_reply(const struct space_client *client, const void *bytes, size_t length)
{
    client->space->store->io.reply(client->conn, bytes, length);
}
