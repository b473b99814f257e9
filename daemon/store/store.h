/* The key-value store behind the c10d protocol: key spaces, their clients, and who waits for what.
 * It does no I/O. Requests and the time come in as arguments, and replies leave
 * through callbacks. */
#pragma once

#include "proto/util/json.h"
#include "proto/wire/address.h"
#include "proto/wire/c10d.h"

struct store;
struct space;
struct space_client;

/* `conn` is what store_attach was given. Neither may call back into the store. */
struct store_io {
    void (*reply)(void *conn, const void *bytes, size_t length);
    /* The client must send nothing more. It still needs its store_detach. `why` is NULL when
     * its task is simply over. */
    void (*evict)(void *conn, const char *why);
};

/* For each key space, so that one that is full starves no other. */
struct store_limits {
    size_t keys, bytes;
};

enum {
    STORE_LATER = 1,
    STORE_MAX_APPENDED = 32 << 20, /* how large APPEND may make a value */
    STORE_RESERVATION_MS = 2000,   /* how long a queue's item is kept for the client it woke */
};

enum space_kind {
    SPACE_TASK,  /* one of our own tasks */
    SPACE_TORCH, /* PyTorch's jobs, one after another: see jobs.c */
};

struct store *store_create(const struct store_io *io);
/* Detach every client first. */
void store_destroy(struct store *store);

/* Returns the space of that name if there already is one. */
struct space *store_open_space(struct store *store, const char *name, enum space_kind kind,
                               struct store_limits limits);
struct space *store_find_space(const struct store *store, const char *name, enum space_kind kind);
/* Evicts its clients. */
void store_drop_space(struct space *space);

struct space_client *store_attach(struct space *space, void *conn, const struct address *peer,
                                  int64_t now);
const char *store_space_of(const struct space_client *client);
void store_detach(struct space_client *client, int64_t now);
/* On failure nothing has changed, and the client must be closed: the protocol has no other way to
 * refuse. After STORE_LATER the request must be given again, after a tick. */
int store_execute(struct space_client *client, const struct c10d_request *request, int64_t now,
                  struct error *err);
/* Call now and then. */
void store_tick(struct store *store, int64_t now);

/* Answers a control request of type "store". The caller owns the reply. */
cJSON *store_answer(struct store *store, const cJSON *request, int64_t now, struct error *err);
