/* Takes back what is held against a host, where a run's findings together explain it otherwise. */
#pragma once

#include "proto/model/findings.h"

/* Call whenever findings have been added. */
void proof_review(struct findings *findings);
