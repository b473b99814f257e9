/* Divides hosts in two, so that the slow pairs are those that cross from one side to the other. */
#pragma once

#include "proto/util/base.h"

enum cut_label {
    CUT_OUTSIDE,
    CUT_INSIDE,
    CUT_SLOW, /* with everyone, on whichever side */
};

/* One timing of two hosts. */
struct cut_edge {
    int a, b;
    double deficit; /* against full speed */
    bool loaded;    /* everyone sent at once, to partners anywhere */
    bool typical;   /* of such pairs that leave their leaves */
    bool among;     /* the two were paired to see whether they are on one side */
};

struct cut_labels {
    char *labels;          /* an enum cut_label for each host */
    double *margins;       /* how much likelier each host's side is than the other: a logarithm */
    double across, beside; /* the mean deficits of loaded pairs that cross, and that stay outside */
    double gain;           /* the squared error that the division saves, beyond what chance would */
    int inside;            /* hosts */
    int facing;            /* those outside that have been timed with one inside */
};

/* Starts from `start` if that is not NULL, and otherwise from guesses of its own. */
struct cut_labels cut_labels_find(const struct cut_edge *edges, size_t count, int hosts,
                                  const char *start);
void cut_labels_free(struct cut_labels *labels);
