#pragma once

#include <pthread.h>

#include "proto/util/error.h"

/* `purpose` completes "cannot start a thread for". Having too many threads is ERROR_LIMIT. */
int thread_start(pthread_t *thread, void *(*run)(void *arg), void *arg, const char *purpose,
                 struct error *err);
