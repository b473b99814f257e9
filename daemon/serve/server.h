/* The event loop: listeners, connections, the handshake and the limits on all three. Store
 * traffic is served here; control lines go to the handlers. All of that is on one thread. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/text.h"
#include "proto/wire/address.h"
#include "proto/wire/key.h"

struct server;
struct conn;

struct server_handlers {
    void *arg;
    /* A peer was admitted to control, with the launch key of the token `launch` or, if that is
     * NULL, with the shared key. Returns the session that the others get. */
    void *(*opened)(void *arg, struct conn *conn, const struct address *peer, const char *launch);
    /* One line without its newline, valid during the call. */
    void (*line)(void *arg, void *session, const char *line, size_t length, int64_t now);
    /* Once per session, from the loop, never under another handler. The conn is then gone. */
    void (*closed)(void *arg, void *session, const char *why, int64_t now);
    /* Every SERVER_TICK_MS. */
    void (*tick)(void *arg, int64_t now);
    /* Appends the status document of `run` (NULL: the latest), for HTTP. False if there is none. */
    bool (*status)(void *arg, const char *run, struct buf *out);
    /* Appends an array of the results of all unfinished jobs, for HTTP. */
    void (*jobs)(void *arg, struct buf *out);
    /* Appends the fleet's status for HTTP: of `hosts`, which is a host list, or of all for NULL.
     * With `before` above 0, it also has the `runs` before that one. False for a bad list. */
    bool (*fleet)(void *arg, const char *hosts, int64_t before, struct buf *out);
    /* A record was damaged on its way to or from `session` or, if that is NULL, a client of
     * `space`. That connection is about to be closed. */
    void (*damaged)(void *arg, void *session, const char *space, int64_t now);
    /* Whether a launch key is good for `space` or, if that is NULL, for control. */
    int (*check_launch)(void *arg, const char *launch, const char *space, struct error *err);
};

enum {
    SERVER_TICK_MS = 25
};

/* Past one of these, the client that passed it is closed, and the log says why. */
struct server_limits {
    size_t connections;     /* in all; lowered to fit the limit on open files */
    int64_t handshake_time; /* to prove the key, and for a record to arrive whole */
    size_t line_bytes;      /* of one control line */
    size_t unsent_bytes;    /* for one client */
    size_t buffered_bytes;  /* unfinished requests and unsent replies of all clients together */
    size_t space_keys, space_bytes; /* in one key space */
};

extern const struct server_limits server_default_limits;

struct server *server_create(const struct key *key, const struct server_handlers *handlers,
                             struct error *err);
/* Closes what is still open, so the `closed` handler must still work. */
void server_destroy(struct server *server);
/* Call before listening. */
void server_set_limits(struct server *server, const struct server_limits *limits);

/* Each writes the port it got back into `address`. */
int server_listen(struct server *server, struct address *address, struct error *err);
/* With no allowed networks, only on a loopback address. */
int server_listen_torch(struct server *server, struct address *address,
                        const struct strings *allowed_networks, struct error *err);
int server_listen_http(struct server *server, struct address *address, struct error *err);

/* Calls back whenever `fd` is readable: how another thread wakes the loop. */
void server_watch(struct server *server, int fd, void (*readable)(void *arg, int64_t now),
                  void *arg);
/* Until SIGINT, SIGTERM or server_stop. */
int server_run(struct server *server, struct error *err);
void server_stop(struct server *server);

/* A task's key space exists from open to drop. Dropping closes its clients. */
void server_open_space(struct server *server, const char *name);
void server_drop_space(struct server *server, const char *name);
/* Answers a control request of type "store". The caller owns the reply. */
cJSON *server_store_request(struct server *server, const cJSON *request, int64_t now,
                            struct error *err);

/* Adds the newline. A peer that lets too much pile up unsent is closed. */
void conn_send_line(struct conn *conn, const char *line, size_t length);
/* Sends what is queued if it can, then closes. */
void conn_close(struct conn *conn, const char *why);
/* Back-pressure: a paused connection delivers no lines. */
void conn_pause(struct conn *conn, bool paused);
