/* The parts of a result in words, so that the terminal, summary.md and the page agree. A result
 * may come from a file, and so may lack anything. Nothing is escaped here. */
#pragma once

#include "proto/model/result.h"

enum tone {
    TONE_NEUTRAL,
    TONE_GOOD,
    TONE_DOUBTFUL,
    TONE_BAD,
    TONE_ACTIVE,
};

static inline const char *known_or(const char *text, const char *fallback)
{
    return text ? text : fallback;
}

/* How a verdict, a severity or a state should look. */
enum tone describe_tone(const char *word);
/* The verdict, or the state until there is one. */
const char *describe_outcome(const struct result *result);
const char *describe_step_outcome(const struct step_result *step);
/* "check on 32 cuda ranks", "job train on 32 ranks" */
void describe_run(struct buf *out, const struct result *result);
/* The same, after the cluster's name if there is one: "alpha: check on 32 cuda ranks" */
void describe_title(struct buf *out, const struct result *result);
/* "2 failures, 1 warning", "no findings, in a drill", or why there is no verdict. */
void describe_conclusion(struct buf *out, const struct result *result);
/* "collective (step 3 of 4), 40%, about 12 s left", or what is hung and what is being tried. */
void describe_progress(struct buf *out, const struct result *result);
/* From 0 to 1. */
double describe_fraction_done(const struct result *result);
/* Seconds from start to end, or so far; negative if unknown. */
double describe_seconds_taken(const struct result *result);
/* Seconds since the epoch; NaN until the run is done. */
double describe_end_time(const struct result *result);
/* "41 s", "3 min 20 s" */
void describe_seconds(struct buf *out, double seconds);
/* "31%", "2.5%"; nothing for NaN. */
void describe_share(struct buf *out, double share);
/* "7% slower", rounded up so that it never claims more than a step could see; nothing for 0. */
void describe_sensitivity(struct buf *out, double sensitivity);
/* "1 rank", "2 ranks" */
void describe_count(struct buf *out, int64_t count, const char *noun);

/* "gpu03", "rail 1 on gpu[01-04]", "switch leaf2"; nothing if it accuses nobody. */
void describe_parts(struct buf *out, const struct finding *finding);
/* The same with their ranks: "gpu03 (rank 17)" */
void describe_accused(struct buf *out, const struct finding *finding);
/* "dead gpu03, slow_path gpu[01-02]"; notes are left out. */
void describe_findings(struct buf *out, const struct findings *findings);
/* Adds the first lines of its process's stack, if it has one, and one that counts the rest. */
void describe_stack(struct strings *lines, const struct finding *finding, size_t limit);
/* "gpu03 rank 17, GPU-1a2b, 0000:3b:00.0, mlx5_0"; nothing if no device is known. */
void describe_endpoint(struct buf *out, const struct endpoint *endpoint);

/* The findings, most severe first and then the confirmed, in a NULL-terminated array that the
 * caller frees. */
const struct finding **describe_sort_findings(const struct findings *findings);
