/* The read-only web view: one GET a connection. It is a dialect like any other, rather than a
 * library's server, so that its clients come under the same limits as the rest. */
#include <ctype.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/serve/loop.h"
#include "daemon/serve/routes.h"
#include "proto/util/clock.h"

enum {
    MAX_HEAD = 16384,
    /* These clients show no key, so they get at most one part in this many of the time. */
    TIME_SHARE = 4,
};

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct http_request {
    struct conn *conn; /* NULL once it is gone */
    bool wants_body;
    const struct route *route;
    int64_t began;
};

struct http {
    struct renderer renderer;
    struct http_request request; /* that is being rendered */
    int done_fd;
    struct event done;
    int64_t busy_until;
};

static void answer(const struct http_request *request, const char *status, const char *type,
                   const char *extra_header, struct slice body)
{
    char *head =
        xasprintf("HTTP/1.1 %s\r\n"
                  "Content-Type: %s\r\n"
                  "Content-Length: %zu\r\n"
                  "Content-Security-Policy: default-src 'none'; style-src 'unsafe-inline'; "
                  "img-src data:\r\n"
                  "X-Content-Type-Options: nosniff\r\n"
                  "Cache-Control: no-store\r\n"
                  "Connection: close\r\n"
                  "%s\r\n",
                  status, type, body.length, extra_header);
    conn_write(request->conn, head, strlen(head));
    if (request->wants_body)
        conn_write(request->conn, body.data, body.length);
    free(head);
}

static void refuse(const struct http_request *request, const char *status, const char *extra_header,
                   const char *line)
{
    answer(request, status, PLAIN_TEXT, extra_header, (struct slice){line, strlen(line)});
}

static void start_rendering(const struct http_request *request, char *query)
{
    const struct server_handlers *handlers = &request->conn->server->handlers;
    struct http *http = request->conn->server->http;
    struct buf status = {0};
    bool has_time = http->busy_until <= request->began + SECONDS(2);
    render_function *render =
        has_time ? route_gather(request->route, handlers, query, &status) : NULL;
    if (has_time && !render) {
        buf_free(&status);
        refuse(request, "404 Not Found", "", request->route->not_found);
    } else if (has_time && renderer_start(&http->renderer, render, status, http->done_fd)) {
        http->request = *request;
    } else {
        refuse(request, "503 Service Unavailable", "Retry-After: 2\r\n", "too many requests\n");
    }
}

static void on_rendered(evutil_socket_t fd, short what, void *arg)
{
    struct server *server = arg;
    struct http *http = server->http;
    const struct http_request *request = &http->request;
    struct buf page = renderer_finish(&http->renderer);
    if (request->conn)
        answer(request, "200 OK", request->route->type, "", (struct slice){page.data, page.length});
    buf_free(&page);
    http->busy_until =
        MAX_OF(http->busy_until, request->began) + TIME_SHARE * (clock_now() - request->began);
    struct conn *conn;
    TAILQ_FOREACH(conn, &server->deadlines, in_deadlines)
        if (conn->dialect == &http_dialect && !conn->finishing)
            conn_pause(conn, false);
}

static void respond(struct conn *conn, char *line, int64_t now)
{
    const char *method = strsep(&line, " ");
    char *query = strsep(&line, " ");
    const char *path = strsep(&query, "?");
    struct http_request request = {conn, !streq(method, "HEAD"), route_find(path), now};
    if (!line || !starts_with(line, "HTTP/1."))
        refuse(&request, "400 Bad Request", "", "that is not HTTP/1\n");
    else if (!streq(method, "GET") && !streq(method, "HEAD"))
        refuse(&request, "405 Method Not Allowed", "Allow: GET, HEAD\r\n",
               "this view is read-only\n");
    else if (!request.route)
        refuse(&request, "404 Not Found", "",
               "try /, /fleet, /result.json, /hosts.json or /metrics\n");
    else
        start_rendering(&request, query);
}

static size_t consume_http(struct conn *conn, struct slice input, int64_t now)
{
    if (conn->finishing)
        return input.length;
    if (!isupper((unsigned char)*input.data)) {
        conn_refuse(conn, "not plain HTTP");
        return 0;
    }
    size_t length = MIN_OF(input.length, MAX_HEAD);
    if (!memmem(input.data, length, "\n\r\n", 3) && !memmem(input.data, length, "\n\n", 2)) {
        if (length == MAX_HEAD)
            conn_refuse(conn, "its HTTP headers are over the limit of %d bytes", MAX_HEAD);
        return 0;
    }
    if (conn->server->http->renderer.render) {
        conn_pause(conn, true);
        return 0;
    }
    char *request_line = xstrndup(input.data, length);
    request_line[strcspn(request_line, "\r\n")] = '\0';
    conn->finishing = true;
    conn_set_deadline(conn, now);
    respond(conn, request_line, now);
    free(request_line);
    return input.length;
}

static void forget_request(struct conn *conn, int64_t now)
{
    struct http_request *request = &conn->server->http->request;
    if (request->conn == conn)
        request->conn = NULL;
}

const struct dialect http_dialect = {consume_http, forget_request};

struct http *http_create(struct server *server, struct error *err)
{
    int done_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (done_fd < 0) {
        error_errno(err, "cannot prepare to serve HTTP");
        return NULL;
    }
    struct http *http = xcalloc(1, sizeof *http);
    http->done_fd = done_fd;
    event_assign(&http->done, server->base, done_fd, EV_READ | EV_PERSIST, on_rendered, server);
    if (event_add(&http->done, NULL) == 0)
        return http;
    http_destroy(http);
    error_set(err, "the event loop cannot watch another source");
    return NULL;
}

void http_destroy(struct http *http)
{
    if (!http)
        return;
    if (http->renderer.render) {
        struct buf page = renderer_finish(&http->renderer);
        buf_free(&page);
    }
    event_del(&http->done);
    close(http->done_fd);
    free(http);
}
