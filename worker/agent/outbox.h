/* Messages that must reach the daemon's database, kept until it acknowledges them. No I/O. */
#pragma once

#include "proto/util/json.h"

/* Zeroed is empty. */
struct outbox {
    struct outbox_message *first, *last;
    struct outbox_message *unsent; /* the first that the present connection has not carried */
    int64_t last_seq;
    size_t bytes;
};

/* Numbers the message with "seq", and takes it over. */
void outbox_add(struct outbox *outbox, cJSON *message);
/* The next line to send, or NULL. Borrowed until it is acknowledged. */
const char *outbox_next(struct outbox *outbox);
void outbox_acknowledge(struct outbox *outbox, int64_t seq);
/* For a new connection: everything kept is sent again. */
void outbox_rewind(struct outbox *outbox);
/* Producers that can wait should. */
bool outbox_is_full(const struct outbox *outbox);
void outbox_free(struct outbox *outbox);
