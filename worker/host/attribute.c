#include "worker/host/attribute.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/file.h"
#include "proto/util/processes.h"
#include "proto/util/text.h"

_Static_assert((int)ATTRIBUTE_SIZE == PROCESS_TEXT_SIZE, "one is read as the other");

const char *attribute_read(char text[ATTRIBUTE_SIZE], const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);

    /* Not stdio: a thread that is stuck in a driver would hold a lock that exit(3) waits for. */
    process_read_path(path, text);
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
