/* What a rank prints during one task, cut down to what is worth storing: the beginning, the end,
 * and NCCL's first and latest warnings. No I/O. */
#pragma once

#include "proto/model/rank_state.h"
#include "proto/util/mask.h"

enum {
    TRANSCRIPT_HEAD_BYTES = 256 << 10,
    TRANSCRIPT_TAIL_BYTES = 16 << 10,
    TRANSCRIPT_LINE_BYTES = 8 << 10, /* the rest of a longer line is left out */
    TRANSCRIPT_WARNING_SIZE = 512,
};

/* Zeroed but for `stream.mask` is empty. */
struct transcript {
    struct mask_stream stream;
    struct buf line, tail;
    size_t line_excess;
    size_t head_bytes, dropped_bytes;
    char warnings[MAX_WARNINGS][TRANSCRIPT_WARNING_SIZE]; /* distinct, in order */
    size_t warning_count;
};

/* Appends to `ready` the whole lines that can be sent now, masked and as valid UTF-8. */
void transcript_feed(struct transcript *transcript, const char *bytes, size_t length,
                     struct buf *ready);
/* Appends the rest, and leaves the transcript empty but for its warnings. */
void transcript_finish(struct transcript *transcript, struct buf *ready);
