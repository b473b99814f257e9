/* Bytes in and out. A request and its reply cost three system calls: the wait, one read into a
 * buffer that all connections share, and one send. Only what is left over is kept per connection.
 *
 * A connection is never freed under a caller: closing marks it, and conns_settle does the rest. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/serve/loop.h"
#include "proto/util/clock.h"
#include "proto/util/units.h"

/* For how long one connection is served before the others get their turn. */
static const int64_t turn_length = MILLISECONDS(1);
/* Closing tens of thousands of connections takes the kernel most of a second. */
static const int64_t longest_settling = MILLISECONDS(50);
enum {
    NEWCOMERS = 4
};

static void unsettle(struct conn *conn)
{
    if (!conn->unsettled)
        TAILQ_INSERT_TAIL(&conn->server->unsettled, conn, in_unsettled);
    conn->unsettled = true;
}

static void set_backlogged(struct conn *conn, bool backlogged)
{
    if (backlogged && !conn->backlogged)
        TAILQ_INSERT_TAIL(&conn->server->backlog, conn, in_backlog);
    else if (!backlogged && conn->backlogged)
        TAILQ_REMOVE(&conn->server->backlog, conn, in_backlog);
    conn->backlogged = backlogged;
}

void conn_postpone(struct conn *conn)
{
    set_backlogged(conn, !conn->why);
}

void conn_set_deadline(struct conn *conn, int64_t now)
{
    conn_clear_deadline(conn);
    conn->deadline = now + conn->server->limits.handshake_time;
    TAILQ_INSERT_TAIL(&conn->server->deadlines, conn, in_deadlines);
}

void conn_clear_deadline(struct conn *conn)
{
    if (conn->deadline)
        TAILQ_REMOVE(&conn->server->deadlines, conn, in_deadlines);
    conn->deadline = 0;
}

void conn_close(struct conn *conn, const char *why)
{
    if (conn->why)
        return;
    conn->why = xstrdup(why ? why : "closed");
    conn->server->conn_count--;
    conn->server->buffered -= conn->charged;
    conn->charged = 0;
    conn_clear_deadline(conn);
    set_backlogged(conn, false);
    unsettle(conn);
}

void log_refusal(struct server *server, const union peer *peer, const char *why)
{
    struct address address;
    char text[ADDRESS_TEXT_SIZE];
    address_from_socket(&peer->any, &address);
    log_throttled(&server->complaints, "closed the connection from %s: %s",
                  address_format(&address, text), why);
}

