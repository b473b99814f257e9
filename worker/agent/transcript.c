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

static void end_line(struct transcript *transcript, struct buf *ready)
{
    struct buf *line = &transcript->line;
    notice_warning(transcript, buf_text(line));
    bool in_head = transcript->head_bytes < TRANSCRIPT_HEAD_BYTES;
    struct buf *out = in_head ? ready : &transcript->tail;
    size_t before = out->length;
    text_append_utf8(out, buf_text(line), line->length);
    buf_puts(out, "\n");
    if (in_head)
        transcript->head_bytes += out->length - before;
    buf_consume(line, line->length);
}

void transcript_feed(struct transcript *transcript, const char *bytes, size_t length,
                     struct buf *ready)
{
    while (length) {
        size_t room = MIN_OF(length, TRANSCRIPT_LINE_BYTES - transcript->line.length);
        const char *newline = memchr(bytes, '\n', room);
        size_t taken = newline ? (size_t)(newline - bytes) : room;
        buf_append(&transcript->line, bytes, taken);
        if (newline || transcript->line.length == TRANSCRIPT_LINE_BYTES)
            end_line(transcript, ready);
        taken += newline != NULL;
        bytes += taken;
        length -= taken;
    }
    trim_tail(transcript);
}

void transcript_finish(struct transcript *transcript, struct buf *ready)
{
    if (transcript->line.length)
        end_line(transcript, ready);
    if (transcript->dropped_bytes)
        buf_printf(ready, "[%zu bytes left out]\n", transcript->dropped_bytes);
    buf_puts(ready, buf_text(&transcript->tail));
    buf_free(&transcript->line);
    buf_free(&transcript->tail);
    transcript->head_bytes = transcript->dropped_bytes = 0;
}
