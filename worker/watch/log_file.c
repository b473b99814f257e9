#include "worker/watch/log_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"

enum {
    READ_SIZE = 16384,
    MAX_LINE_LENGTH = 8192,
    KEPT_BYTES = 1 << 20,
};

bool log_file_open(struct log_file *file, const char *path, int64_t since)
{
    struct stat found;
    if (stat(path, &found) < 0 || !S_ISREG(found.st_mode) || SECONDS(found.st_mtime + 2) < since)
        return false;
    *file = (struct log_file){open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    return file->fd >= 0;
}

void log_file_close(struct log_file *file)
{
    close(file->fd);
    buf_free(&file->unread);
}

void log_file_rewind(struct log_file *file)
{
    buf_free(&file->unread);
    file->returned = 0;
    file->offset = file->freed;
}

static bool read_more(struct log_file *file)
{
    struct stat found;
    char *to = buf_reserve(&file->unread, READ_SIZE);
    ssize_t got = pread(file->fd, to, READ_SIZE, file->offset);
    /* NCCL empties it when it is told to read its variables again. */
    if (got == 0 && fstat(file->fd, &found) == 0 && found.st_size < file->offset)
        file->offset = file->freed = 0;
    const char *hole_end = got > 0 ? memrchr(to, '\0', (size_t)got) : NULL;
    buf_commit(&file->unread, got > 0 ? (size_t)got : 0);
    if (got <= 0)
        return false;
    file->offset += got;
    if (hole_end) {
        buf_consume(&file->unread, (size_t)(hole_end + 1 - file->unread.data));
        file->skipped = true;
    }
    return true;
}

const char *log_file_next(struct log_file *file)
{
    if (file->returned)
        buf_consume(&file->unread, file->returned);
    file->returned = 0;
    char *end;
    while (!(end = strchr(buf_text(&file->unread), '\n'))) {
        if (file->unread.length > MAX_LINE_LENGTH)
            buf_free(&file->unread);
        if (!read_more(file))
            return NULL;
    }
    *end = '\0';
    file->returned = (size_t)(end + 1 - file->unread.data);
    return file->unread.data;
}

void log_file_trim(struct log_file *file)
{
    if (file->offset - file->freed < 2 * KEPT_BYTES)
        return;
    file->freed = file->offset - KEPT_BYTES;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    int writable = open(path, O_WRONLY | O_CLOEXEC);
    if (writable < 0)
        return;
    fallocate(writable, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, file->freed);
    close(writable);
}
