/* Findings about the workers that came and cannot take part. */
#pragma once

#include "daemon/run/candidates.h"
#include "proto/model/findings.h"

/* `backend` is the run's. */
void unusable_report(const struct candidates *candidates, const char *backend,
                     struct findings *findings);
