#pragma once

#include <sys/types.h>

#include "proto/util/buf.h"
#include "proto/util/error.h"

/* Appends the whole file, or fails if it holds more than `limit` bytes. */
int file_read(const char *path, size_t limit, struct buf *out, struct error *err);
/* As file_read, for text that people wrote: drops a byte-order mark, converts UTF-16, turns CRLF
 * and CR into LF, and refuses binary data. */
int file_read_text(const char *path, size_t limit, struct buf *out, struct error *err);
/* Atomic and durable: a reader sees the old file or the new one. */
int file_replace(const char *path, const void *bytes, size_t length, mode_t mode,
                 struct error *err);
/* Like mkdir -p. */
int file_make_folders(const char *path, mode_t mode, struct error *err);
