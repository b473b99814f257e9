/* A store with clients that speak the wire format, on a simulated clock. */
#pragma once

#include <stdlib.h>

#include "daemon/store/store.h"
#include "tests/unit/unit.h"

enum {
    PEERS = 8
};

struct peer {
    struct space_client *client; /* NULL while disconnected */
    struct buf received;
    bool evicted;
};

struct fixture {
    struct store *store;
    struct space *space;
    struct peer peers[PEERS];
    int64_t now;
    struct error err;
};

static inline void fixture_reply(void *conn, const void *bytes, size_t length)
{
    buf_append(&((struct peer *)conn)->received, bytes, length);
}

static inline void fixture_evict(void *conn, const char *why)
{
    ((struct peer *)conn)->evicted = true;
}

static inline struct fixture *fixture_create(struct store_limits limits)
{
    struct fixture *f = xcalloc(1, sizeof *f);
    f->store = store_create(&(struct store_io){fixture_reply, fixture_evict});
    f->space = store_open_space(f->store, "127.0.0.1:29500", SPACE_TORCH, limits);
    return f;
}

/* Runs one whole request, and empties the buffer. */
static inline int execute(struct fixture *f, int who, struct buf *bytes)
{
    struct c10d_request request;
    assert_int_equal(
        c10d_parse(&(struct c10d_parser){0}, bytes->data, bytes->length, &request, &f->err), 1);
    assert_int_equal(request.size, bytes->length);
    int status = store_execute(f->peers[who].client, &request, ++f->now, &f->err);
    buf_free(bytes);
    return status;
}

static inline void connect_peer(struct fixture *f, int who, uint32_t pid)
{
    struct peer *peer = &f->peers[who];
    struct address from = {"10.0.0.1", 40000 + who};
    *peer = (struct peer){.client = store_attach(f->space, peer, &from, f->now)};
    struct buf bytes = {0};
    c10d_put_u8(&bytes, C10D_VALIDATE);
    c10d_put_u32(&bytes, C10D_MAGIC);
    assert_int_equal(execute(f, who, &bytes), 0);
    c10d_put_u8(&bytes, C10D_PING);
    c10d_put_u32(&bytes, pid);
    assert_int_equal(execute(f, who, &bytes), 0);
    assert_int_equal(peer->received.length, sizeof pid);
    buf_free(&peer->received);
}

static inline void disconnect_peer(struct fixture *f, int who)
{
    struct peer *peer = &f->peers[who];
    if (peer->client)
        store_detach(peer->client, ++f->now);
    buf_free(&peer->received);
    peer->client = NULL;
}

static inline void fixture_destroy(struct fixture *f)
{
    for (int who = 0; who < PEERS; who++)
        disconnect_peer(f, who);
    store_destroy(f->store);
    free(f);
}

/* A control request, as JSON. The caller owns the reply. */
static inline cJSON *ask(struct fixture *f, const char *text)
{
    cJSON *request = json_parse(text, strlen(text), &f->err);
    assert_non_null(request);
    cJSON *reply = store_answer(f->store, request, f->now, &f->err);
    cJSON_Delete(request);
    return reply;
}

static inline int64_t bytes_in_use(struct fixture *f)
{
    cJSON *reply = ask(f, "{\"action\": \"spaces\"}");
    int64_t bytes = json_integer(json_get(reply, "spaces")->child, "bytes", -1);
    cJSON_Delete(reply);
    return bytes;
}
