/* A set of rank numbers, kept in ascending order. Zeroed is empty. */
#pragma once

#include "proto/util/buf.h"

struct ranks {
    int *at;
    size_t count;
};

/* Constant time when ranks are added in ascending order. */
void ranks_add(struct ranks *set, int rank);
void ranks_add_all(struct ranks *set, const struct ranks *more);
void ranks_remove_all(struct ranks *set, const struct ranks *unwanted);
/* The rank's position in the set, or -1. */
int ranks_find(const struct ranks *set, int rank);
/* Appends "0-16,18-31". */
void ranks_format(struct buf *out, const struct ranks *set);
void ranks_free(struct ranks *set);
