/* Builds one round: a set of disjoint pairs. Each call pairs some of the units that are still free,
 * so the order of the calls is the order of priority. */
#pragma once

#include "daemon/judge/locator/ledger.h"

struct pairing {
    const struct ledger *ledger;
    bool *taken; /* by unit */
    struct pair *pairs;
    size_t count;
};

void pairing_begin(struct pairing *pairing, const struct ledger *ledger);
void pairing_free(struct pairing *pairing);

/* Units with unexplained failures get partners that work, and failed paths get a second try. */
void pairing_pursue_failures(struct pairing *pairing);
/* Doubted units get partners that are clear, and doubted paths another timing. `normal_timings`
 * is how many timings of clear pairs there are to compare with. */
void pairing_pursue_doubts(struct pairing *pairing, int normal_timings);

enum {
    PAIRING_NEIGHBOUR_ROUNDS = 4
};

/* Over PAIRING_NEIGHBOUR_ROUNDS rounds: every link of the ring, and every pair within each block of
 * four. The blocks put two good units together as long as more than a quarter are good. */
void pairing_cover_neighbours(struct pairing *pairing);
/* Round `number`, from 0, of a tournament in which everyone meets everyone once. */
void pairing_cover_tournament(struct pairing *pairing, int number);
int pairing_tournament_rounds(int unit_count);
/* Pairs that have not met, those that a ring or a tree would use first. */
void pairing_cover_strangers(struct pairing *pairing);
/* Whoever is left, so that every round loads the network alike and adds to the evidence. */
void pairing_fill(struct pairing *pairing);
