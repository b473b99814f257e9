#include "worker/host/attribute.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/text.h"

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

const char *attribute_link_name(char text[ATTRIBUTE_SIZE], const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);

    char target[PATH_MAX];
    text_copy(text, ATTRIBUTE_SIZE, realpath(path, target) ? strrchr(target, '/') + 1 : "");
    return text;
}

bool attribute_exists(const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    return file_kind(path) != 0;
}
