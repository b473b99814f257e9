/* A run's result, while it goes on and when it is over. */
#pragma once

#include "daemon/run/run.h"

/* A run that is not done, as it stands. It lacks the inventory, which runs to megabytes on a large
 * cluster: too much for every poll. */
struct result run_describe(const struct run *run);
/* The summary of that, as JSON text. The caller frees it. */
char *run_summarise(const struct run *run);
/* With the inventory, the comparison with a baseline, and the verdict. */
struct result run_final_result(const struct run *run);
