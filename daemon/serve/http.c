/* The read-only web view: one GET a connection. It is a dialect like any other, rather than a
 * library's server, so that its clients come under the same limits as the rest. */
#include <ctype.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/serve/loop.h"
#include "daemon/serve/renderer.h"
#include "proto/report/metrics.h"
#include "proto/report/page.h"
#include "proto/util/clock.h"

enum {
    MAX_HEAD = 16384,
    REFRESH_SECONDS = 3,
    /* These clients show no key, so they get at most one part in this many of the time. */
    TIME_SHARE = 4,
};

#define PLAIN_TEXT "text/plain; charset=utf-8"

static cJSON *parse(const struct buf *text)
{
    struct error ignored;
    return json_parse(text->data, text->length, &ignored);
}

static void render_page(struct buf *out, const struct buf *status)
{
    cJSON *document = parse(status);
    struct result result = result_from_json(document);
    cJSON *jobs = cJSON_DetachItemFromObjectCaseSensitive(document, "jobs");
    cJSON_Delete(document);
    page_render(out, &result,
                &(struct page_options){.jobs = jobs, .refresh_seconds = REFRESH_SECONDS});
    cJSON_Delete(jobs);
    result_free(&result);
}

static void render_metrics(struct buf *out, const struct buf *status)
{
    cJSON *document = parse(status);
    struct result result = result_from_json(document);
    cJSON_Delete(document);
    metrics_render(out, &result);
    result_free(&result);
}

static void render_all_metrics(struct buf *out, const struct buf *status_and_jobs)
{
    cJSON *both = parse(status_and_jobs);
    struct result latest = result_from_json(cJSON_GetArrayItem(both, 0));
    metrics_render_with_jobs(out, &latest, cJSON_GetArrayItem(both, 1));
    cJSON_Delete(both);
    result_free(&latest);
}

static void render_json(struct buf *out, const struct buf *status)
{
    buf_append(out, status->data, status->length);
    buf_puts(out, "\n");
}

static const struct route {
    const char *path, *type;
    render_function *render;
    /* Optional, for when no run is named. It is given [the status, the unfinished jobs]. */
    render_function *render_all;
} routes[] = {
    {"/", "text/html; charset=utf-8", render_page},
    {"/result.json", "application/json", render_json},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", render_metrics, render_all_metrics},
};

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

/* In place. A "%" that starts no escape stands for itself, as does one that would end the text. */
static char *percent_decode(char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++) {
        bool escape = *from == '%' && isxdigit((unsigned char)from[1]) &&
                      isxdigit((unsigned char)from[2]) && !starts_with(from, "%00");
        char digits[3] = {0};
        memcpy(digits, from + 1, escape ? 2 : 0);
        *to++ = (char)(escape ? strtol(digits, NULL, 16) : *from);
        from += escape ? 2 : 0;
    }
    *to = '\0';
    return text;
}

/* A run's id or a job's name. */
static const char *requested_run(char *query)
{
    while (query) {
        char *field = strsep(&query, "&");
        if (starts_with(field, "run="))
            return percent_decode(field + strlen("run="));
    }
    return NULL;
}

static bool gather(const struct server_handlers *handlers, const char *run, bool with_jobs,
                   struct buf *out)
{
    buf_puts(out, with_jobs ? "[" : "");
    if (!handlers->status(handlers->arg, run, out))
        return false;
    if (with_jobs) {
        buf_puts(out, ",");
        handlers->jobs(handlers->arg, out);
        buf_puts(out, "]");
    }
    return true;
}

static void start_rendering(const struct http_request *request, const char *run)
{
    const struct server_handlers *handlers = &request->conn->server->handlers;
    struct http *http = request->conn->server->http;
    struct buf status = {0};
    bool has_time = http->busy_until <= request->began + SECONDS(2);
    bool all = !run && request->route->render_all;
    render_function *render = all ? request->route->render_all : request->route->render;
    if (has_time && !gather(handlers, run, all, &status)) {
        buf_free(&status);
        refuse(request, "404 Not Found", "", "there is no such run\n");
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
    TAILQ_FOREACH(conn, &server->probation, in_probation)
        if (conn->dialect == &http_dialect && !conn->finishing)
            conn_pause(conn, false);
}

static void respond(struct conn *conn, char *line, int64_t now)
{
    const char *method = strsep(&line, " ");
    char *query = strsep(&line, " ");
    const char *path = strsep(&query, "?");
    struct http_request request = {conn, !streq(method, "HEAD"), .began = now};
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (streq(path, routes[i].path))
            request.route = &routes[i];
    if (!line || !starts_with(line, "HTTP/1."))
        refuse(&request, "400 Bad Request", "", "that is not HTTP/1\n");
    else if (!streq(method, "GET") && !streq(method, "HEAD"))
        refuse(&request, "405 Method Not Allowed", "Allow: GET, HEAD\r\n",
               "this view is read-only\n");
    else if (!request.route)
        refuse(&request, "404 Not Found", "", "try /, /result.json or /metrics\n");
    else
        start_rendering(&request, requested_run(query));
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
    conn_start_probation(conn, now);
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
