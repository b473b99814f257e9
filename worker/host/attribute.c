#include "worker/host/attribute.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

const char *attribute_read(char text[ATTRIBUTE_SIZE], const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);

    FILE *file = fopen(path, "re");
    if (!file || !fgets(text, ATTRIBUTE_SIZE, file))
        text[0] = '\0';
    if (file)
        fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return text;
}
