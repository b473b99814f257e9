/* The thread that writes. It runs queued statements in order, as many to a transaction as have
 * piled up, and tries a transaction that failed again until it succeeds. */
#pragma once

#include <sqlite3.h>

#include "proto/util/error.h"
#include "proto/util/map.h"

struct writer;

/* A statement's parameter. Zeroed is NULL. */
struct sql_value {
    enum {
        VALUE_NULL,
        VALUE_INTEGER,
        VALUE_TEXT,
    } kind;
    int64_t number; /* the integer, or the length of the text */
    const char *text;
};

static inline struct sql_value integer_value(int64_t number)
{
    return (struct sql_value){VALUE_INTEGER, number, NULL};
}

static inline struct sql_value text_value(const char *text)
{
    return text ? (struct sql_value){VALUE_TEXT, (int64_t)strlen(text), text}
                : (struct sql_value){0};
}

/* How far a worker's messages are stored. It is committed together with them, which is what makes
 * a repeat recognisable after a crash. */
struct worker_mark {
    int64_t seq;
    char run[32];
};

struct writer_news {
    bool committed;
    uint64_t ticket;
    struct map marks; /* worker id to struct worker_mark; the caller frees them */
    bool failing;
    struct error failure;
};

struct db_change {
    size_t statement; /* an index into writer_start's table */
    const struct sql_value *values;
    size_t value_count;
};

/* Takes the connection over. `statements` must outlive the writer; its first entry stores a mark,
 * given the worker, the seq and the run. */
struct writer *writer_start(sqlite3 *connection, const char *const *statements, size_t count,
                            struct error *err);
void writer_stop(struct writer *writer);

void writer_queue(struct writer *writer, const struct db_change *change);
/* Queues a worker's message, which may need no change. Returns how many bytes are waiting. */
size_t writer_queue_marked(struct writer *writer, const struct db_change *change,
                           const char *worker, const struct worker_mark *mark);
/* What is queued between these two goes into one transaction. */
void writer_begin_group(struct writer *writer);
void writer_end_group(struct writer *writer);
/* Returns the ticket of the transaction that will hold everything queued so far. */
uint64_t writer_hurry(struct writer *writer);

int writer_wake_fd(const struct writer *writer);
void writer_collect(struct writer *writer, struct writer_news *news);
