#include "daemon/serve/renderer.h"

#include <sys/eventfd.h>

static void *run(void *arg)
{
    struct renderer *renderer = arg;
    renderer->render(&renderer->page, &renderer->status);
    buf_free(&renderer->status);
    eventfd_write(renderer->done_fd, 1);
    return NULL;
}

bool renderer_start(struct renderer *renderer, render_function *render, struct buf status,
                    int done_fd)
{
    *renderer = (struct renderer){.render = render, .status = status, .done_fd = done_fd};
    if (pthread_create(&renderer->thread, NULL, run, renderer) == 0)
        return true;
    buf_free(&renderer->status);
    renderer->render = NULL;
    return false;
}

struct buf renderer_finish(struct renderer *renderer)
{
    eventfd_t ignored;
    pthread_join(renderer->thread, NULL);
    eventfd_read(renderer->done_fd, &ignored);
    struct buf page = renderer->page;
    *renderer = (struct renderer){0};
    return page;
}
