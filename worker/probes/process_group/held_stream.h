/* A verified all-reduce that can be held back by a spin kernel: the instrument of the probes that
 * test the layer. The input changes behind the hold and the output is apart from it, so a missing
 * fence on either side yields the previous round's sum, which is told from corruption. */
#pragma once

#include "worker/probes/probe.h"

struct held_stream {
    struct probe_context *context;
    struct collective call;
    void *input;
    struct mismatches *found; /* on the device */
    struct event *start, *end;
    uint64_t round;
    bool read_early;
    bool always_overtaken; /* even the longest hold was overtaken */
};

/* Zeroed means that all is well, and the faults of several rounds add up. */
struct held_stream_faults {
    bool unfenced;  /* the call ran ahead of its input */
    bool unordered; /* the result was read before it was there */
    bool wrong;     /* the final result is not the sum */
};

int held_stream_open(struct held_stream *held, struct probe_context *context, size_t bytes,
                     struct error *err);
/* Only once the device is idle. */
void held_stream_close(struct held_stream *held);

/* Occupies `stream` for a time. */
int held_stream_spin(struct held_stream *held, int64_t duration, struct stream *stream,
                     struct error *err);
bool held_stream_is_spinning(const struct held_stream *held);
/* Enqueues the next round's input on the context's stream. */
int held_stream_refill(struct held_stream *held, struct error *err);
/* Enqueues a check of the result on a stream that is meant to wait for it. */
int held_stream_read(struct held_stream *held, struct stream *stream, struct error *err);
/* Polls until the Work has ended, relying on none of the waits under test, and releases it. */
int held_stream_finish(struct held_stream *held, struct work *work, struct error *err);
/* Compares the output with a rank's input in that round, or with PATTERN_REDUCED, and waits. */
int held_stream_compare(struct held_stream *held, int rank, uint64_t round,
                        struct mismatches *found, struct error *err);
/* Judges the round, once its Work has ended and any stream given to held_stream_read has drained.
 * Reports a wrong sum that bad ordering does not explain. */
int held_stream_judge(struct held_stream *held, struct held_stream_faults *faults,
                      struct error *err);
/* A whole round with no hold, which also makes the library connect for this size. */
int held_stream_warm_up(struct held_stream *held, struct group *group, struct error *err);

enum {
    HELD_GROWTH = 4
};

/* Collective over the world. A busy machine can let a hold run out before the host has made its
 * observation, which then proves nothing. 1 if that happened on some rank, and all should repeat
 * with HELD_GROWTH times the `duration`; 0 if not, or if longer holds are of no use. */
int held_stream_repeat(struct held_stream *held, bool overtaken, int64_t duration,
                       struct error *err);
