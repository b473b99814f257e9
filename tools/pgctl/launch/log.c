/* What the started processes have printed. */
#include <unistd.h>

#include "tools/pgctl/launch/internal.h"

enum {
    LINES_QUOTED = 4
};

void launch_read_log(const struct launch *launch, struct buf *out)
{
    const size_t piece = 1 << 16;
    ssize_t got;
    for (off_t at = 0; (got = pread(launch->log, buf_reserve(out, piece), piece, at)) > 0;
         at += got)
        buf_commit(out, (size_t)got);
    buf_commit(out, 0);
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
