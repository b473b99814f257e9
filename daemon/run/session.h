/* A control connection, and the kinds of line that arrive on one. */
#pragma once

#include <sys/queue.h>

#include "daemon/run/launches.h"

enum {
    MAX_REPORT_BYTES = 4 << 20,
    MAX_MESSAGE_VALUES = 1 << 19,
};

/* A reply that is owed. A session has at most one, so replies keep the order of their requests. */
struct pending {
    enum {
        PENDING_NOTHING,
        PENDING_STATUS, /* until `deadline`, or until `run` is done */
        PENDING_COMMIT, /* `reply` is true once storage reaches `ticket` */
    } kind;
    char run[RUN_NAME_SIZE];
    bool brief;
    int64_t deadline;
    uint64_t ticket;
    cJSON *reply;
};

struct session {
    struct queue *queue;
    struct launches *launches;
    void *peer;
    char *address;
    struct worker *worker;           /* once it has joined */
    struct watcher_link *watcher;    /* in place of that */
    char launched[RUN_NAME_SIZE];    /* the job of its `watch` request, or empty */
    struct launch_grant *limited_to; /* if it came with a launch key */
    struct launch_grant *announced;  /* by its `launch` request */
    bool closing;
    struct pending pending;
    LIST_ENTRY(session) link;
};

/* worker_messages.c: what workers say. A worker whose message fails is to be refused. */
int worker_messages_join(struct session *session, const struct message *message, struct error *err);
int worker_messages_handle(struct session *session, const struct message *message,
                           struct error *err);
/* Parts the session from its worker, whose ranks are then lost to their tasks. */
void worker_messages_disconnect(struct session *session, const char *why);

/* watcher_messages.c: what watchers say. */
int watcher_messages_join(struct session *session, const struct message *message,
                          struct error *err);
void watcher_messages_handle(struct session *session, const struct message *message);
void watcher_messages_disconnect(struct session *session);

/* requests.c: what pgctl asks. Every request is answered, now or from requests_settle. */
void requests_handle(struct session *session, const struct message *message);
void requests_settle(struct session *session);
void requests_reply_error(struct session *session, const char *why);
