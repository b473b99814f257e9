/* Makes a run's findings agree: one for each cause, and none against a host that they explain
 * otherwise. */
#pragma once

#include "proto/model/findings.h"

/* Call whenever findings have been added. */
void reconcile_findings(struct findings *findings);
