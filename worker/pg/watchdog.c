#include "worker/pg/watchdog.h"

#include <stdlib.h>
#include <time.h>

#include "proto/util/clock.h"
#include "proto/util/condition.h"
#include "proto/util/log.h"
#include "worker/backend/thread.h"

struct watchdog {
    const struct pg_config *config;
    pthread_t thread;
    pthread_mutex_t lock; /* taken before any communicator's */
    pthread_cond_t wake;
    bool stopping;
    LIST_HEAD(, communicator) communicators;
};

static void scan(struct communicator *communicator)
{
    struct error failure;

    if (communicator_check(communicator, &failure) < 0)
        return;
    if (communicator->options->blocking_wait) {
        communicator_reap(communicator);
        return;
    }
    communicator_supervise(communicator);
    /* Nobody may ever wait for that Work. */
    if (communicator_check(communicator, &failure) < 0)
        log_warn("watchdog: %s", failure.text);
}

/* False once it is time to stop. */
static bool rest(struct watchdog *watchdog)
{
    int64_t until = clock_now() + MILLISECONDS(PG_WATCHDOG_PERIOD_MS);

    while (!watchdog->stopping)
        if (!condition_wait_until(&watchdog->wake, &watchdog->lock, until))
            break;
    return !watchdog->stopping;
}

static void *watch(void *arg)
{
    struct watchdog *watchdog = arg;
    struct error err;

    /* A device that cannot be opened fails the first query too, and with it the communicator. */
    (void)watchdog->config->backend->open_device(watchdog->config->device, &err);
    pthread_mutex_lock(&watchdog->lock);
    while (rest(watchdog)) {
        struct communicator *communicator;
        LIST_FOREACH(communicator, &watchdog->communicators, in_watchdog)
            scan(communicator);
    }
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

static void watchdog_free(struct watchdog *watchdog)
{
    pthread_cond_destroy(&watchdog->wake);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}

struct watchdog *watchdog_start(const struct pg_config *config, struct error *err)
{
    struct watchdog *watchdog = xcalloc(1, sizeof *watchdog);

    watchdog->config = config;
    pthread_mutex_init(&watchdog->lock, NULL);
    condition_init(&watchdog->wake);

    if (thread_start(&watchdog->thread, watch, watchdog, "the watchdog", err) < 0) {
        watchdog_free(watchdog);
        return NULL;
    }
    return watchdog;
}

void watchdog_stop(struct watchdog *watchdog)
{
    pthread_mutex_lock(&watchdog->lock);
    watchdog->stopping = true;
    pthread_cond_signal(&watchdog->wake);
    pthread_mutex_unlock(&watchdog->lock);
    pthread_join(watchdog->thread, NULL);
    watchdog_free(watchdog);
}

void watchdog_add(struct watchdog *watchdog, struct communicator *communicator)
{
    pthread_mutex_lock(&watchdog->lock);
    LIST_INSERT_HEAD(&watchdog->communicators, communicator, in_watchdog);
    pthread_mutex_unlock(&watchdog->lock);
}

void watchdog_remove(struct watchdog *watchdog, struct communicator *communicator)
{
    pthread_mutex_lock(&watchdog->lock);
    LIST_REMOVE(communicator, in_watchdog);
    pthread_mutex_unlock(&watchdog->lock);
}
