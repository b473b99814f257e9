#include "worker/watch/dialer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/wire/key_file.h"

#define CONNECT_TIMEOUT SECONDS(10)

struct dialer {
    struct address server;
    struct key key;
    bool has_key;
    char *key_file;

    atomic_int owners; /* the watcher and the thread. The last to leave frees it */
    int done;          /* an eventfd, or -1 */
    _Atomic enum link_result result;
    struct link *link;
    struct error err;
};

void dialer_destroy(struct dialer *dialer)
{
    if (!dialer || --dialer->owners > 0)
        return;
    link_close(dialer->link);
    if (dialer->done >= 0)
        close(dialer->done);
    free(dialer->key_file);
    free(dialer);
}

static void *dial(void *arg)
{
    struct dialer *dialer = arg;
    if (dialer->has_key || key_load(dialer->key_file, &dialer->key, &dialer->err) == 0)
        dialer->result = link_connect(&dialer->server, &dialer->key, clock_now() + CONNECT_TIMEOUT,
                                      &dialer->link, &dialer->err);
    else
        dialer->result = LINK_FAILED; /* a daemon may yet create it */
    eventfd_write(dialer->done, 1);
    dialer_destroy(dialer);
    return NULL;
}

struct dialer *dialer_start(const struct address *server, const struct key *key,
                            const char *key_file)
{
    struct dialer *dialer = xcalloc(1, sizeof *dialer);
    pthread_t thread;
    dialer->server = *server;
    dialer->has_key = key != NULL;
    if (key)
        dialer->key = *key;
    dialer->key_file = text_dup(key_file);
    dialer->done = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    dialer->result = LINK_TIMED_OUT;
    dialer->owners = 2;
    if (pthread_create(&thread, NULL, dial, dialer) == 0) {
        pthread_detach(thread);
    } else {
        dialer->owners = 1;
        dialer->result = error_set(&dialer->err, "cannot start a thread");
    }
    return dialer;
}

enum link_result dialer_poll(struct dialer *dialer, struct link **link, struct error *err)
{
    enum link_result result = dialer->result;
    if (result != LINK_TIMED_OUT) {
        *link = dialer->link;
        *err = dialer->err;
        dialer->link = NULL;
    }
    return result;
}

void dialer_watch(const struct dialer *dialer, struct pollset *pollset)
{
    if (dialer)
        pollset_add(pollset, dialer->done, POLLIN);
}
