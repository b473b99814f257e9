/* The handshake, and the two things that may follow it: control lines and store requests. */
#include <stdlib.h>

#include "daemon/serve/loop.h"

/* The length of the first line with its newline, or 0 if that has not arrived or is too far. */
static size_t measure_line(struct conn *conn, struct slice input, size_t limit)
{
    const char *end = memchr(input.data + conn->searched, '\n', input.length - conn->searched);
    size_t length = end ? (size_t)(end - input.data) : input.length;
    conn->searched = end ? 0 : length;
    if (length > limit) {
        conn_refuse(conn, "a line is over the limit of %zu bytes", limit);
        return 0;
    }
    return end ? length + 1 : 0;
}

static size_t consume_line(struct conn *conn, struct slice input, int64_t now)
{
    const struct server_handlers *handlers = &conn->server->handlers;
    size_t length = measure_line(conn, input, conn->server->limits.line_bytes);
    if (length)
        handlers->line(handlers->arg, conn->session, input.data, length - 1, now);
    return length;
}

static void close_session(struct conn *conn, int64_t now)
{
    const struct server_handlers *handlers = &conn->server->handlers;
    handlers->closed(handlers->arg, conn->session, conn->why, now);
}

static void report_session(struct conn *conn, int64_t now)
{
    const struct server_handlers *handlers = &conn->server->handlers;
    handlers->damaged(handlers->arg, conn->session, NULL, now);
}

static const struct dialect control_dialect = {consume_line, close_session, report_session};

static size_t consume_request(struct conn *conn, struct slice input, int64_t now)
{
    struct c10d_request request;
    struct error err;
    int found = c10d_parse(&conn->parser, input.data, input.length, &request, &err);
    if (found == 0)
        return 0;
    int status = found < 0 ? -1 : store_execute(conn->client, &request, now, &err);
    if (status < 0)
        conn_refuse(conn, "%s", err.text);
    else if (status == STORE_LATER)
        conn_postpone(conn);
    return status == 0 ? request.size : 0;
}

static void detach_client(struct conn *conn, int64_t now)
{
    store_detach(conn->client, now);
}

static void report_client(struct conn *conn, int64_t now)
{
    const struct server_handlers *handlers = &conn->server->handlers;
    handlers->damaged(handlers->arg, NULL, store_space_of(conn->client), now);
}

static const struct dialect store_dialect = {consume_request, detach_client, report_client};

/* To `space`, or to control if that is NULL. */
static void admit(struct conn *conn, struct space *space, const char *launch, int64_t now)
{
    const struct server_handlers *handlers = &conn->server->handlers;
    struct address peer;
    address_from_socket(&conn->peer.any, &peer);
    conn_clear_deadline(conn);
    conn->dialect = space ? &store_dialect : &control_dialect;
    if (space)
        conn->client = store_attach(space, conn, &peer, now);
    else
        conn->session = handlers->opened(handlers->arg, conn, &peer, launch);
}

static void free_handshake(struct conn *conn, int64_t now)
{
    if (conn->handshake)
        handshake_free(conn->handshake);
    free(conn->handshake);
}

static const char *launch_of(const struct handshake *handshake)
{
    return handshake->key.launch[0] ? handshake->key.launch : NULL;
}

/* Only a peer that has proved its key learns whether a launch or a space exists. */
static int check_admission(const struct conn *conn, bool more_came, struct space **space,
                           struct error *err)
{
    const struct server_handlers *handlers = &conn->server->handlers;
    const char *name = conn->handshake->space, *launch = launch_of(conn->handshake);
    if (more_came)
        return error_set(err, "bytes followed its proof before the daemon had answered");
    if (launch && handlers->check_launch(handlers->arg, launch, name, err) < 0)
        return -1;
    *space = name ? store_find_space(conn->server->store, name, SPACE_TASK) : NULL;
    if (name && !*space)
        return error_set(err, "there is no key space \"%s\"; its task is over", name);
    return 0;
}

static void finish_handshake(struct conn *conn, bool more_came, int64_t now)
{
    struct handshake *handshake = conn->handshake;
    struct space *space = NULL;
    struct buf answer = {0};
    struct error err;
    bool admitted = check_admission(conn, more_came, &space, &err) == 0;
    handshake_answer(handshake, admitted ? NULL : err.text, &answer);
    conn_write(conn, answer.data, answer.length);
    buf_free(&answer);
    if (!admitted) {
        conn_refuse(conn, "%s", err.text);
        return;
    }
    conn_seal(conn, &handshake->records);
    admit(conn, space, launch_of(handshake), now);
    handshake_free(handshake);
    free(handshake);
}

static size_t consume_handshake(struct conn *conn, struct slice input, int64_t now)
{
    if (!conn->handshake && !handshake_may_be_greeting(input.data, input.length)) {
        conn_refuse(conn, "not a pgstore greeting%s",
                    *input.data == C10D_VALIDATE ? "; PyTorch needs a --torch-listen port" : "");
        return 0;
    }
    size_t length = measure_line(conn, input, HANDSHAKE_MAX_LINE);
    if (!length)
        return 0;
    if (!conn->handshake)
        conn->handshake = xcalloc(1, sizeof *conn->handshake);

    struct buf answer = {0};
    struct error err;
    enum handshake_result result = handshake_daemon_step(conn->handshake, &conn->server->key,
                                                         input.data, length - 1, &answer, &err);
    conn_write(conn, answer.data, answer.length);
    buf_free(&answer);
    if (result == HANDSHAKE_REFUSED)
        conn_refuse(conn, "%s", err.text);
    else if (result == HANDSHAKE_DONE)
        finish_handshake(conn, input.length > length, now);
    return length;
}

const struct dialect handshake_dialect = {consume_handshake, free_handshake};

static size_t consume_magic(struct conn *conn, struct slice input, int64_t now)
{
    static const char validate[] = {C10D_VALIDATE, '\xce', '\xf7', '\x85', '\x3c'};
    if (memcmp(input.data, validate, MIN_OF(input.length, sizeof validate)) != 0) {
        /* Older releases open with any one of their twelve operations. */
        bool older = (unsigned char)*input.data < 12;
        conn_refuse(conn, "%s; this port serves PyTorch 2.3 and later",
                    older ? "it looks like PyTorch 2.2 or older" : "not a TCPStore client");
        return 0;
    }
    if (input.length < sizeof validate)
        return 0;
    admit(conn, conn->space, NULL, now);
    return consume_request(conn, input, now);
}

const struct dialect torch_dialect = {consume_magic, NULL};
