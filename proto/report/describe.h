/* The parts of a result in words, so that the terminal, summary.md and the page agree. Every
 * function takes any JSON at all: a result may come from a file. None escapes anything. */
#pragma once

#include "proto/util/json.h"

enum tone {
    TONE_NEUTRAL,
    TONE_GOOD,
    TONE_DOUBTFUL,
    TONE_BAD,
    TONE_ACTIVE,
};

/* How a verdict, a severity or a state should look. */
enum tone describe_tone(const char *word);
/* The verdict, or the state until there is one. Serves for a result and for a step. */
const char *describe_outcome(const cJSON *result);
/* "check on 32 cuda ranks" */
void describe_run(struct buf *out, const cJSON *result);
/* "2 failures, 1 warning", "no findings", or why there is no verdict. */
void describe_conclusion(struct buf *out, const cJSON *result);
/* "collective (step 3 of 4), 40%, about 12 s left" */
void describe_progress(struct buf *out, const cJSON *result);
/* From 0 to 1. */
double describe_fraction_done(const cJSON *result);
/* Seconds from start to end, or so far; negative if unknown. */
double describe_seconds_taken(const cJSON *result);
/* Seconds since the epoch; NaN until the run is done. */
double describe_end_time(const cJSON *result);
/* "41 s", "3 min 20 s" */
void describe_seconds(struct buf *out, double seconds);
/* "1 rank", "2 ranks" */
void describe_count(struct buf *out, int64_t count, const char *noun);

/* Fold an array of names, or of ranks, into ranges. */
void describe_hosts(struct buf *out, const cJSON *names);
void describe_ranks(struct buf *out, const cJSON *numbers);
/* "gpu03 (rank 17)" */
void describe_accused(struct buf *out, const cJSON *finding);
/* "gpu03 rank 17, GPU-1a2b, 0000:3b:00.0, mlx5_0"; nothing if no device is known. */
void describe_endpoint(struct buf *out, const cJSON *endpoint);

/* The findings, gravest first, in a NULL-terminated array that the caller frees. */
const cJSON **describe_sort_findings(const cJSON *result);
