/* The single GPUs and hosts that are slower in the later run, which a median does not show. */
#pragma once

#include "proto/model/part_speeds.h"
#include "proto/report/compare.h"

struct slower_part {
    const struct part_speed *part; /* in the later run */
    const char *step;
    double before;
    bool confirmed; /* the later run has itself failed the host for its speed */
};

struct slower_parts {
    struct slower_part *at; /* the greatest loss first */
    size_t count;
    struct part_speeds speeds;
};

/* Passes over the steps that are slower as a whole. */
struct slower_parts slower_parts_find(const struct comparison *comparison);
void slower_parts_free(struct slower_parts *parts);
/* Appends "GPU 3 of gpu07", or for its network "gpu07". */
void slower_part_name(struct buf *out, const struct slower_part *part);
