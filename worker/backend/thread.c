#include "worker/backend/thread.h"

#include <errno.h>

int thread_start(pthread_t *thread, void *(*run)(void *arg), void *arg, const char *purpose,
                 struct error *err)
{
    int failure = pthread_create(thread, NULL, run, arg);
    if (!failure)
        return 0;
    errno = failure;
    error_errno(err, "cannot start a thread for %s", purpose);
    if (failure == EAGAIN)
        err->code = ERROR_LIMIT;
    return -1;
}
