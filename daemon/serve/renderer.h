/* Makes a page from a status document, one at a time and on a thread of its own: for a large
 * cluster that takes over a second, and anyone may ask. */
#pragma once

#include <pthread.h>

#include "proto/util/buf.h"

/* Runs on that thread, so it may touch nothing but its arguments. */
typedef void render_function(struct buf *out, const struct buf *status);

/* Zeroed is idle. */
struct renderer {
    render_function *render; /* NULL while idle */
    struct buf status, page;
    pthread_t thread;
    int done_fd;
};

/* Takes `status` over. The eventfd `done_fd` is written when the page is ready. False if no thread
 * can be started. */
bool renderer_start(struct renderer *renderer, render_function *render, struct buf status,
                    int done_fd);
/* Waits for the page, which is the caller's to free. */
struct buf renderer_finish(struct renderer *renderer);
