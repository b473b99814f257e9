/* A step's `switch_bandwidth` figures as a tree, in the order in which it is drawn. */
#pragma once

#include "proto/model/result.h"
#include "proto/util/map.h"

struct drawn_switch {
    const cJSON *figure;
    const char *name;
    int tier;
    bool accused; /* a finding names it */
    struct drawn_switch *parent, *first_child, *next_sibling;
    size_t first_column, columns; /* a leaf takes one, and any other those of its children */
};

struct switch_layout {
    struct drawn_switch *at; /* in the order of the figures */
    size_t count, columns;
    int tiers;
};

/* Borrows from the step. Empty if that has no such figures. */
struct switch_layout switch_layout_of(const struct step_result *step,
                                      const struct findings *findings);
/* Maps each host to the first leaf that has it. */
struct map switch_layout_index_hosts(const struct switch_layout *layout);
void switch_layout_free(struct switch_layout *layout);
