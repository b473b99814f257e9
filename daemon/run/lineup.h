/* A run's workers, and the world that their ranks make up. */
#pragma once

#include "daemon/judge/world.h"
#include "daemon/run/roster.h"

struct member {
    struct worker *worker;
    int first_rank;  /* its ranks are consecutive */
    int rank_count;  /* 0 for a worker that is left out */
    char *inventory; /* its message, or NULL */
};

struct lineup {
    struct world world;
    struct member *members; /* in rank order */
    size_t member_count;
    struct member **member_of; /* indexed by world rank */
    cJSON *findings;
    cJSON *untested; /* an array of host names */
};

/* From what selection_make gave. Workers that the roster does not know enter it as lost. */
struct lineup *lineup_create(struct roster *roster, const cJSON *selection, bool allow_busy,
                             struct error *err);
/* Does not touch the workers. */
void lineup_destroy(struct lineup *lineup);

/* Whether several hosts have just fallen silent together, and no other is heard. */
bool lineup_cut_off(const struct lineup *lineup, int64_t now);

static inline bool member_has_rank(const struct member *member, int rank)
{
    return rank >= member->first_rank && rank - member->first_rank < member->rank_count;
}
