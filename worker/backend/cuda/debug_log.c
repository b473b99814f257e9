#include "worker/backend/cuda/debug_log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "proto/util/log.h"
#include "worker/backend/cuda/transports.h"
#include "worker/backend/nccl_file.h"
#include "worker/backend/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int log_fd = -1;
static struct buf unread;
static struct transports transports;
static bool user_wants_info;
static FILE *user_log; /* NULL unless the user set NCCL_DEBUG */
static bool in_warning;

static void pass_on(const char *line)
{
    /* A line without a level continues the message before it. */
    bool is_info = strstr(line, " NCCL INFO ") || strstr(line, " NCCL TRACE ");
    if (is_info || strstr(line, " NCCL WARN "))
        in_warning = !is_info;
    bool wanted = user_log && (user_wants_info || in_warning || strstr(line, "NCCL version"));
    if (wanted)
        fprintf(user_log, "%s\n", line);
    if (in_warning && user_log != stderr)
        fprintf(stderr, "%s\n", line);
}

static void read_lines(void)
{
    char bytes[4096];
    for (ssize_t got; log_fd >= 0 && (got = read(log_fd, bytes, sizeof bytes)) > 0;)
        buf_append(&unread, bytes, (size_t)got);
    if (unread.length == 0)
        return;

    char *line = unread.data, *limit = line + unread.length;
    for (char *end; (end = memchr(line, '\n', (size_t)(limit - line))); line = end + 1) {
        *end = '\0';
        transports_read_line(&transports, line);
        if (*line)
            pass_on(line);
    }
    buf_consume(&unread, (size_t)(line - unread.data));
    if (user_log)
        fflush(user_log);
}

void debug_log_flush(void)
{
    pthread_mutex_lock(&lock);
    read_lines();
    pthread_mutex_unlock(&lock);
}

void debug_log_describe_transport(struct transport_info *info)
{
    pthread_mutex_lock(&lock);
    read_lines();
    *info = transports.used;
    pthread_mutex_unlock(&lock);
}

void debug_log_forget_transport(void)
{
    pthread_mutex_lock(&lock);
    read_lines();
    transports.used = (struct transport_info){0};
    pthread_mutex_unlock(&lock);
}

static void *follow(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    while (poll(&(struct pollfd){.fd = log_fd, .events = POLLIN}, 1, -1) >= 0 || errno == EINTR)
        debug_log_flush();
    return NULL;
}

/* As NCCL would: %h is the host's short name, and %p the process. */
static FILE *open_user_file(const char *pattern)
{
    char *path = nccl_log_path(pattern, getpid());
    FILE *file = fopen(path, "we");
    if (!file)
        log_warn("cannot write NCCL_DEBUG_FILE %s: %s", path, strerror(errno));
    free(path);
    return file ? file : stderr;
}

/* Connections are logged under INIT, and the names of merged devices under NET. No collective call
 * logs anything in either. */
static void redirect_to(const char *path)
{
    const char *level = getenv("NCCL_DEBUG"), *file = getenv("NCCL_DEBUG_FILE");
    const char *subsystems = getenv("NCCL_DEBUG_SUBSYS");
    if (level && *level) {
        user_wants_info = strcasecmp(level, "INFO") == 0 || strcasecmp(level, "TRACE") == 0;
        user_log = file && *file ? open_user_file(file) : stderr;
    }
    if (!user_wants_info) {
        setenv("NCCL_DEBUG", "INFO", true);
        setenv("NCCL_DEBUG_SUBSYS", "INIT,NET", true);
    } else if (!subsystems || *subsystems != '^') {
        char *more = xasprintf("%s,INIT,NET", subsystems ? subsystems : "BOOTSTRAP,ENV");
        setenv("NCCL_DEBUG_SUBSYS", more, true);
        free(more);
    }
    setenv("NCCL_DEBUG_FILE", path, true);
}

int debug_log_capture(struct error *err)
{
    if (log_fd >= 0)
        return 0;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe for NCCL's log");
    log_fd = ends[0];
    fcntl(log_fd, F_SETFL, O_NONBLOCK);

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[1]);
    redirect_to(path);

    pthread_t thread;
    if (thread_start(&thread, follow, NULL, "NCCL's log", err) < 0)
        return -1;
    pthread_detach(thread);
    return 0;
}
