/* A set of rank numbers, kept in ascending order. Zeroed is empty. */
#pragma once

#include "proto/util/json.h"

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
bool ranks_contain(const struct ranks *set, int rank);
bool ranks_contain_all(const struct ranks *set, const struct ranks *wanted);
bool ranks_overlap(const struct ranks *a, const struct ranks *b);
void ranks_free(struct ranks *set);

/* Appends "0-16,18-31". */
void ranks_format(struct buf *out, const struct ranks *set);
/* Appends "rank 3" or "ranks 0-2,5". */
void ranks_name(struct buf *out, const struct ranks *set);
cJSON *ranks_to_json(const struct ranks *set);
/* These two add what ranks_format and ranks_to_json wrote, and stop at anything else. */
void ranks_parse(struct ranks *set, const char *text);
void ranks_from_json(struct ranks *set, const cJSON *array);

/* A set of one rank, which lasts as long as the variable does and must not be changed. */
#define ONE_RANK(variable) (&(const struct ranks){(int *)&(variable), 1})
