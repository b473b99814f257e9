/* Turns a roll call into a run's lineup: who takes part under which rank numbers, and what is
 * wrong with those who do not. */
#pragma once

#include "daemon/run/muster.h"

/* The lineup as JSON, the form in which it also survives a restart:
 *
 *     members   in rank order: each worker's `join` fields, its `address`, and `plays`
 *     findings  about the absent, the unusable and the misnumbered
 *     untested  the hosts that are left out
 *
 * Reorders the muster's workers. */
cJSON *selection_make(struct muster *muster);
