#include "proto/util/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void *or_die(void *memory)
{
    if (!memory) {
        fputs("out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xcalloc(size_t count, size_t size)
{
    return or_die(calloc(MAX_OF(count, 1), MAX_OF(size, 1)));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return or_die(reallocarray(old, MAX_OF(count, 1), MAX_OF(size, 1)));
}

char *xstrdup(const char *text)
{
    return or_die(strdup(text));
}

char *xstrndup(const char *text, size_t length)
{
    return or_die(strndup(text, length));
}

char *xvasprintf(const char *format, va_list arguments)
{
    char *text;
    return or_die(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    return text;
}

void *array_grow(void *array, size_t count, size_t size)
{
    bool full = (count & (count - 1)) == 0;
    return full || !array ? xreallocarray(array, count * 2, size) : array;
}

int name_index(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (streq(names[i], name))
            return i;
    return -1;
}

int compare_ints(const void *left, const void *right)
{
    int a = *(const int *)left, b = *(const int *)right;
    return (a > b) - (a < b);
}
