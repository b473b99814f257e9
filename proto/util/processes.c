#include "proto/util/processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/text.h"

enum {
    PATH_SIZE = 64,
    MOST_ANCESTORS = 256,
};

const char *process_read_path(const char *path, char start[PROCESS_TEXT_SIZE])
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, start, PROCESS_TEXT_SIZE - 1);
    start[MAX_OF(length, 0)] = '\0';
    if (fd >= 0)
        close(fd);
    return start;
}

const char *process_read(pid_t pid, const char *name, char start[PROCESS_TEXT_SIZE])
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    return process_read_path(path, start);
}

/* A machine may hold several nodes, each with a network of its own. Unlike /proc/PID/ns, these
 * files are open to all, and each network namespace has its own. */
bool process_is_of_this_node(pid_t pid)
{
    char path[PATH_SIZE];
    struct stat ours, theirs;
    snprintf(path, sizeof path, "/proc/%d/net/dev", (int)pid);
    return stat("/proc/self/net/dev", &ours) == 0 && stat(path, &theirs) == 0 &&
           ours.st_ino == theirs.st_ino;
}

static bool has_name(pid_t pid, const char *name)
{
    char start[PROCESS_TEXT_SIZE];
    return starts_with(process_read(pid, "comm", start), name) && streq(start + strlen(name), "\n");
}

/* From "PID (NAME) STATE PARENT". -1 if it cannot be read. */
static pid_t parent_of(pid_t pid)
{
    char start[PROCESS_TEXT_SIZE];
    const char *rest = strrchr(process_read(pid, "stat", start), ')');
    return rest && strlen(rest) > strlen(") S ") ? (pid_t)strtol(rest + strlen(") S "), NULL, 10)
                                                 : -1;
}

bool process_may_descend_from(pid_t pid, const char *name)
{
    for (int i = 0; i < MOST_ANCESTORS && (pid = parent_of(pid)) > 0; i++)
        if (has_name(pid, name))
            return true;
    return pid != 0;
}

pid_t process_find(const char *name, const char *unless_under)
{
    pid_t found = 0;
    DIR *folder = opendir("/proc");
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && has_name(pid, name) && process_is_of_this_node(pid) &&
            !(unless_under && process_may_descend_from(pid, unless_under)))
            found = pid;
    }
    if (folder)
        closedir(folder);
    return found;
}
