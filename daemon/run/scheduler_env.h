/* What every part of the scheduler needs: the way out, the time, and how far storage is. */
#pragma once

#include "daemon/run/scheduler_io.h"
#include "daemon/run/storage.h"
#include "proto/util/clock.h"

/* A parsed line, with its text. */
struct message {
    const char *type;
    const cJSON *body;
    const char *line;
    size_t length;
};

struct scheduler_env {
    struct scheduler_io io;
    struct storage storage;
    /* Counts only the time in which the daemon was listening. All deadlines are on this clock, so
     * a stall of the daemon or its machine makes nobody late. */
    int64_t now;
    uint64_t committed; /* storage's last ticket */
    uint64_t awaited;   /* and the last that anything waits for */
    int64_t awaited_since;
    char *storage_error; /* NULL while it can write */
    int64_t storage_failed_at;
};

/* Hurries storage, and returns the ticket to wait for. */
uint64_t scheduler_env_commit(struct scheduler_env *env);

/* An object with this `type`. */
cJSON *message_create(const char *type);
/* Sends the message and deletes it. */
void message_send(const struct scheduler_env *env, void *peer, cJSON *message);
/* Prints the value and deletes it. The caller frees the text. */
char *message_to_text(cJSON *value);
