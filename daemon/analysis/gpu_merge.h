/* One cause is one finding: joins what the driver says of a GPU with what the tests saw of it. */
#pragma once

#include "proto/model/findings.h"

void gpu_merge_review(struct findings *findings);
/* Gives a finding that has been made anew the symptom that the old one had taken in. */
void gpu_merge_inherit(struct finding *new, const struct finding *old);
