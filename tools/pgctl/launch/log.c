/* What the started processes have printed. Only launch_peek_log gives it unmasked. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/pgctl/launch/internal.h"

/* A longer log keeps half of this at each end. */
enum {
    LARGEST_READ = 32 << 20,
    LARGEST_SAVED = 8 << 20,
};

enum {
    LINES_QUOTED = 4,
    LONGEST_MASKED_REASON = 600,
};

static size_t log_size(const struct launch *launch)
{
    struct stat info;
    return fstat(launch->log, &info) == 0 ? (size_t)info.st_size : 0;
}

/* The file is in memory. A hole keeps its size, which tells how much was left out. */
void launch_trim_log(const struct launch *launch)
{
    size_t size = log_size(launch);
    if (size > LARGEST_READ)
        fallocate(launch->log, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, LARGEST_READ / 2,
                  (off_t)(size - LARGEST_READ));
}

static void read_part(const struct launch *launch, size_t at, size_t length, struct buf *out)
{
    ssize_t got = pread(launch->log, buf_reserve(out, length), length, (off_t)at);
    buf_commit(out, got > 0 ? (size_t)got : 0);
}

/* Of the two ends only whole lines are kept: part of one could be a value without its name. */
static void read_ends(const struct launch *launch, size_t limit, struct buf *out)
{
    size_t size = log_size(launch);
    if (size <= limit) {
        read_part(launch, 0, size, out);
        return;
    }
    struct buf head = {0}, tail = {0};
    read_part(launch, 0, limit / 2, &head);
    read_part(launch, size - limit / 2, limit / 2, &tail);
    const char *last = memrchr(head.data, '\n', head.length);
    const char *first = memchr(tail.data, '\n', tail.length);
    size_t head_length = last ? (size_t)(last + 1 - head.data) : 0;
    buf_consume(&tail, first ? (size_t)(first + 1 - tail.data) : tail.length);
    buf_append(out, head.data, head_length);
    buf_printf(out, "[%zu bytes left out]\n", size - head_length - tail.length);
    buf_append(out, tail.data, tail.length);
    buf_free(&head);
    buf_free(&tail);
}

void launch_peek_log(const struct launch *launch, struct buf *out)
{
    read_ends(launch, LARGEST_READ, out);
}

void launch_read_log(const struct launch *launch, struct buf *out)
{
    struct buf log = {0}, text = {0};
    read_ends(launch, LARGEST_SAVED, &log);
    mask_output(launch->mask, buf_text(&log), log.length, &text);
    text_append_utf8(out, buf_text(&text), text.length);
    buf_free(&log);
    buf_free(&text);
}

/* A reason is one line of the log, and only the others may show that it holds a secret. */
void launch_mask_failures(const struct launch *launch)
{
    struct buf log = {0};
    if (map_count(&launch->failures) > 0)
        launch_read_log(launch, &log);
    buf_free(&log);
    MAP_FOREACH(entry, &launch->failures) {
        cJSON *failure = map_value(entry);
        mask_field(launch->mask, failure, "reason");
        char *reason = xstrndup(json_text(failure, "reason", ""), LONGEST_MASKED_REASON);
        cJSON_DeleteItemFromObjectCaseSensitive(failure, "reason");
        json_add_text(failure, "reason", reason);
        free(reason);
    }
}

/* The first few lines that speak of an error, or if none does, the last few. */
static void quote_log(struct buf *out, const struct launch *launch)
{
    struct buf log = {0};
    struct strings lines = {0}, errors = {0};
    launch_read_log(launch, &log);
    char *rest = log.data;
    for (char *line; (line = strsep(&rest, "\n"));)
        if (line[strspn(line, "-= ")])
            strings_add(strcasestr(line, "error") ? &errors : &lines, text_trim(line));
    const struct strings *chosen = errors.count > 0 ? &errors : &lines;
    size_t count = MIN_OF(chosen->count, LINES_QUOTED);
    size_t first = errors.count > 0 ? 0 : lines.count - count;
    for (size_t i = first; i < first + count; i++)
        buf_printf(out, "%s%s", i == first ? ": " : " / ", chosen->at[i]);
    strings_free(&lines);
    strings_free(&errors);
    buf_free(&log);
}

int launch_blame(const struct launch *launch, const char *what,
                 const struct launched_process *child, struct error *err)
{
    struct buf text = {0};
    if (child->ended)
        child_describe_end(&text, child);
    else
        buf_puts(&text, "did not report in time");
    quote_log(&text, launch);
    error_set(err, "%s %s", what, buf_text(&text));
    buf_free(&text);
    return -1;
}
