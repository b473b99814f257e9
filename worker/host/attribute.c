#include "worker/host/attribute.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

const char *attribute_read(char text[ATTRIBUTE_SIZE], const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);

    /* Not stdio: a thread that is stuck in a driver would hold a lock that exit(3) waits for. */
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, ATTRIBUTE_SIZE - 1);
    text[MAX_OF(length, 0)] = '\0';
    if (fd >= 0)
        close(fd);
    text[strcspn(text, "\n")] = '\0';
    return text;
}
