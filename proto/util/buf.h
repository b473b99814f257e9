/* A growing run of bytes. Zeroed is empty; once it holds anything it is also NUL-terminated. */
#pragma once

#include <stdarg.h>

#include "proto/util/base.h"

struct buf {
    char *data;
    size_t length, capacity;
};

void buf_append(struct buf *buf, const void *bytes, size_t length);
void buf_puts(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
void buf_vprintf(struct buf *buf, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
/* Room for `length` more bytes, to be written in place and then counted with buf_commit. */
char *buf_reserve(struct buf *buf, size_t length);
void buf_commit(struct buf *buf, size_t length);
/* Drops the first `length` bytes. */
void buf_consume(struct buf *buf, size_t length);
/* Borrowed; "" when empty. */
const char *buf_text(const struct buf *buf);
/* Hands the text to the caller and leaves the buffer empty. */
NEVER_NULL char *buf_take(struct buf *buf);
void buf_free(struct buf *buf);
