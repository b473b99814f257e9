/* The rounds of a timed search, for tables that are tested side by side. */
#pragma once

#include "daemon/analysis/pair_evidence.h"
#include "daemon/strategy/pairing.h"

enum speed_goal {
    SPEED_COVERAGE, /* only time everyone: other tables test the network */
    SPEED_RETESTS,  /* only settle the doubts that this has left */
    SPEED_UNITS,    /* both */
    SPEED_FABRIC,   /* and test the switches, or look for them */
};

struct round_pattern {
    enum pattern_kind kind;
    int tier;             /* that is crossed; for pairs inside, the turn */
    bool without_largest; /* the switch that is in most of the tier's pairs sits out */
};

struct speed_rounds {
    struct pair_evidence *evidence;
    struct pair_tables tables;
    struct pairing *pairings; /* one for each table */
    enum speed_goal goal;

    struct round_pattern coverage[2 * (MAX_TIER + 1)];
    int coverage_count, covered;
    bool covering;                  /* the tables' own coverage comes first */
    bool fitted;                    /* to all that the coverage and later rounds have shown */
    bool completing, completed;     /* every pair is tested, to see a pattern whole */
    int *turns;                     /* by part: how often one pair has had its uplinks to itself */
    struct round_pattern last;      /* planned */
    int rounds[PATTERN_RETEST + 1]; /* after the coverage */
    int without_largest[MAX_TIER + 1]; /* such rounds, by tier */
};

static inline bool speed_rounds_are_wired(const struct speed_rounds *rounds)
{
    return rounds->tables.at->record.wired;
}

/* Starts afresh. All is borrowed. */
void speed_rounds_start(struct speed_rounds *rounds, struct pair_evidence *evidence,
                        struct pair_tables tables, struct pairing *pairings, enum speed_goal goal);
void speed_rounds_free(struct speed_rounds *rounds);
/* Fills the pairings. False when there is nothing left to learn. */
bool speed_rounds_plan(struct speed_rounds *rounds);
/* Fits the speeds, once the round has been recorded. */
void speed_rounds_review(struct speed_rounds *rounds);

/* How many it takes if all is well. */
int speed_rounds_planned(const struct speed_rounds *rounds);
/* Appends what the last round is for. False if it is just a round of pairs. */
bool speed_rounds_explain(const struct speed_rounds *rounds, struct buf *out);
