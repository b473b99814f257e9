/* A watched job in words and short tables, which the terminal, summary.md and the page share.
 * Every function that takes a grid fills an empty one. */
#pragma once

#include "proto/model/result.h"
#include "proto/report/grid.h"

enum {
    WAITING_LEVELS = 6
};

/* The percentage of the time at which each level of waiting begins. */
extern const int job_waiting_levels[WAITING_LEVELS];
size_t job_waiting_level(double percentage);

/* The seconds, from when watching began, at which that entry of the ranks' histories begins. */
double job_history_time(const struct job_figures *watch, size_t entry);

/* The ranks that a finding accuses, or that the job waits for. */
struct ranks job_named_ranks(const struct result *result);
/* The listed ranks in the order in which to look at them: the named, those that no longer run,
 * and then those who wait least, since the others wait for them. The caller frees the array. */
const struct rank_figures **job_sort_ranks(const struct result *result);

/* "31% of the time in collectives, 12% waiting, 120 calls/s"; nothing if none of it is known. */
void job_describe_time(struct buf *out, const struct job_figures *watch);
/* One line: whom it waits for, or else its state, with its findings or its time. */
void job_describe_progress(struct buf *out, const struct result *result);
/* Whose figures those are, and of when. */
const char *job_time_heading(const struct result *result);

void job_overview_communicators(struct grid *grid, const struct result *result, size_t limit);
/* All in order if they are within `limit`, and otherwise the first of job_sort_ranks. */
void job_overview_ranks(struct grid *grid, const struct result *result, size_t limit);
/* Adds lines that say how to read that table. */
void job_explain_ranks(struct strings *notes, const struct result *result, size_t limit);
/* `jobs` is that array of a pool's status. Leaves out the job that is `shown` anyway. */
void job_overview_list(struct grid *grid, const cJSON *jobs, const struct result *shown);
