/* Sorts ranks by their answers to one question, to find the few that differ from the rest. */
#pragma once

#include "proto/model/cluster.h"
#include "proto/util/map.h"

struct answer {
    char *text;
    struct ranks ranks; /* that gave it */
    size_t hosts;       /* set by vote_close */
};

/* Zeroed is empty. */
struct vote {
    struct map answers; /* by text, in the order first given */
};

/* A NULL answer abstains. Ranks answer in ascending order. */
void vote_add(struct vote *vote, int rank, const char *text);
/* The same for every rank, from a text or number column of `rows`. */
void vote_column(struct vote *vote, const struct cluster *cluster, cJSON *const *rows,
                 const char *column);
/* Counts hosts, and returns the answer that has more than any other, or NULL. On a single host
 * ranks count instead. */
const struct answer *vote_close(struct vote *vote, const struct cluster *cluster);
/* Appends "2.27.3 on gpu03 (1 host)". */
void answer_describe(struct buf *out, const struct cluster *cluster, const struct answer *answer);
/* Appends the first few answers. */
void vote_describe(struct buf *out, const struct cluster *cluster, const struct vote *vote);
void vote_free(struct vote *vote);
