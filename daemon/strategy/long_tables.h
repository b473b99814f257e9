/* Tables of more than RULE_LIVE_FIGURES figures, such as those with one for each rank. */
#pragma once

#include "proto/model/result.h"
#include "proto/plan/catalog.h"

/* Replaces those that no comparison reads by their text, which is all that the daemon still needs:
 * it takes a seventh of the memory, and is not printed again for each checkpoint and the result. */
void long_tables_pack(struct step_result *step, const struct probe_spec *probe);
/* Removes them, packed or not. */
void long_tables_drop(cJSON *figures);
