/* Whole files and folders: reading with a limit, replacing atomically, listing and removing. */
#pragma once

#include <sys/types.h>

#include "proto/util/buf.h"
#include "proto/util/error.h"
#include "proto/util/text.h"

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
/* TMPDIR, or /tmp. */
const char *file_temporary_folder(void);

/* Follows links. */
bool file_is_regular(const char *path);

/* None of these follows a link that `path` itself is. */
/* S_IFREG, S_IFDIR and so on; 0 if nothing has that name. */
mode_t file_kind(const char *path);
/* "a link", "a folder" */
const char *file_kind_name(mode_t kind);
/* Whether it is a regular file, and is empty or has that text in its first MiB. */
bool file_has_mark(const char *path, const char *mark);
/* Makes every file and folder in it durable. */
int file_sync_tree(const char *path, struct error *err);
/* As much as can be removed. */
void file_remove_tree(const char *path);

/* Appends the names in a folder, sorted, without "." and "..". */
int file_list(const char *folder, struct strings *names, struct error *err);
/* Makes renames in it durable. Some file systems cannot, and the files are whole either way. */
void file_sync_folder(const char *folder);
