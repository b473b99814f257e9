/* Functions that can fail return -1 (or NULL) and word the cause in a caller's `struct error`.
 * Callers add the place with error_wrap, and only the top prints. */
#pragma once

#include "proto/util/base.h"

struct error {
    char text[1024];
};

/* All three return -1, so that a failure is one statement. */
int error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Appends ": " and the text of errno, which it preserves. */
int error_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts the context and ": " before the text already there. */
int error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* `unknown WHAT "name"`, then the nearest of the known names, or else all of them. The names are
 * the leading `const char *` of table rows `stride` bytes apart, up to a NULL one. */
int error_unknown(struct error *err, const char *what, const char *name, const void *table,
                  size_t stride);
