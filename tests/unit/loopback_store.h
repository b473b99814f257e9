/* The daemon's store on a thread of this process, for ranks that run without an agent. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/serve/server.h"
#include "proto/util/clock.h"
#include "proto/wire/store_client.h"

struct loopback_store {
    struct server *server;
    struct address address;
    struct key key;
    pthread_t thread;
    atomic_bool stopping;
};

static inline void loopback_store_tick(void *arg, int64_t now)
{
    struct loopback_store *store = arg;
    if (store->stopping)
        server_stop(store->server);
}

static inline void loopback_store_damaged(void *arg, void *session, const char *space, int64_t now)
{
}

static inline void *loopback_store_loop(void *arg)
{
    struct loopback_store *store = arg;
    struct error err;
    server_run(store->server, &err);
    return NULL;
}

/* Starts no thread yet, so that the caller may still fork. */
static inline int loopback_store_listen(struct loopback_store *store, struct error *err)
{
    const struct server_handlers handlers = {
        .arg = store, .tick = loopback_store_tick, .damaged = loopback_store_damaged};

    *store = (struct loopback_store){.address = {"127.0.0.1"}};
    if (key_from_text("a secret for loopback only", &store->key, err) < 0)
        return -1;
    store->server = server_create(&store->key, &handlers, err);
    if (!store->server)
        return -1;
    server_open_space(store->server, "ranks");
    return server_listen(store->server, &store->address, err);
}

static inline int loopback_store_serve(struct loopback_store *store)
{
    return pthread_create(&store->thread, NULL, loopback_store_loop, store);
}

static inline struct store_client *loopback_store_join(struct loopback_store *store,
                                                       struct error *err)
{
    return store_client_connect(&store->address, &store->key, "ranks", clock_now() + SECONDS(60),
                                err);
}

static inline void loopback_store_stop(struct loopback_store *store)
{
    store->stopping = true;
    pthread_join(store->thread, NULL);
    server_destroy(store->server);
}
