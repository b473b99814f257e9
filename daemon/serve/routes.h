/* What the web view serves. A route gathers JSON on the event loop, and renders it on a thread. */
#pragma once

#include "daemon/serve/renderer.h"
#include "daemon/serve/server.h"

struct route_query;

struct route {
    const char *path, *type;
    const char *not_found; /* the answer when `gather` gives NULL */
    render_function *(*gather)(const struct server_handlers *handlers,
                               const struct route_query *query, struct buf *out);
};

/* NULL if there is none. */
const struct route *route_find(const char *path);
/* Returns what renders `out`, or NULL. It cuts `query`, which may be NULL, to pieces. */
render_function *route_gather(const struct route *route, const struct server_handlers *handlers,
                              char *query, struct buf *out);
