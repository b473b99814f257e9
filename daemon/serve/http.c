/* The read-only web view: one GET a connection. It is a dialect like any other, rather than a
 * library's server, so that its clients come under the same limits as the rest. */
#include <ctype.h>
#include <stdlib.h>

#include "daemon/serve/loop.h"
#include "proto/report/metrics.h"
#include "proto/report/page.h"
#include "proto/util/clock.h"

enum {
    MAX_HEAD = 16384,
    REFRESH_SECONDS = 3,
    /* These clients show no key, so they get at most one part in this many of the loop's time. */
    TIME_SHARE = 4,
};

#define PLAIN_TEXT "text/plain; charset=utf-8"

static void render_page(struct buf *out, const cJSON *status)
{
    struct result result = result_from_json(status);
    page_render(out, &result, &(struct page_options){.refresh_seconds = REFRESH_SECONDS});
    result_free(&result);
}

static void render_metrics(struct buf *out, const cJSON *status)
{
    struct result result = result_from_json(status);
    metrics_render(out, &result);
    result_free(&result);
}

static void render_json(struct buf *out, const cJSON *status)
{
    json_print(out, status);
    buf_puts(out, "\n");
}

static const struct route {
    const char *path, *type;
    void (*render)(struct buf *out, const cJSON *status);
} routes[] = {
    {"/", "text/html; charset=utf-8", render_page},
    {"/result.json", "application/json", render_json},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", render_metrics},
};

struct response {
    const char *status, *type, *extra_header;
    struct buf body;
};

static struct response failure(const char *status, const char *extra_header, const char *text)
{
    struct response response = {status, PLAIN_TEXT, extra_header};
    buf_printf(&response.body, "%s\n", text);
    return response;
}

/* Run ids have no character that needs escaping, so none is decoded. */
static const char *requested_run(char *query)
{
    while (query) {
        const char *field = strsep(&query, "&");
        if (starts_with(field, "run="))
            return field + strlen("run=");
    }
    return NULL;
}

static struct response render(struct server *server, const struct route *route, const char *run,
                              int64_t now)
{
    if (server->http_busy_until > now + SECONDS(2))
        return failure("503 Service Unavailable", "Retry-After: 2\r\n", "too many requests");
    cJSON *status = server->handlers.status(server->handlers.arg, run, now);
    struct response response = {"200 OK", route->type, ""};
    if (status)
        route->render(&response.body, status);
    else
        response = failure("404 Not Found", "", "there is no such run");
    cJSON_Delete(status);
    server->http_busy_until =
        MAX_OF(server->http_busy_until, now) + TIME_SHARE * (clock_now() - now);
    return response;
}

static struct response respond(struct server *server, const char *method, char *rest, int64_t now)
{
    char *target = strsep(&rest, " ");
    if (!rest || !starts_with(rest, "HTTP/1."))
        return failure("400 Bad Request", "", "that is not HTTP/1");
    if (!streq(method, "GET") && !streq(method, "HEAD"))
        return failure("405 Method Not Allowed", "Allow: GET, HEAD\r\n", "this view is read-only");
    const char *path = strsep(&target, "?");
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (streq(path, routes[i].path))
            return render(server, &routes[i], requested_run(target), now);
    return failure("404 Not Found", "", "try /, /result.json or /metrics");
}

static void answer(struct conn *conn, char *request_line, int64_t now)
{
    const char *method = strsep(&request_line, " ");
    struct response response = respond(conn->server, method, request_line, now);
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
                  response.status, response.type, response.body.length, response.extra_header);
    conn_write(conn, head, strlen(head));
    if (!streq(method, "HEAD"))
        conn_write(conn, response.body.data, response.body.length);
    free(head);
    buf_free(&response.body);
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
    char *request_line = xstrndup(input.data, length);
    request_line[strcspn(request_line, "\r\n")] = '\0';
    conn->finishing = true;
    conn_start_probation(conn, now);
    answer(conn, request_line, now);
    free(request_line);
    return input.length;
}

const struct dialect http_dialect = {consume_http, NULL};
