/* The lines of a sweep, each added up over the ranks as its rows arrive. Memory grows with the
 * lines and the groups, never with lines times ranks. */
#pragma once

#include "proto/plan/sweep.h"

/* One group's part in one line. Zeroed is empty. */
struct group_line {
    int reports;
    double time_sum[2]; /* out of place, in place */
    double bytes, wrong;
    const char *kernel; /* one of kernel_names, or NULL for the line's own */
};

/* One of the two placements, over the ranks. */
struct line_half {
    int reports;
    double first, sum, min, max;
    bool checked;
    double wrong;
};

struct sweep_line {
    int64_t number;
    size_t reports;
    cJSON *labels; /* what ran, by the account of the lowest rank */
    int labels_rank;
    double bus_factor;
    struct line_half halves[2];
    int slowest_rank;
    double p50, p99, max, spread; /* each the worst rank's; NaN if there are no samples */
    struct group_line *groups;
    size_t group_count;
};

struct sweep_line *line_create(int64_t number);
void line_destroy(struct sweep_line *line);
/* `group` is an index from 0, and `bus_factor` is that group's. */
void line_add(struct sweep_line *line, int rank, size_t group, double bus_factor, const cJSON *row);
void line_forget_groups(struct sweep_line *line);

/* Both fill in a figure. */
void line_describe(const struct sweep_line *line, enum average average, cJSON *figure);
void line_describe_group(const struct sweep_line *line, size_t group, double bus_factor,
                         cJSON *figure);
/* `half` is 0 for out of place, and 1 for in place. */
double line_busbw(const struct sweep_line *line, size_t half, enum average average);
/* The better of the group's two mean times; NaN if it has none. */
double line_best_time(const struct sweep_line *line, size_t group);
