/* Preloaded, it kills the process just before its CRASH_AT-th change to a name that contains
 * CRASH_IN. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static void count_change(const char *path)
{
    static long changes;
    const char *name = getenv("CRASH_IN"), *fatal = getenv("CRASH_AT");
    if (name && fatal && strstr(path, name) && ++changes == strtol(fatal, NULL, 10))
        raise(SIGKILL);
}

int mkdir(const char *path, mode_t mode)
{
    count_change(path);
    return mkdirat(AT_FDCWD, path, mode);
}

int rename(const char *from, const char *to)
{
    count_change(to);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path)
{
    count_change(path);
    return unlinkat(AT_FDCWD, path, 0);
}

int rmdir(const char *path)
{
    count_change(path);
    return unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

/* As SQLite writes. */
ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset)
{
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0)
        count_change(path);
    return pwritev(fd, &(struct iovec){(void *)bytes, length}, 1, offset);
}
