/* Follows a file that NCCL logs to. */
#pragma once

#include <sys/types.h>

#include "proto/util/buf.h"

struct log_file {
    int fd;
    off_t offset, freed;
    struct buf unread;
    size_t returned; /* the bytes of `unread` that the last line took */
    bool skipped;    /* some was lost; for the caller to clear */
};

/* False unless it is a regular file, last written after `since` on the wall clock. */
bool log_file_open(struct log_file *file, const char *path, int64_t since);
void log_file_close(struct log_file *file);
void log_file_rewind(struct log_file *file);
/* The next whole line without its end, until the next call; or NULL. */
const char *log_file_next(struct log_file *file);
/* Gives back the space of what lies far enough behind for any other reader to have seen it. */
void log_file_trim(struct log_file *file);