void conn_refuse(struct conn *conn, const char *format, ...)
{
    if (conn->why)
        return;
    char why[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    log_refusal(conn->server, &conn->peer, why);
    conn_close(conn, why);
}

/* When all buffers together are over the limit, the client that holds the most has to go. */
static void charge(struct conn *conn)
{
    struct server *server = conn->server;
    size_t unopened = conn->records ? conn->records->unopened.length : 0;
    size_t held = conn->why ? 0 : unopened + conn->input.length + conn->output.length;
    server->buffered = server->buffered - conn->charged + held;
    conn->charged = held;
    while (server->buffered > server->limits.buffered_bytes) {
        struct conn *largest = conn, *other;
        TAILQ_FOREACH(other, &server->all, in_all)
            if (other->charged > largest->charged)
                largest = other;
        conn_refuse(largest,
                    "all buffers together passed their limit of %zu bytes, and its %zu "
                    "are the most",
                    server->limits.buffered_bytes, largest->charged);
    }
}

void conn_seal(struct conn *conn, const struct records *records)
{
    conn->records = xcalloc(1, sizeof *conn->records);
    *conn->records = *records;
}

/* Refuses the client if `more` bytes would be too many. */
static bool has_room(struct conn *conn, size_t more)
{
    size_t limit = conn->server->limits.unsent_bytes;
    if (!conn->output_closed && conn->output.length - conn->sent + more > limit)
        conn_refuse(conn, "its unread replies would pass the limit of %zu bytes", limit);
    return !conn->why && !conn->output_closed;
}

static void queue_output(struct conn *conn, const void *bytes, size_t length)
{
    if (conn->records)
        records_write(conn->records, bytes, length, &conn->output);
    else
        buf_append(&conn->output, bytes, length);
    unsettle(conn);
    charge(conn);
}

void conn_write(struct conn *conn, const void *bytes, size_t length)
{
    if (has_room(conn, length))
        queue_output(conn, bytes, length);
}

/* A run's result is one line, and may itself be longer than the limit. */
void conn_send_line(struct conn *conn, const char *line, size_t length)
{
    if (!has_room(conn, 0))
        return;
    queue_output(conn, line, length);
    queue_output(conn, "\n", 1);
}

static void flush(struct conn *conn);

static void on_writable(evutil_socket_t fd, short what, void *arg)
{
    flush(arg);
}

static void await_room(struct conn *conn, bool wanted)
{
    if (wanted && !conn->writable) {
        conn->writable =
            event_new(conn->server->base, conn->fd, EV_WRITE | EV_PERSIST, on_writable, conn);
        if (!conn->writable || event_add(conn->writable, NULL) < 0)
            conn_refuse(conn, "the event loop cannot watch it");
    } else if (!wanted && conn->writable) {
        event_free(conn->writable);
        conn->writable = NULL;
    }
}

static void flush(struct conn *conn)
{
    struct buf *output = &conn->output;
    if (conn->records)
        records_flush(conn->records, output);
    if (!output->length)
        return;
    ssize_t sent =
        send(conn->fd, output->data + conn->sent, output->length - conn->sent, MSG_NOSIGNAL);
    if (sent >= 0)
        conn->sent += (size_t)sent;
    else if (errno != EAGAIN && errno != EINTR)
        conn->output_closed = true;

    if (conn->output_closed || conn->sent == output->length) {
        buf_free(output);
        conn->sent = 0;
        if (conn->finishing)
            conn_close(conn, "answered");
    } else if (conn->sent > output->length / 2) {
        buf_consume(output, conn->sent);
        conn->sent = 0;
    }
    await_room(conn, output->length > 0);
    charge(conn);
}

/* Returns how much of the input it used. */
static size_t take_turn(struct conn *conn, struct slice input)
{
    int64_t start = clock_now(), now = start;
    size_t used = 0;
    while (!conn->why && !conn->paused) {
        struct slice rest = {input.data + used, input.length - used};
        size_t length = conn->dialect->consume(conn, rest, now);
        used += length;
        if (length == 0 || used == input.length)
            break;
        now = clock_now();
        if (now - start > turn_length) {
            set_backlogged(conn, !conn->why && !conn->paused);
            break;
        }
    }
    return used;
}

static void serve(struct conn *conn, struct slice fresh)
{
    struct buf *input = &conn->input;
    if (input->length) {
        buf_append(input, fresh.data, fresh.length);
        buf_consume(input, take_turn(conn, (struct slice){input->data, input->length}));
        if (!input->length)
            buf_free(input);
    } else if (fresh.length) {
        size_t used = take_turn(conn, fresh);
        if (used < fresh.length && !conn->why)
            buf_append(input, fresh.data + used, fresh.length - used);
    }
    charge(conn);
    if (!conn->writable)
        flush(conn);
}

static void refuse_damaged(struct conn *conn, const char *why, int64_t now)
{
    conn_refuse(conn, "%s", why);
    conn->dialect->damaged(conn, now);
}

void conns_expire(struct server *server, int64_t now)
{
    char time[UNITS_TEXT_SIZE];
    struct error why;
    for (struct conn *conn; (conn = TAILQ_FIRST(&server->deadlines)) && conn->deadline <= now;) {
        const char *opening = conn->dialect == &http_dialect ? "request" : "handshake";
        error_set(&why, "it did not finish its %s within %s", conn->records ? "record" : opening,
                  units_format_duration(server->limits.handshake_time, time));
        if (conn->records)
            refuse_damaged(conn, why.text, now);
        else
            conn_refuse(conn, "%s", why.text);
    }
}

/* What follows a record that was cut may be too little to complete it, and so to fail it. */
static void time_unfinished_record(struct conn *conn)
{
    if (!conn->records || conn->why)
        return;
    if (!records_unfinished(conn->records) || conn->paused || conn->backlogged)
        conn_clear_deadline(conn);
    else if (!conn->deadline)
        conn_set_deadline(conn, clock_now());
}

static void serve_records(struct conn *conn, struct slice wire)
{
    struct buf *opened = &conn->server->opened;
    struct error err;
    opened->length = 0;
    if (records_read(conn->records, wire.data, wire.length, opened, &err) < 0) {
        refuse_damaged(conn, err.text, clock_now());
        return;
    }
    if (opened->length)
        conn_clear_deadline(conn);
    serve(conn, (struct slice){opened->data, opened->length});
    time_unfinished_record(conn);
}

/* Reads nothing while there is a backlog, so every request is run before the end of the stream. */
void conn_receive(struct conn *conn)
{
    if (conn->why || conn->backlogged || conn->paused)
        return;
    ssize_t got = recv(conn->fd, conn->server->scratch, READ_SIZE, 0);
    if (got > 0)
        (conn->records ? serve_records : serve)(conn,
                                                (struct slice){conn->server->scratch, (size_t)got});
    else if (conn->records && records_unfinished(conn->records) &&
             (got == 0 || errno == ECONNRESET))
        refuse_damaged(conn, "a record was cut short", clock_now());
    else if (got == 0 && conn->finishing)
        conn_pause(conn, true);
    else if (got == 0)
        conn_close(conn, "the connection was closed");
    else if (errno != EAGAIN && errno != EINTR)
        conn_close(conn, strerror(errno));
}

void conns_serve_newest(struct server *server)
{
    struct conn *conn = TAILQ_LAST(&server->all, conn_list);
    for (int i = 0; conn && i < NEWCOMERS; i++, conn = TAILQ_PREV(conn, conn_list, in_all)) {
        if (!conn->writable)
            flush(conn);
        conn_receive(conn);
    }
}

static void watch_input(struct conn *conn)
{
    if (event_add(&conn->readable, NULL) < 0)
        conn_refuse(conn, "the event loop cannot watch it");
}

void conn_pause(struct conn *conn, bool paused)
{
    if (conn->why || conn->paused == paused)
        return;
    conn->paused = paused;
    set_backlogged(conn, !paused && conn->input.length);
    time_unfinished_record(conn);
    if (paused)
        event_del(&conn->readable);
    else
        watch_input(conn);
}

struct conn *conn_create(struct server *server, int fd, const union peer *peer,
                         const struct dialect *dialect, event_callback_fn on_input, int64_t now)
{
    struct conn *conn = xcalloc(1, sizeof *conn);
    *conn = (struct conn){.server = server, .dialect = dialect, .peer = *peer, .fd = fd};
    TAILQ_INSERT_TAIL(&server->all, conn, in_all);
    server->conn_count++;
    conn_set_deadline(conn, now);
    event_assign(&conn->readable, server->base, fd, EV_READ | EV_PERSIST, on_input, conn);
    watch_input(conn);
    return conn;
}

static void conn_destroy(struct conn *conn)
{
    if (conn->dialect->closed)
        conn->dialect->closed(conn, clock_now());
    TAILQ_REMOVE(&conn->server->all, conn, in_all);
    event_del(&conn->readable);
    await_room(conn, false);
    close(conn->fd);
    buf_free(&conn->input);
    buf_free(&conn->output);
    if (conn->records)
        records_free(conn->records);
    free(conn->records);
    free(conn->why);
    free(conn);
}

static void serve_backlog(struct server *server)
{
    size_t turns = 0;
    struct conn *conn;
    TAILQ_FOREACH(conn, &server->backlog, in_backlog)
        turns++;
    while (turns-- && (conn = TAILQ_FIRST(&server->backlog))) {
        set_backlogged(conn, false);
        if (conn->input.length)
            serve(conn, (struct slice){0});
        time_unfinished_record(conn);
    }
}

void conns_settle(struct server *server)
{
    server->newcomers_due = 0;
    serve_backlog(server);
    int64_t deadline = clock_now() + longest_settling;
    struct conn *conn;
    while ((conn = TAILQ_FIRST(&server->unsettled)) && clock_now() < deadline) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE move the head */
        if (!conn->writable || conn->why)
            flush(conn);
        TAILQ_REMOVE(&server->unsettled, conn, in_unsettled);
        conn->unsettled = false;
        if (conn->why)
            conn_destroy(conn);
    }
}
