/* The finding for ranks that the fabric has cut off, and which of its parts that points at. */
#pragma once

#include "proto/model/findings.h"

/* Zeroed is none. Ranks that were not tested, or have a fault of their own, are in neither set. */
struct fabric_split {
    struct ranks lost, kept;
    int groups; /* of lost ranks that work with each other */
    int alone;  /* hosts or ranks among the lost that worked with no partner at all */
};

void fabric_split_free(struct fabric_split *split);

/* Appends the evidence, in which `verb` says what went wrong, and returns a draft that lacks only
 * its kind. The draft borrows the split, and `parts`, which this fills. */
struct finding_draft broken_fabric_draft(const struct cluster *cluster,
                                         const struct fabric_split *split, const char *verb,
                                         struct ranks *parts, struct buf *text);
