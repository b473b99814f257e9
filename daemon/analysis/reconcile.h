/* Takes back what is held against a host, where a run's findings together explain it otherwise. */
#pragma once

#include "proto/model/findings.h"

/* Call whenever findings have been added. */
void reconcile_findings(struct findings *findings);
