/* What a run's steps and findings add up to. Nothing else decides it. */
#pragma once

#include "proto/model/result.h"

/* Sets `exclude`, `avoid`, the verdicts of the steps that are done, and once the run is, its own.
 * `shortfall` says why the plan was not carried out whole, or is NULL. */
void verdict_decide(struct result *result, const char *shortfall);
/* Whether a finding by itself puts the host, which it accuses or affects, in `avoid`. */
bool verdict_finding_avoids(const struct finding *finding, const char *host);
/* Whether the finding puts its hosts in `exclude`. */
bool verdict_excludes(const struct finding *finding);
/* The first finding that puts the host in `exclude`, or NULL. */
const struct finding *verdict_find_exclusion(const struct result *result, const char *host);
int verdict_exit_status(const struct result *result, bool strict);
