/* The server's data, private to this folder. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <netinet/in.h>
#include <sys/queue.h>

#include "daemon/serve/server.h"
#include "daemon/store/store.h"
#include "proto/util/log.h"
#include "proto/wire/handshake.h"

enum {
    READ_SIZE = 65536
};

union peer {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* What a connection speaks. A handshake is a dialect that ends by handing over to another. */
struct dialect {
    /* Handles the first message and returns its length, or 0 if it has not all arrived. */
    size_t (*consume)(struct conn *conn, struct slice input, int64_t now);
    void (*closed)(struct conn *conn, int64_t now);  /* may be NULL */
    void (*damaged)(struct conn *conn, int64_t now); /* of those that come in records */
};

extern const struct dialect handshake_dialect, torch_dialect, http_dialect;

/* An idle connection holds no buffer, and is all the memory that a client costs here. */
struct conn {
    struct server *server;
    const struct dialect *dialect;
    union {
        struct handshake *handshake;
        void *session;
        struct space *space; /* until a PyTorch client has shown the magic number */
        struct space_client *client;
    };
    union {
        struct c10d_parser parser;
        size_t searched; /* for the end of a line */
    };
    union peer peer;
    int fd;

    struct event readable;
    struct event *writable;  /* only while the socket is full */
    struct records *records; /* once its handshake is done; the open ports have none */
    struct buf input;        /* in clear */
    struct buf output;       /* as it goes on the wire */
    size_t sent;             /* of `output` */
    size_t charged;          /* to the server's `buffered` */

    int64_t deadline; /* 0 unless it is in a handshake or a record */
    char *why;        /* set once it is closing */
    bool paused, backlogged, unsettled;
    bool output_closed; /* the peer takes no more, but what it sent still counts */
    bool finishing;     /* close once the output is sent */
    TAILQ_ENTRY(conn) in_all, in_deadlines, in_backlog, in_unsettled;
};

TAILQ_HEAD(conn_list, conn);

struct server {
    struct event_base *base;
    struct key key;
    struct server_handlers handlers;
    struct server_limits limits;
    struct store *store;
    bool stopping;

    struct listener **listeners;
    struct watcher **watchers;
    size_t listener_count, watcher_count;

    struct conn_list all;
    struct conn_list deadlines; /* in a handshake or a record, soonest deadline first */
    struct conn_list backlog;   /* have input left over from their last turn */
    struct conn_list unsettled; /* to be flushed or freed before the loop sleeps */
    size_t conn_count, buffered;

    struct http *http; /* NULL unless that is served */
    struct log_throttle complaints;
    int64_t newcomers_due; /* when a long pass next stops for new connections */
    char scratch[READ_SIZE];
    struct buf opened; /* the contents of the records in `scratch` */
};

/* The connection starts with a deadline. `on_input` gets it as its argument, and
 * calls conn_receive. */
struct conn *conn_create(struct server *server, int fd, const union peer *peer,
                         const struct dialect *dialect, event_callback_fn on_input, int64_t now);
void conn_receive(struct conn *conn);
/* Offers its input again, after the others have had their turn. */
void conn_postpone(struct conn *conn);
void conn_set_deadline(struct conn *conn, int64_t now);
void conn_clear_deadline(struct conn *conn);
/* From here on, all that it sends and receives is in records. */
void conn_seal(struct conn *conn, const struct records *records);
void conn_write(struct conn *conn, const void *bytes, size_t length);
/* conn_close, for a client that did wrong: the log says who and why. */
void conn_refuse(struct conn *conn, const char *format, ...) PRINTF_LIKE(2);
/* Refuses those whose deadline has passed. */
void conns_expire(struct server *server, int64_t now);
/* Sends and receives for the latest few connections, ahead of the loop. */
void conns_serve_newest(struct server *server);
/* Gives each backlogged connection one turn, sends what is queued, and frees the closed. After
 * long work, some may be left unsettled. */
void conns_settle(struct server *server);

void log_refusal(struct server *server, const union peer *peer, const char *why);
struct http *http_create(struct server *server, struct error *err);
/* After its connections. Accepts NULL. */
void http_destroy(struct http *http);
void listeners_resume(struct server *server);
void listeners_destroy(struct server *server);

static inline struct store_limits space_limits(const struct server *server)
{
    return (struct store_limits){server->limits.space_keys, server->limits.space_bytes};
}
