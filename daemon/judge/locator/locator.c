#include "daemon/judge/locator/locator.h"

#include "daemon/judge/locator/breakage.h"

enum {
    FEW_UNITS = 8,          /* so few that testing every pair takes hardly longer */
    MAX_SEARCH_ROUNDS = 64, /* for a failure that no pair has shown yet */
    MAX_RETEST_ROUNDS = 32, /* beyond those that the coverage takes */
    MAX_BARREN_ROUNDS = 8,  /* each costs a whole timeout */
};

void locator_init(struct locator *locator, int unit_count, enum coverage coverage, bool timed)
{
    *locator = (struct locator){.coverage = coverage, .timed = timed};
    ledger_init(&locator->ledger, unit_count);
}

void locator_free(struct locator *locator)
{
    ledger_free(&locator->ledger);
    pairing_free(&locator->pairing);
}

static bool all_is_well(const struct ledger *ledger)
{
    for (int i = 0; i < ledger->unit_count; i++)
        if (ledger->units[i].health != HEALTH_CLEAR)
            return false;
    return ledger->failed_count == 0;
}

bool locator_is_barren(const struct locator *locator)
{
    for (int i = 0; i < locator->ledger.unit_count; i++)
        if (locator->ledger.units[i].last_pass > 0)
            return false;
    return locator->ledger.failed_count > 0;
}

int locator_coverage_rounds(const struct locator *locator)
{
    switch (locator->coverage) {
    case COVER_UNITS:
        return 1 + locator->ledger.unit_count % 2;
    case COVER_NEIGHBOURS:
        return PAIRING_NEIGHBOUR_ROUNDS;
    case COVER_UNTIL_FAILURE:
        return MAX_SEARCH_ROUNDS;
    case COVER_ALL:
        break;
    }
    return pairing_tournament_rounds(locator->ledger.unit_count);
}

static void cover(struct locator *locator)
{
    struct pairing *pairing = &locator->pairing;
    int round = locator->ledger.round;
    bool due = round < locator_coverage_rounds(locator);
    switch (locator->coverage) {
    case COVER_UNITS:
        if (due)
            pairing_cover_neighbours(pairing);
        break;
    case COVER_NEIGHBOURS:
        if (due)
            pairing_cover_neighbours(pairing);
        else if (locator->ledger.unit_count <= FEW_UNITS && all_is_well(&locator->ledger))
            pairing_cover_strangers(pairing);
        break;
    case COVER_UNTIL_FAILURE:
        /* The ring's links take two rounds, or three, and several of them may be broken. */
        if (due &&
            (round < 2 + locator->ledger.unit_count % 2 || locator->ledger.failed_count == 0))
            pairing_cover_strangers(pairing);
        break;
    case COVER_ALL:
        if (due)
            pairing_cover_tournament(pairing, round);
        else
            pairing_cover_strangers(pairing);
        break;
    }
}

/* While a tournament lasts, everyone gets new partners anyway. */
static bool judges_speed_yet(const struct locator *locator)
{
    return locator->timed && (locator->coverage != COVER_ALL ||
                              locator->ledger.round >= locator_coverage_rounds(locator));
}

bool locator_plan(struct locator *locator, bool insist)
{
    struct ledger *ledger = &locator->ledger;
    struct pairing *pairing = &locator->pairing;
    pairing_begin(pairing, ledger);
    if (ledger->round >= locator_coverage_rounds(locator) + MAX_RETEST_ROUNDS ||
        (ledger->round >= MAX_BARREN_ROUNDS && locator_is_barren(locator)))
        return false;

    pairing_pursue_failures(pairing);
    if (judges_speed_yet(locator) && locator->pace.count > 0)
        pairing_pursue_doubts(pairing, locator->pace.count);
    cover(locator);
    if (insist || (pairing->count > 0 && judges_speed_yet(locator)))
        pairing_fill(pairing);
    ledger->round += pairing->count > 0;
    return pairing->count > 0;
}

void locator_review(struct locator *locator)
{
    breakage_review(&locator->ledger);
    if (judges_speed_yet(locator))
        pace_review(&locator->pace, &locator->ledger, locator->coverage == COVER_ALL);
}
