/* nccl-tests' table, printed a line at a time as a run's figures arrive.
 *
 * Health checkers read this text, so it has no columns of ours, and the words "bandwidth",
 * "FAILED" and "out-of-place" stand only where nccl-tests puts them. */
#pragma once

#include "proto/model/result.h"
#include "proto/plan/sweep.h"

struct bench_table {
    struct sweep sweep;
    bool has_floor, too_slow;
    uint64_t members; /* a digest of the ranks under the last heading; 0 before the first */
    int64_t next_line;
    char kernel[1100]; /* the last note on what ran */
    double busbw_sum;
    int busbw_count;
    int failed_checks;
    bool complete; /* the sweep ended, and no failure is missing from its lines */
};

void bench_table_init(struct bench_table *table, const cJSON *params);
/* Appends what `result` has that is new. An attempt on other ranks gets a heading of its own. */
void bench_table_update(struct bench_table *table, const struct result *result, struct buf *out);
/* Appends the footer, but only to a complete table: a sweep that broke off is never "OK". */
void bench_table_finish(const struct bench_table *table, const struct result *result,
                        struct buf *out);

double bench_table_mean(const struct bench_table *table);
/* The figures of the result's only step. */
const cJSON *bench_figures(const struct result *result);
/* As nccl-tests has them: "sum" also for sendrecv, and a PCI address as "0000:1a:00". */
const char *bench_redop(const cJSON *line);
const char *bench_bus_id(const cJSON *rank, char text[16]);
