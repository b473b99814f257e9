#include "worker/host/proc.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"

enum {
    /* Fields of stat, counted from the one after the command's name. */
    STAT_STATE = 0,
    STAT_PARENT = 1,
    STAT_SESSION = 3,
    STAT_FLAGS = 6,
    STAT_USER_TIME = 11,
    STAT_SYSTEM_TIME = 12,
    STAT_START = 19,
    STAT_PENDING = 28,
    STAT_EXIT_CODE = 49,
    FLAG_EXITING = 0x4,
    FLAG_SIGNALLED = 0x400, /* set before a core is dumped, which may take minutes */
    MAX_FILE_SIZE = 4 << 20,
    PATH_SIZE = 96,
};

bool proc_read_file(pid_t pid, const char *name, struct buf *out)
{
    char path[PATH_SIZE];
    struct error ignored;
    size_t before = out->length;
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    file_read(path, MAX_FILE_SIZE, out, &ignored);
    return out->length > before;
}

static bool parse_stat(char *text, struct proc_stat *stat)
{
    char *name = strchr(text, '('), *rest = strrchr(text, ')');
    if (!name || !rest || !rest[1])
        return false;
    *rest = '\0';
    rest += 2;
    text_copy(stat->name, sizeof stat->name, name + 1);
    stat->state = rest[STAT_STATE];
    uint64_t fields[STAT_EXIT_CODE + 1] = {0};
    for (size_t i = 0; rest && i < COUNT_OF(fields); i++)
        fields[i] = strtoull(strsep(&rest, " "), NULL, 10);
    stat->parent = (pid_t)fields[STAT_PARENT];
    stat->session = (pid_t)fields[STAT_SESSION];
    stat->exiting = stat->state == 'Z' || fields[STAT_FLAGS] & FLAG_EXITING;
    stat->killed = fields[STAT_FLAGS] & FLAG_SIGNALLED || fields[STAT_PENDING] >> (SIGKILL - 1) & 1;
    stat->cpu_time = (int64_t)(fields[STAT_USER_TIME] + fields[STAT_SYSTEM_TIME]) *
                     (SECONDS(1) / sysconf(_SC_CLK_TCK));
    stat->start = fields[STAT_START];
    stat->status = (int)fields[STAT_EXIT_CODE];
    return true;
}

static bool read_stat(pid_t pid, const char *name, struct proc_stat *stat)
{
    struct buf text = {0};
    *stat = (struct proc_stat){0};
    bool found = proc_read_file(pid, name, &text) && parse_stat(text.data, stat);
    buf_free(&text);
    return found;
}

bool proc_read_stat(pid_t pid, struct proc_stat *stat)
{
    return read_stat(pid, "stat", stat);
}

bool proc_find_thread(pid_t pid, bool (*matches)(const struct proc_stat *), struct proc_stat *stat)
{
    char path[PATH_SIZE];
    bool found = false;
    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    DIR *threads = opendir(path);
    for (const struct dirent *entry; threads && !found && (entry = readdir(threads));) {
        snprintf(path, sizeof path, "task/%s/stat", entry->d_name);
        found = *entry->d_name != '.' && read_stat(pid, path, stat) && matches(stat);
    }
    if (threads)
        closedir(threads);
    if (!found)
        *stat = (struct proc_stat){0};
    return found;
}

int64_t proc_number(const struct buf *file, const char *label)
{
    const char *at = strstr(buf_text(file), label);
    return at ? strtoll(at + strlen(label), NULL, 10) : -1;
}

const char *proc_variable(const struct buf *environment, const char *name)
{
    size_t length = strlen(name);
    const char *at = buf_text(environment), *end = at + environment->length;
    for (; at < end; at += strlen(at) + 1)
        if (starts_with(at, name) && at[length] == '=')
            return at + length + 1;
    return NULL;
}

char *proc_read_link(pid_t pid, const char *name)
{
    char path[PATH_SIZE], target[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    ssize_t length = readlink(path, target, sizeof target);
    return length > 0 ? xstrndup(target, (size_t)length) : NULL;
}

int64_t proc_user(pid_t pid)
{
    struct buf status = {0};
    proc_read_file(pid, "status", &status);
    const char *real = strstr(buf_text(&status), "\nUid:\t");
    const char *effective = real ? strchr(real + strlen("\nUid:\t"), '\t') : NULL;
    int64_t user = effective ? strtoll(effective, NULL, 10) : -1;
    buf_free(&status);
    return user;
}
