/* What to make of a comparison of settings, in words. */
#pragma once

#include "daemon/analysis/vary_log.h"

/* For a log that has its outcome. */
void vary_conclusion(struct buf *out, const struct vary_log *log);
/* The winner's, if there is one. */
void vary_conf_lines(struct strings *lines, const struct vary_log *log);
/* What the outcome does not show, and values that NCCL does not take as they are meant. */
void vary_notes(struct strings *notes, const struct vary_log *log);
