/* Chooses which of the pairs that failed get more time and other settings. */
#pragma once

#include "daemon/analysis/pair_evidence.h"
#include "daemon/strategy/workaround_search.h"

struct hanging_pairs {
    const struct pair_evidence *evidence;
    const struct participants *participants;
    struct workaround_search *search; /* gets the tasks */
};

/* A task for each finding whose accused have yet to have that, and its index to `retried`. */
void hanging_pairs_add_suspects(const struct hanging_pairs *pairs, const struct findings *suspected,
                                struct ranks *retried);
/* Where nothing stands out: a few of the last to fail, with no rank in common. */
void hanging_pairs_add_latest(const struct hanging_pairs *pairs);
