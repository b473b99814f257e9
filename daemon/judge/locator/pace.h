/* Which units and paths are slow. A pair runs at the pace of the slowest of its two units and its
 * path, give or take noise. So all timings are fitted with one normal speed, and a speed of their
 * own for the few units and paths that need it; what is left over is the noise. */
#pragma once

#include "daemon/judge/locator/ledger.h"

/* Logarithms, as in the ledger. Zeroed is unknown. */
struct pace {
    double normal;
    double noise;  /* the deviation of one timing */
    int count;     /* of timings behind `normal` */
    int freedom;   /* degrees of freedom behind `noise` */
    bool restless; /* as in the ledger */
};

/* Fits the pace to all timings so far, and accuses nothing. */
struct pace pace_measure(const struct ledger *ledger);
/* Fits it anew, and with it the health of every unit and path that is not broken. `thorough` doubts
 * paths on slighter evidence, at the price of more retests. */
void pace_review(struct pace *pace, struct ledger *ledger, bool thorough);

/* The least deficit that is worth a retest. */
double pace_doubt(const struct pace *pace);
/* Whether a mean deficit over `tests` timings both matters and is beyond chance, given that it is
 * the worst of so many candidates. */
bool pace_confirms(const struct pace *pace, double deficit, int tests, int candidates);
