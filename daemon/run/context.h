/* What every part of the scheduler needs: the way out, the time, and how far the archive is. */
#pragma once

#include "daemon/run/archive.h"
#include "daemon/run/ops.h"
#include "proto/util/clock.h"

struct context {
    struct scheduler_ops ops;
    struct archive archive;
    /* Counts only the time in which the daemon was listening. All deadlines are on this clock, so
     * a stall of the daemon or its machine makes nobody late. */
    int64_t now;
    uint64_t committed; /* the archive's last ticket */
    uint64_t awaited;   /* and the last that anything waits for */
    int64_t awaited_since;
    char *archive_error; /* NULL while it can write */
    int64_t archive_failed_at;
};

/* Hurries the archive, and returns the ticket to wait for. */
uint64_t context_commit(struct context *context);

/* An object with this `type`. */
cJSON *message_create(const char *type);
/* Sends the message and deletes it. */
void message_send(const struct context *context, void *peer, cJSON *message);
/* Prints the value and deletes it. The caller frees the text. */
char *message_to_text(cJSON *value);
