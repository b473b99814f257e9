/* Listening sockets, who is let in, and how soon. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/serve/loop.h"
#include "daemon/serve/network.h"
#include "proto/util/clock.h"

enum {
    ACCEPTS_PER_TURN = 1024
};

static const int64_t newcomer_interval = MILLISECONDS(2);

struct listener {
    struct server *server;
    const struct dialect *dialect;
    struct space *space; /* of a PyTorch port */
    struct network *allowed;
    size_t allowed_count; /* 0 allows everyone */
    int fd;
    struct event readable;
    bool resting;
};

static bool allows(const struct listener *listener, const union peer *peer)
{
    for (size_t i = 0; i < listener->allowed_count; i++)
        if (network_contains(&listener->allowed[i], &peer->any))
            return true;
    return listener->allowed_count == 0;
}

/* Ports that ask for no key leave an eighth of the connections to the one that does. */
static size_t connection_limit(const struct listener *listener)
{
    size_t limit = listener->server->limits.connections;
    return listener->dialect == &handshake_dialect ? limit : limit - limit / 8;
}

/* So that idle strangers cannot hold every place until their time runs out. */
static bool close_oldest_unfinished(struct server *server, int64_t now)
{
    struct conn *oldest = TAILQ_FIRST(&server->deadlines);
    if (!oldest || now - (oldest->deadline - server->limits.handshake_time) < SECONDS(1))
        return false;
    conn_refuse(oldest, "its handshake is unfinished, and its place is needed");
    return true;
}

static void turn_away(struct listener *listener, int fd, const union peer *peer, const char *why)
{
    log_refusal(listener->server, peer, why);
    if (listener->dialect == &handshake_dialect) {
        struct buf line = {0};
        handshake_turn_away(HANDSHAKE_BUSY, why, &line);
        send(fd, line.data, line.length, MSG_NOSIGNAL);
        buf_free(&line);
    }
    close(fd);
}

static void on_input(evutil_socket_t fd, short what, void *arg);

/* False when the turn is over: the place that was made is free only once the loop settles. */
static bool welcome(struct listener *listener, int fd, const union peer *peer, int64_t now)
{
    struct server *server = listener->server;
    if (!allows(listener, peer)) {
        turn_away(listener, fd, peer, "--torch-allow does not include it");
        return true;
    }
    bool full = server->conn_count >= connection_limit(listener);
    if (full && !close_oldest_unfinished(server, now)) {
        struct error why;
        error_set(&why,
                  "the daemon is at its limit of %zu connections (--max-connections, ulimit -n)",
                  connection_limit(listener));
        turn_away(listener, fd, peer, why.text);
        return true;
    }
    struct conn *conn = conn_create(server, fd, peer, listener->dialect, on_input, now);
    if (listener->space)
        conn->space = listener->space;
    return !full;
}

/* The socket stays readable while accept fails, so the loop would spin. */
static void rest(struct listener *listener, int64_t now)
{
    log_throttled(&listener->server->complaints, "cannot accept a connection for now: %s",
                  strerror(errno));
    close_oldest_unfinished(listener->server, now);
    event_del(&listener->readable);
    listener->resting = true;
}

static void on_readable(evutil_socket_t listening, short what, void *arg)
{
    struct listener *listener = arg;
    int64_t now = clock_now();
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        union peer peer = {0};
        socklen_t size = sizeof peer;
        int fd = accept4(listening, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM))
            rest(listener, now);
        if (fd < 0 || !welcome(listener, fd, &peer, now))
            return;
    }
}

static void accept_waiting(struct server *server)
{
    for (size_t i = 0; i < server->listener_count; i++)
        if (!server->listeners[i]->resting)
            on_readable(server->listeners[i]->fd, EV_READ, server->listeners[i]);
}

/* One pass over thousands of busy workers takes tens of milliseconds, and a status request would
 * need a pass each for its accept, handshake and question. So a long pass stops now and then for
 * the newest connections. Event priorities would do that too, but would let them starve
 * the rest. */
static void on_input(evutil_socket_t fd, short what, void *arg)
{
    struct conn *conn = arg;
    struct server *server = conn->server;
    conn_receive(conn);

    int64_t now = clock_now();
    if (server->newcomers_due && now < server->newcomers_due)
        return;
    if (server->newcomers_due) {
        accept_waiting(server);
        conns_serve_newest(server);
    }
    server->newcomers_due = clock_now() + newcomer_interval;
}

void listeners_resume(struct server *server)
{
    for (size_t i = 0; i < server->listener_count; i++) {
        struct listener *listener = server->listeners[i];
        if (listener->resting)
            listener->resting = event_add(&listener->readable, NULL) < 0;
    }
}

/* Finds a host that lost power within a minute and a half. Accepted sockets inherit this. */
static void keep_alive(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){30}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){10}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){6}, sizeof(int));
}

static struct listener *add_listener(struct server *server, struct address *address,
                                     const struct dialect *dialect, address_check *check,
                                     struct error *err)
{
    int fd = address_listen(address, check, err);
    if (fd < 0)
        return NULL;
    keep_alive(fd);
    struct listener *listener = xcalloc(1, sizeof *listener);
    *listener = (struct listener){.server = server, .dialect = dialect, .fd = fd, .resting = true};
    event_assign(&listener->readable, server->base, fd, EV_READ | EV_PERSIST, on_readable,
                 listener);
    *ARRAY_PUSH(server->listeners, server->listener_count) = listener;
    listeners_resume(server);
    return listener;
}

int server_listen(struct server *server, struct address *address, struct error *err)
{
    return add_listener(server, address, &handshake_dialect, NULL, err) ? 0 : -1;
}

int server_listen_http(struct server *server, struct address *address, struct error *err)
{
    server->http = http_create(server, err);
    return server->http && add_listener(server, address, &http_dialect, NULL, err) ? 0 : -1;
}

static int require_loopback(const struct sockaddr *local, struct error *err)
{
    struct address numeric;
    address_from_socket(local, &numeric);
    if (starts_with(numeric.host, "127.") || streq(numeric.host, "::1"))
        return 0;
    return error_set(err,
                     "%s is not a loopback address, and whoever reaches a PyTorch port can run "
                     "code in its jobs; say who may connect, as in --torch-allow 10.0.0.0/16",
                     numeric.host);
}

int server_listen_torch(struct server *server, struct address *address,
                        const struct strings *allowed_networks, struct error *err)
{
    size_t count = allowed_networks ? allowed_networks->count : 0;
    struct network *allowed = xcalloc(count + 1, sizeof *allowed);
    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        status = network_parse(allowed_networks->at[i], &allowed[i], err);
    address_check *check = count ? NULL : require_loopback;
    struct listener *listener =
        status ? NULL : add_listener(server, address, &torch_dialect, check, err);
    if (!listener) {
        free(allowed);
        return -1;
    }
    char name[ADDRESS_TEXT_SIZE];
    listener->allowed = allowed;
    listener->allowed_count = count;
    listener->space = store_open_space(server->store, address_format(address, name), SPACE_TORCH,
                                       space_limits(server));
    return 0;
}

void listeners_destroy(struct server *server)
{
    for (size_t i = 0; i < server->listener_count; i++) {
        struct listener *listener = server->listeners[i];
        event_del(&listener->readable);
        close(listener->fd);
        free(listener->allowed);
        free(listener);
    }
    free(server->listeners);
}
