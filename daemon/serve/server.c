#include <signal.h>
#include <stdlib.h>

#include "daemon/serve/loop.h"
#include "proto/util/clock.h"
#include "proto/util/descriptors.h"

enum {
    /* Kept from clients, so that the database can always open its files. */
    SPARE_DESCRIPTORS = 32
};

const struct server_limits server_default_limits = {
    .connections = 1 << 17,
    .handshake_time = SECONDS(10),
    .line_bytes = 32 << 20,
    .unsent_bytes = 64 << 20,
    .buffered_bytes = 1 << 30,
    .space_keys = 1 << 22,
    .space_bytes = 1 << 30,
};

struct watcher {
    struct event event;
    void (*fired)(void *arg, int64_t now);
    void *arg;
};

static void on_watched(evutil_socket_t fd, short what, void *arg)
{
    const struct watcher *watcher = arg;
    watcher->fired(watcher->arg, clock_now());
}

static void add_watcher(struct server *server, int source, short what, const struct timeval *period,
                        void (*fired)(void *arg, int64_t now), void *arg)
{
    struct watcher *watcher = xcalloc(1, sizeof *watcher);
    *watcher = (struct watcher){.fired = fired, .arg = arg};
    *ARRAY_PUSH(server->watchers, server->watcher_count) = watcher;
    event_assign(&watcher->event, server->base, source, (short)(what | EV_PERSIST), on_watched,
                 watcher);
    if (event_add(&watcher->event, period) < 0) {
        log_error("the event loop cannot watch another source");
        abort();
    }
}

void server_watch(struct server *server, int fd, void (*readable)(void *arg, int64_t now),
                  void *arg)
{
    add_watcher(server, fd, EV_READ, NULL, readable, arg);
}

static void on_tick(void *arg, int64_t now)
{
    struct server *server = arg;
    conns_expire(server, now);
    listeners_resume(server);
    store_tick(server->store, now);
    server->handlers.tick(server->handlers.arg, now);
}

static void on_signal(void *arg, int64_t now)
{
    server_stop(arg);
}

static void store_reply(void *conn, const void *bytes, size_t length)
{
    conn_write(conn, bytes, length);
}

static void store_evict(void *conn, const char *why)
{
    if (why)
        conn_refuse(conn, "%s", why);
    else
        conn_close(conn, "its key space was dropped");
}

void server_set_limits(struct server *server, const struct server_limits *limits)
{
    size_t descriptors = descriptors_raise_limit();
    size_t usable = descriptors - MIN_OF(descriptors / 2, SPARE_DESCRIPTORS);
    server->limits = *limits;
    server->limits.connections = MIN_OF(limits->connections, usable);
}

struct server *server_create(const struct key *key, const struct server_handlers *handlers,
                             struct error *err)
{
    struct event_base *base = event_base_new();
    if (!base) {
        error_errno(err, "cannot start the event loop");
        return NULL;
    }
    struct server *server = xcalloc(1, sizeof *server);
    server->base = base;
    server->key = *key;
    server->handlers = *handlers;
    server->store = store_create(&(struct store_io){store_reply, store_evict});
    TAILQ_INIT(&server->all);
    TAILQ_INIT(&server->deadlines);
    TAILQ_INIT(&server->backlog);
    TAILQ_INIT(&server->unsettled);
    server_set_limits(server, &server_default_limits);

    signal(SIGPIPE, SIG_IGN);
    add_watcher(server, SIGINT, EV_SIGNAL, NULL, on_signal, server);
    add_watcher(server, SIGTERM, EV_SIGNAL, NULL, on_signal, server);
    add_watcher(server, -1, 0, &(struct timeval){.tv_usec = SERVER_TICK_MS * 1000L}, on_tick,
                server);
    return server;
}

void server_destroy(struct server *server)
{
    if (!server)
        return;
    struct conn *conn;
    TAILQ_FOREACH(conn, &server->all, in_all)
        conn_close(conn, "the daemon is stopping");
    while (!TAILQ_EMPTY(&server->unsettled))
        conns_settle(server);
    listeners_destroy(server);
    http_destroy(server->http);
    for (size_t i = 0; i < server->watcher_count; i++) {
        event_del(&server->watchers[i]->event);
        free(server->watchers[i]);
    }
    free(server->watchers);
    store_destroy(server->store);
    buf_free(&server->opened);
    event_base_free(server->base);
    free(server);
}

int server_run(struct server *server, struct error *err)
{
    while (!server->stopping) {
        bool idle = TAILQ_EMPTY(&server->backlog) && TAILQ_EMPTY(&server->unsettled);
        int flags = EVLOOP_ONCE | (idle ? 0 : EVLOOP_NONBLOCK);
        if (event_base_loop(server->base, flags) < 0)
            return error_errno(err, "the event loop failed");
        conns_settle(server);
    }
    return 0;
}

void server_stop(struct server *server)
{
    server->stopping = true;
}

void server_open_space(struct server *server, const char *name)
{
    store_open_space(server->store, name, SPACE_TASK, space_limits(server));
}

void server_drop_space(struct server *server, const char *name)
{
    struct space *space = store_find_space(server->store, name, SPACE_TASK);
    if (space)
        store_drop_space(space);
}

cJSON *server_store_request(struct server *server, const cJSON *request, int64_t now,
                            struct error *err)
{
    return store_answer(server->store, request, now, err);
}
