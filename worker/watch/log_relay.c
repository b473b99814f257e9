/* A job may set NCCL_DEBUG itself, after the wrapper has sent the log elsewhere. That shows in the
 * process's environment, in a version line without the prefix that INFO gives it, or in a file that
 * the plug-in leaves. All that such a process logs is passed on. */
#include "worker/watch/log_relay.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "proto/util/map.h"
#include "worker/host/proc.h"
#include "worker/watch/log_file.h"

#define KEPT_AFTER_END SECONDS(5)
#define INFO_MARK " NCCL INFO "

enum {
    MAX_OPEN_LOGS = 512,
    LINES_AT_A_TIME = 65536,
};

struct relayed_log {
    struct log_file file;
    pid_t pid;
    enum asked_level asked;
    bool has_info;
    bool in_warning; /* which may have several lines */
    bool after_blank;
    int64_t alive_at;
};

struct log_relay {
    const char *folder;
    enum asked_level asked;
    struct map logs; /* by path */
    bool version_passed;
};

struct log_relay *log_relay_create(const char *folder, enum asked_level asked)
{
    struct log_relay *relay = xcalloc(1, sizeof *relay);
    *relay = (struct log_relay){folder, asked};
    return relay;
}

static void free_log(void *value)
{
    struct relayed_log *log = value;
    log_file_close(&log->file);
    free(log);
}

void log_relay_destroy(struct log_relay *relay)
{
    if (!relay)
        return;
    map_clear(&relay->logs, free_log);
    file_remove_tree(relay->folder);
    free(relay);
}

static void open_log(struct log_relay *relay, const char *name, int64_t now)
{
    struct log_file file;
    char *path = xasprintf("%s/%s", relay->folder, name);
    if (!map_get_text(&relay->logs, path) && map_count(&relay->logs) < MAX_OPEN_LOGS &&
        log_file_open(&file, path, 0)) {
        struct relayed_log *log = xcalloc(1, sizeof *log);
        struct buf environment = {0};
        *log = (struct relayed_log){file, (pid_t)strtol(name, NULL, 10), relay->asked,
                                    .alive_at = now};
        proc_read_file(log->pid, "environ", &environment);
        const char *level = proc_variable(&environment, "NCCL_DEBUG");
        if (level && !streq(level, WRAPPER_LOG_LEVEL))
            log->asked = ASKED_ALL;
        buf_free(&environment);
        map_put_text(&relay->logs, path, log);
    }
    free(path);
}

/* At these levels NCCL prints its version only in a communicator's first rank. */
static void pass_version(struct log_relay *relay, const char *text, struct buf *out)
{
    if (starts_with(text, "NCCL version ") && !relay->version_passed) {
        buf_printf(out, "%s\n", text);
        relay->version_passed = true;
    }
}

static void take_line(struct log_relay *relay, struct relayed_log *log, const char *line,
                      struct buf *out)
{
    const char *info = strstr(line, INFO_MARK);
    bool warns = strstr(line, " NCCL WARN "), after_blank = log->after_blank;
    if (!log->has_info && !info && starts_with(line, "NCCL version "))
        log->asked = ASKED_ALL;
    log->has_info |= info != NULL;
    log->in_warning = warns || (log->in_warning && !info);
    log->after_blank = !*line;
    if (log->asked == ASKED_ALL)
        buf_printf(out, "%s\n", line);
    else if (log->in_warning && *line && (log->asked == ASKED_WARNINGS || !log->has_info))
        buf_printf(out, "%s%s\n", after_blank ? "\n" : "", line);
    else if (info && log->asked != ASKED_NOTHING)
        pass_version(relay, info + strlen(INFO_MARK), out);
}

/* False once its process has ended and all of it has been read. */
static bool follow(struct log_relay *relay, struct relayed_log *log, struct buf *out, size_t limit,
                   int64_t now)
{
    const char *line = "";
    for (int i = 0;
         i < LINES_AT_A_TIME && out->length < limit && (line = log_file_next(&log->file)); i++)
        take_line(relay, log, line, out);
    log_file_trim(&log->file);
    if (line || (log->pid > 0 && (kill(log->pid, 0) == 0 || errno == EPERM)))
        log->alive_at = now;
    return now - log->alive_at < KEPT_AFTER_END;
}

/* The request comes after the first lines, so those are read again. */
static void take_request(struct log_relay *relay, const char *name)
{
    char *request = xasprintf("%s/%s", relay->folder, name);
    struct relayed_log *log =
        map_get(&relay->logs, request, strlen(request) - strlen(WRAPPER_LOG_WANTED));
    if (log && log->asked != ASKED_ALL) {
        log->asked = ASKED_ALL;
        log_file_rewind(&log->file);
    }
    unlink(request);
    free(request);
}

void log_relay_poll(struct log_relay *relay, struct buf *out, size_t limit, int64_t now)
{
    struct strings names = {0};
    struct error ignored;
    file_list(relay->folder, &names, &ignored);
    for (size_t i = 0; i < names.count; i++)
        if (!strstr(names.at[i], WRAPPER_LOG_WANTED))
            open_log(relay, names.at[i], now);
    for (size_t i = 0; i < names.count; i++)
        if (strstr(names.at[i], WRAPPER_LOG_WANTED))
            take_request(relay, names.at[i]);
    strings_free(&names);
    MAP_FOREACH(entry, &relay->logs) {
        /* Only to make room, since a process in another pid namespace seems to have ended. */
        if (follow(relay, map_value(entry), out, limit, now) ||
            map_count(&relay->logs) <= MAX_OPEN_LOGS / 2)
            continue;
        unlink(map_key(entry, NULL));
        free_log(map_remove_text(&relay->logs, map_key(entry, NULL)));
    }
}
