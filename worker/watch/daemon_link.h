/* A watcher's connection to the daemon, which it keeps trying to have. Each time that it is without
 * one costs a line in the log. Only daemon_link_close waits. */
#pragma once

#include "worker/agent/uplink.h"
#include "worker/rank/setup.h"
#include "worker/watch/dialer.h"

/* Zeroed but for these is unconnected. */
struct daemon_link {
    const struct setup *setup; /* the server, the host, and the key if `has_key` */
    const char *id, *pool, *key_file;
    bool has_key, loads_key; /* with neither it waits */
    bool needed;             /* most standing workers never see a job, and do not connect */
    bool leave_pending;      /* to end the jobs of an earlier watcher of this id */

    struct uplink uplink;
    struct dialer *dialer;
    int64_t sent_at;
    bool failure_logged;
};

/* The next message, or NULL. After a "welcome", the daemon may know nothing of earlier reports. */
cJSON *daemon_link_next(struct daemon_link *daemon, int64_t now);
/* Whether it is welcome, and the daemon has taken most of what was sent. */
bool daemon_link_is_ready(const struct daemon_link *daemon);
/* Takes `message` over. */
void daemon_link_send(struct daemon_link *daemon, cJSON *message, int64_t now);
/* Also sends a beat when one is due. */
void daemon_link_flush(struct daemon_link *daemon, int64_t now);
void daemon_link_watch(const struct daemon_link *daemon, struct pollset *pollset);
void daemon_link_close(struct daemon_link *daemon, bool say_leave);
