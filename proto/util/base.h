/* Allocation and the few macros that every file wants.
 *
 * The allocators end the process when memory runs out. Sizes that a peer controls are checked
 * against a limit before they get here, so running out is never one client's doing. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) ((value) < (low) ? (low) : MIN_OF(value, high))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define NEVER_NULL __attribute__((returns_nonnull))

/* Exit statuses shared by the three programs. */
enum {
    EXIT_PASS = 0,
    EXIT_FAIL = 1,
    EXIT_USAGE = 2,
    EXIT_INCONCLUSIVE = 3,
};

NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xreallocarray(void *old, size_t count, size_t size);
NEVER_NULL char *xstrdup(const char *text);
NEVER_NULL char *xstrndup(const char *text, size_t length);
NEVER_NULL char *xasprintf(const char *format, ...) PRINTF_LIKE(1);
NEVER_NULL char *xvasprintf(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0)));

/* Makes room for element number `count` in an array that only ever grew through this function.
 * The capacity is implied: the next power of two. */
NEVER_NULL void *array_grow(void *array, size_t count, size_t size);

/* Appends a zeroed element and yields its address. */
#define ARRAY_PUSH(array, count)                               \
    ((array) = array_grow((array), (count), sizeof(*(array))), \
     (__typeof__(array))memset(&(array)[(count)++], 0, sizeof(*(array))))

/* The position of `name` in a table that ends with NULL, or -1. */
int name_index(const char *const *names, const char *name);

/* For qsort. */
int compare_ints(const void *left, const void *right);

/* Equal text; NULL equals nothing. */
static inline bool streq(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}
