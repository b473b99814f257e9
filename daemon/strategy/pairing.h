/* Chooses the disjoint pairs of each round, from what the rounds before it showed. It knows nothing
 * of hosts or tasks. */
#pragma once

#include "daemon/analysis/speed_fit.h"

/* Which pairs are tested when nothing is suspected. */
enum coverage {
    COVER_UNITS,      /* each unit once */
    COVER_NEIGHBOURS, /* the ring, and blocks of four; of a few units, then the other pairs */
    COVER_UNTIL_FAILURE,
    COVER_ALL,
};

struct pairing {
    struct pair_log *record;
    enum coverage coverage;
    bool timed; /* speeds are judged, and not only recorded */

    /* The round last planned. */
    struct pair *pairs;
    size_t count;
    bool *taken; /* by unit */
};

/* Counts a new round in the record. False when there is nothing left to learn; `insist` asks for
 * another round all the same. */
bool pairing_plan(struct pairing *pairing, const struct speed_fit *fit, bool insist);
void pairing_free(struct pairing *pairing);

/* The most rounds that its coverage takes; retests come on top. */
int pairing_coverage_rounds(const struct pairing *pairing);
/* Whether it is time to fit the speeds. */
bool pairing_judges_speed(const struct pairing *pairing);
