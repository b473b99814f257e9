#include "proto/util/error.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "proto/util/buf.h"

enum {
    LONGEST_COMPARED = 64,
    MOST_NAMES_LISTED = 24
};

const char *const error_code_names[] = {
    "other", "limit", "timeout", "peer", "network", "device", "crashed", "killed", NULL,
};

enum error_code error_code_of_errno(int number)
{
    switch (number) {
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return ERROR_LIMIT;
    case ETIMEDOUT:
        return ERROR_TIMEOUT;
    case ECONNRESET:
    case EPIPE:
        return ERROR_PEER;
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case ENETDOWN:
        return ERROR_NETWORK;
    default:
        return ERROR_OTHER;
    }
}

/* Formats into a copy, because an argument may be the error's own text. */
__attribute__((format(printf, 4, 0))) static int compose(struct error *err, enum error_code code,
                                                         const char *cause, const char *format,
                                                         va_list arguments)
{
    struct error composed = {.code = code};
    vsnprintf(composed.text, sizeof composed.text, format, arguments);
    size_t length = strlen(composed.text);
    if (*cause)
        snprintf(composed.text + length, sizeof composed.text - length, ": %s", cause);
    *err = composed;
    return -1;
}

int error_set(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, ERROR_OTHER, "", format, arguments);
    va_end(arguments);
    return -1;
}

int error_coded(struct error *err, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, code, "", format, arguments);
    va_end(arguments);
    return -1;
}

int error_errno(struct error *err, const char *format, ...)
{
    int number = errno;
    char scratch[128];
    va_list arguments;
    va_start(arguments, format);
    compose(err, error_code_of_errno(number), strerror_r(number, scratch, sizeof scratch), format,
            arguments);
    va_end(arguments);
    errno = number;
    return -1;
}

int error_wrap(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, err->code, err->text, format, arguments);
    va_end(arguments);
    return -1;
}

static int fold(char c)
{
    return c == '-' ? '_' : tolower((unsigned char)c);
}

/* Insertions, deletions, substitutions and swaps, ignoring case and - against _. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strnlen(a, LONGEST_COMPARED), columns = strnlen(b, LONGEST_COMPARED);
    size_t cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1]));
            best = MIN_OF(best, MIN_OF(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN_OF(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

static const char *name_at(const void *table, size_t stride, size_t index)
{
    return table ? *(const char *const *)((const char *)table + index * stride) : NULL;
}

int error_unknown(struct error *err, const char *what, const char *name, const void *table,
                  size_t stride)
{
    size_t length = strlen(name), within = 1 + MIN_OF(length / 4, 3), count = 0;
    const char *nearest = NULL, *longer = NULL;
    struct buf all = {0};
    for (const char *known; (known = name_at(table, stride, count)); count++) {
        size_t distance = edit_distance(name, known);
        if (distance < length && (nearest ? distance < within : distance <= within)) {
            nearest = known;
            within = distance;
        }
        if (!longer && length >= 3 && starts_with(known, name))
            longer = known;
        buf_printf(&all, "%s%s", count ? ", " : "", known);
    }
    if (nearest || longer)
        error_set(err, "unknown %s \"%.200s\"; did you mean \"%s\"?", what, name,
                  nearest ? nearest : longer);
    else if (count > 0 && count <= MOST_NAMES_LISTED)
        error_set(err, "unknown %s \"%.200s\"; choose from %s", what, name, buf_text(&all));
    else
        error_set(err, "unknown %s \"%.200s\"", what, name);
    buf_free(&all);
    return -1;
}
