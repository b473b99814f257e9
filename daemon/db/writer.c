#include "daemon/db/writer.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "daemon/db/errors.h"
#include "proto/util/buf.h"
#include "proto/util/clock.h"
#include "proto/util/condition.h"
#include "proto/util/log.h"

/* Rows that nobody is waiting for gather this long. Each commit costs a sync, and an
 * acknowledgement to every worker in it. */
#define LINGER MILLISECONDS(200)
#define RETRY_AFTER MILLISECONDS(500)

enum {
    MARK_STATEMENT = 0,
    ENOUGH_FOR_A_BATCH = 4 << 20,
};

/* Changes lie end to end in one buffer: a head, then each value followed by its text. */
struct change_head {
    size_t statement, value_count;
};

struct write_batch {
    struct buf changes;
    struct map marks;
    bool started, urgent;
};

struct writer {
    sqlite3 *connection;
    sqlite3_stmt **statements;
    size_t statement_count;
    pthread_t thread;
    int wake_fd;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    struct write_batch open;
    uint64_t open_ticket;
    struct writer_news news;
    bool grouping, stopping;
};

static void bind(sqlite3_stmt *statement, int position, const struct sql_value *value)
{
    if (value->kind == VALUE_INTEGER)
        sqlite3_bind_int64(statement, position, value->number);
    else if (value->kind == VALUE_TEXT)
        sqlite3_bind_text(statement, position, value->text, (int)value->number, SQLITE_STATIC);
    else
        sqlite3_bind_null(statement, position);
}

static int run_statement(struct writer *writer, sqlite3_stmt *statement, struct error *err)
{
    int code;
    do
        code = sqlite3_step(statement);
    while (code == SQLITE_ROW);
    int status = code == SQLITE_DONE ? 0 : db_error_explain(writer->connection, "write", err);
    sqlite3_reset(statement);
    return status;
}

static int run_changes(struct writer *writer, const struct buf *changes, struct error *err)
{
    for (size_t at = 0; at < changes->length;) {
        struct change_head head;
        memcpy(&head, changes->data + at, sizeof head);
        at += sizeof head;
        sqlite3_stmt *statement = writer->statements[head.statement];
        for (size_t i = 0; i < head.value_count; i++) {
            struct sql_value value;
            memcpy(&value, changes->data + at, sizeof value);
            at += sizeof value;
            value.text = changes->data + at;
            at += value.kind == VALUE_TEXT ? (size_t)value.number : 0;
            bind(statement, (int)i + 1, &value);
        }
        if (run_statement(writer, statement, err) < 0)
            return -1;
    }
    return 0;
}

static int store_marks(struct writer *writer, const struct map *marks, struct error *err)
{
    sqlite3_stmt *statement = writer->statements[MARK_STATEMENT];
    MAP_FOREACH(entry, marks) {
        const struct worker_mark *mark = map_value(entry);
        sqlite3_bind_text(statement, 1, map_key(entry, NULL), -1, SQLITE_STATIC);
        sqlite3_bind_int64(statement, 2, mark->seq);
        sqlite3_bind_text(statement, 3, mark->run, -1, SQLITE_STATIC);
        if (run_statement(writer, statement, err) < 0)
            return -1;
    }
    return 0;
}

static int execute(struct writer *writer, const char *sql, struct error *err)
{
    if (sqlite3_exec(writer->connection, sql, NULL, NULL, NULL) != SQLITE_OK)
        return db_error_explain(writer->connection, "write", err);
    return 0;
}

