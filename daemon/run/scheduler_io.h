/* How the scheduler reaches the world. None of these may call back into it. */
#pragma once

#include "proto/util/json.h"

/* `peer` is what scheduler_opened was given. */
struct scheduler_io {
    void *arg;
    void (*send)(void *peer, const char *line, size_t length);
    /* scheduler_closed follows later. */
    void (*close)(void *peer, const char *why);
    void (*pause)(void *peer, bool paused);
    void (*open_space)(void *arg, const char *name);
    void (*drop_space)(void *arg, const char *name);
    cJSON *(*store_request)(void *arg, const cJSON *request, struct error *err);
    /* Both only label runs. */
    int64_t (*wall_clock)(void *arg);
    uint32_t (*random)(void *arg);
};
