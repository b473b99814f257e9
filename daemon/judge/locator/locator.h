/* Finds the slow and the broken among some units by testing disjoint pairs, round after round. It
 * knows nothing of hosts, tasks or JSON.
 *
 *     while (locator_plan(locator, false))
 *         for each of locator->pairing.pairs: test it, and ledger_record what came of it
 *         locator_review(locator)
 */
#pragma once

#include "daemon/judge/locator/pace.h"
#include "daemon/judge/locator/pairing.h"

/* Which pairs are tested when nothing is suspected. */
enum coverage {
    COVER_UNITS,      /* each unit once */
    COVER_NEIGHBOURS, /* the ring, and blocks of four; of a few units, then the other pairs */
    COVER_UNTIL_FAILURE,
    COVER_ALL,
};

struct locator {
    enum coverage coverage;
    bool timed; /* speeds are judged, and not only recorded */
    struct ledger ledger;
    struct pace pace;
    struct pairing pairing; /* the round last planned */
};

void locator_init(struct locator *locator, int unit_count, enum coverage coverage, bool timed);
void locator_free(struct locator *locator);

/* The most rounds that its coverage takes; retests come on top. */
int locator_coverage_rounds(const struct locator *locator);
/* False when there is nothing left to learn. `insist` asks for another round all the same. */
bool locator_plan(struct locator *locator, bool insist);
/* Brings the health of the ledger's units and paths up to date. */
void locator_review(struct locator *locator);
/* Tests have failed, and none has passed. */
bool locator_is_barren(const struct locator *locator);
