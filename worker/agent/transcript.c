#include "worker/agent/transcript.h"

#include "proto/util/text.h"

/* The first ones tend to hold the cause, and the latest what ended the task. */
static void notice_warning(struct transcript *transcript, const char *line)
{
    static const char marker[] = "NCCL WARN ";
    const size_t kept = MAX_WARNINGS / 2;
    const char *found = strstr(line, marker);
    char warning[TRANSCRIPT_WARNING_SIZE] = "";
    if (found)
        text_copy(warning, sizeof warning, found + strlen(marker));
    if (!*warning)
        return;
    for (size_t i = 0; i < transcript->warning_count; i++)
        if (streq(transcript->warnings[i], warning))
            return;
    if (transcript->warning_count == MAX_WARNINGS)
        memmove(&transcript->warnings[kept], &transcript->warnings[kept + 1],
                (--transcript->warning_count - kept) * sizeof warning);
    memcpy(transcript->warnings[transcript->warning_count++], warning, sizeof warning);
}

static void trim_tail(struct transcript *transcript)
{
    struct buf *tail = &transcript->tail;
    if (tail->length <= TRANSCRIPT_TAIL_BYTES)
        return;
    const char *cut = strchr(tail->data + tail->length - TRANSCRIPT_TAIL_BYTES, '\n') + 1;
    transcript->dropped_bytes += (size_t)(cut - tail->data);
    buf_consume(tail, (size_t)(cut - tail->data));
}

static void keep_line(struct transcript *transcript, const char *line, struct buf *ready)
{
    notice_warning(transcript, line);
    bool in_head = transcript->head_bytes < TRANSCRIPT_HEAD_BYTES;
    buf_printf(in_head ? ready : &transcript->tail, "%s\n", line);
    if (in_head)
        transcript->head_bytes += strlen(line) + 1;
}

/* Lines that came together are masked together, since one may show what another is. */
static void keep_lines(struct transcript *transcript, struct buf *lines, struct buf *ready)
{
    struct buf masked = {0}, valid = {0};
    mask_stream_feed(&transcript->stream, buf_text(lines), lines->length, &masked);
    text_append_utf8(&valid, buf_text(&masked), masked.length);
    for (char *rest = valid.data, *line; (line = strsep(&rest, "\n")) && rest;)
        keep_line(transcript, line, ready);
    trim_tail(transcript);
    buf_free(&masked);
    buf_free(&valid);
    buf_free(lines);
}

/* A long line is cut, not split: its second half could be a value without its name. */
static void end_line(struct transcript *transcript, struct buf *lines)
{
    struct buf *line = &transcript->line;
    buf_append(lines, buf_text(line), line->length);
    buf_puts(lines, "\n");
    if (transcript->line_excess)
        buf_printf(lines, "pgworker: %zu more bytes of that line are left out\n",
                   transcript->line_excess);
    buf_consume(line, line->length);
    transcript->line_excess = 0;
}

void transcript_feed(struct transcript *transcript, const char *bytes, size_t length,
                     struct buf *ready)
{
    struct buf lines = {0};
    while (length) {
        const char *newline = memchr(bytes, '\n', length);
        size_t taken = newline ? (size_t)(newline - bytes) : length;
        size_t kept = MIN_OF(taken, TRANSCRIPT_LINE_BYTES - transcript->line.length);
        buf_append(&transcript->line, bytes, kept);
        transcript->line_excess += taken - kept;
        if (newline)
            end_line(transcript, &lines);
        taken += newline != NULL;
        bytes += taken;
        length -= taken;
    }
    if (lines.length)
        keep_lines(transcript, &lines, ready);
}

void transcript_finish(struct transcript *transcript, struct buf *ready)
{
    if (transcript->line.length)
        transcript_feed(transcript, "\n", 1, ready);
    mask_stream_end(&transcript->stream);
    if (transcript->dropped_bytes)
        buf_printf(ready, "[%zu bytes left out]\n", transcript->dropped_bytes);
    buf_puts(ready, buf_text(&transcript->tail));
    buf_free(&transcript->line);
    buf_free(&transcript->tail);
    transcript->head_bytes = transcript->dropped_bytes = 0;
}