static int write_batch(struct writer *writer, const struct write_batch *batch, struct error *err)
{
    if (execute(writer, "BEGIN IMMEDIATE", err) == 0 &&
        run_changes(writer, &batch->changes, err) == 0 &&
        store_marks(writer, &batch->marks, err) == 0 && execute(writer, "COMMIT", err) == 0)
        return 0;
    /* On a full disk, folding the log into the database may be all the room that is needed. */
    sqlite3_exec(writer->connection, "ROLLBACK", NULL, NULL, NULL);
    sqlite3_wal_checkpoint_v2(writer->connection, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    return -1;
}

/* Trades an empty batch for the open one. Returns its ticket, or 0 when the writer is to stop and
 * nothing is left. */
static uint64_t take_batch(struct writer *writer, struct write_batch *batch)
{
    pthread_mutex_lock(&writer->lock);
    while (!writer->open.started && !writer->stopping)
        pthread_cond_wait(&writer->changed, &writer->lock);
    int64_t deadline = clock_now() + LINGER;
    while (!writer->open.urgent && !writer->stopping &&
           condition_wait_until(&writer->changed, &writer->lock, deadline))
        continue;
    while (writer->grouping)
        pthread_cond_wait(&writer->changed, &writer->lock);
    struct write_batch empty = {.changes = batch->changes};
    *batch = writer->open;
    writer->open = empty;
    uint64_t ticket = batch->started ? writer->open_ticket++ : 0;
    pthread_mutex_unlock(&writer->lock);
    return ticket;
}

static void announce_commit(struct writer *writer, struct write_batch *batch, uint64_t ticket)
{
    pthread_mutex_lock(&writer->lock);
    struct writer_news *news = &writer->news;
    MAP_FOREACH(entry, &batch->marks) {
        free(map_put_text(&news->marks, map_key(entry, NULL), map_value(entry)));
    }
    news->committed = true;
    news->ticket = ticket;
    news->failing = false;
    pthread_mutex_unlock(&writer->lock);
    map_clear(&batch->marks, NULL);
    eventfd_write(writer->wake_fd, 1);
}

/* Returns false if the writer is to stop rather than try again. */
static bool announce_failure(struct writer *writer, const struct error *failure)
{
    pthread_mutex_lock(&writer->lock);
    writer->news.failing = true;
    writer->news.failure = *failure;
    eventfd_write(writer->wake_fd, 1);
    bool again = !writer->stopping;
    int64_t deadline = clock_now() + RETRY_AFTER;
    while (!writer->stopping && condition_wait_until(&writer->changed, &writer->lock, deadline))
        continue;
    pthread_mutex_unlock(&writer->lock);
    return again;
}

static void batch_free(struct write_batch *batch)
{
    buf_free(&batch->changes);
    map_clear(&batch->marks, free);
}

static void *write_until_stopped(void *arg)
{
    struct writer *writer = arg;
    struct write_batch batch = {0};
    struct error err;
    uint64_t ticket;
    while ((ticket = take_batch(writer, &batch))) {
        while (write_batch(writer, &batch, &err) < 0) {
            if (!announce_failure(writer, &err)) {
                log_error("%s; workers keep the rows that were not stored", err.text);
                batch_free(&batch);
                return NULL;
            }
        }
        announce_commit(writer, &batch, ticket);
        /* While rows pour in, the buffer serves again: fresh pages would each cost a fault. */
        if (batch.changes.length < ENOUGH_FOR_A_BATCH / 4)
            buf_free(&batch.changes);
        batch.changes.length = 0;
    }
    batch_free(&batch);
    return NULL;
}

static void writer_free(struct writer *writer)
{
    for (size_t i = 0; i < writer->statement_count; i++)
        sqlite3_finalize(writer->statements[i]);
    sqlite3_close(writer->connection);
    if (writer->wake_fd >= 0)
        close(writer->wake_fd);
    batch_free(&writer->open);
    map_clear(&writer->news.marks, free);
    pthread_cond_destroy(&writer->changed);
    pthread_mutex_destroy(&writer->lock);
    free((void *)writer->statements);
    free(writer);
}

static int prepare(struct writer *writer, const char *const *statements, struct error *err)
{
    for (size_t i = 0; i < writer->statement_count; i++) {
        if (sqlite3_prepare_v3(writer->connection, statements[i], -1, SQLITE_PREPARE_PERSISTENT,
                               &writer->statements[i], NULL) != SQLITE_OK)
            return db_error_explain(writer->connection, "use", err);
    }
    return 0;
}

/* Signals are the event loop's business, so the thread starts with all of them blocked. */
static int start_thread(struct writer *writer, struct error *err)
{
    writer->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (writer->wake_fd < 0)
        return error_errno(err, "cannot start the database's writer");
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&writer->thread, NULL, write_until_stopped, writer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code ? error_set(err, "cannot start the database's writer: %s", strerror(code)) : 0;
}

struct writer *writer_start(sqlite3 *connection, const char *const *statements, size_t count,
                            struct error *err)
{
    struct writer *writer = xcalloc(1, sizeof *writer);
    writer->connection = connection;
    writer->statements = (sqlite3_stmt **)xcalloc(count, sizeof(sqlite3_stmt *));
    writer->statement_count = count;
    writer->wake_fd = -1;
    writer->open_ticket = 1;
    condition_init(&writer->changed);
    pthread_mutex_init(&writer->lock, NULL);
    if (prepare(writer, statements, err) < 0 || start_thread(writer, err) < 0) {
        writer_free(writer);
        return NULL;
    }
    return writer;
}

void writer_stop(struct writer *writer)
{
    if (!writer)
        return;
    pthread_mutex_lock(&writer->lock);
    writer->stopping = true;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    pthread_join(writer->thread, NULL);
    writer_free(writer);
}

/* With the lock held. */
static void append(struct writer *writer, const struct db_change *change, bool urgent)
{
    struct write_batch *batch = &writer->open;
    if (change) {
        struct change_head head = {change->statement, change->value_count};
        buf_append(&batch->changes, &head, sizeof head);
        for (const struct sql_value *value = change->values;
             value < change->values + change->value_count; value++) {
            buf_append(&batch->changes, value, sizeof *value);
            if (value->kind == VALUE_TEXT)
                buf_append(&batch->changes, value->text, (size_t)value->number);
        }
    }
    urgent |= batch->changes.length >= ENOUGH_FOR_A_BATCH;
    if (!batch->started || (urgent && !batch->urgent))
        pthread_cond_signal(&writer->changed);
    batch->started = true;
    batch->urgent |= urgent;
}

void writer_queue(struct writer *writer, const struct db_change *change)
{
    pthread_mutex_lock(&writer->lock);
    append(writer, change, false);
    pthread_mutex_unlock(&writer->lock);
}

size_t writer_queue_marked(struct writer *writer, const struct db_change *change,
                           const char *worker, const struct worker_mark *mark)
{
    pthread_mutex_lock(&writer->lock);
    append(writer, change, false);
    struct worker_mark *latest = map_ensure_text(&writer->open.marks, worker, sizeof *latest);
    *latest = *mark;
    size_t waiting = writer->open.changes.length;
    pthread_mutex_unlock(&writer->lock);
    return waiting;
}

static void set_grouping(struct writer *writer, bool grouping)
{
    pthread_mutex_lock(&writer->lock);
    writer->grouping = grouping;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
}

void writer_begin_group(struct writer *writer)
{
    set_grouping(writer, true);
}

void writer_end_group(struct writer *writer)
{
    set_grouping(writer, false);
}

uint64_t writer_hurry(struct writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    append(writer, NULL, true);
    uint64_t ticket = writer->open_ticket;
    pthread_mutex_unlock(&writer->lock);
    return ticket;
}

int writer_wake_fd(const struct writer *writer)
{
    return writer->wake_fd;
}

void writer_collect(struct writer *writer, struct writer_news *news)
{
    eventfd_t ignored;
    eventfd_read(writer->wake_fd, &ignored);
    pthread_mutex_lock(&writer->lock);
    *news = writer->news;
    writer->news.committed = false;
    writer->news.marks = (struct map){0};
    pthread_mutex_unlock(&writer->lock);
}
