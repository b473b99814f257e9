#include "worker/pg/teardown.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "proto/util/clock.h"

struct teardown {
    const struct backend *backend;
    int device;
    struct comm *comm;
    bool aborting;
    bool threaded;
    pthread_t thread;
    int result;
    struct error err;
};

static void *tear_down(void *arg)
{
    struct teardown *teardown = arg;
    const struct backend *backend = teardown->backend;

    /* A faulted device refuses to be opened, and its communicator must go all the same. */
    (void)backend->open_device(teardown->device, &teardown->err);
    if (teardown->aborting)
        backend->comm_abort(teardown->comm);
    else
        teardown->result = backend->comm_destroy(teardown->comm, &teardown->err);
    return NULL;
}

struct teardown *teardown_start(const struct backend *backend, int device, struct comm *comm,
                                bool aborting)
{
    struct teardown *teardown = xcalloc(1, sizeof *teardown);
    teardown->backend = backend;
    teardown->device = device;
    teardown->comm = comm;
    teardown->aborting = aborting;
    teardown->threaded = pthread_create(&teardown->thread, NULL, tear_down, teardown) == 0;
    if (!teardown->threaded)
        tear_down(teardown);
    return teardown;
}

static bool joined_by(pthread_t thread, int64_t deadline)
{
    int64_t wall = clock_wall() + (deadline - clock_now());
    struct timespec until = {.tv_sec = wall / SECONDS(1), .tv_nsec = wall % SECONDS(1)};
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

enum readiness teardown_finish(struct teardown *teardown, int64_t deadline, struct error *err)
{
    if (teardown->threaded && !joined_by(teardown->thread, deadline)) {
        pthread_detach(teardown->thread);
        error_coded(err, ERROR_TIMEOUT, "timed out %s the communicator",
                    teardown->aborting ? "aborting" : "destroying");
        return READY_NOT_YET;
    }
    enum readiness outcome = teardown->result < 0 ? READY_FAILED : READY;
    if (outcome == READY_FAILED)
        *err = teardown->err;
    free(teardown);
    return outcome;
}
