/* Findings about the workers that a run had to start without. */
#pragma once

#include "daemon/run/candidates.h"
#include "proto/model/findings.h"

/* Returns why the run cannot pass although it got what it expected, or NULL. The caller
 * frees it. */
char *absence_report(const struct candidates *candidates, struct findings *findings);
/* For a launcher's worker that joined after the run had started. Returns why it cannot pass. */
const char *absence_report_latecomer(const struct worker *worker, struct findings *findings);
