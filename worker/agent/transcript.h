/* What a rank prints during one task, cut down to what is worth storing: the beginning, the end,
 * and NCCL's first warning. No I/O. */
#pragma once

#include "proto/util/buf.h"

enum {
    TRANSCRIPT_HEAD_BYTES = 256 << 10,
    TRANSCRIPT_TAIL_BYTES = 16 << 10,
    TRANSCRIPT_LINE_BYTES = 4 << 10, /* longer lines are split */
};

/* Zeroed is empty. */
struct transcript {
    struct buf line, tail;
    size_t head_bytes, dropped_bytes;
    char warning[512]; /* empty if there was none */
};

/* Appends to `ready` the whole lines that can be sent now, as valid UTF-8. */
void transcript_feed(struct transcript *transcript, const char *bytes, size_t length,
                     struct buf *ready);
/* Appends the rest, and leaves the transcript empty but for its warning. */
void transcript_finish(struct transcript *transcript, struct buf *ready);
