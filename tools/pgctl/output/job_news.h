/* What happens to a watched job, on standard error. The job writes there too, so it comes in whole
 * lines, and nothing is said twice. */
#pragma once

#include "proto/model/result.h"

/* Zeroed is fresh. */
struct job_news {
    struct strings findings; /* those that stand, each by its kind and whom it accuses */
    double waited;           /* how long the wait that was told of had lasted at the last look */
};

void job_news_tell(struct job_news *news, const struct result *status);
void job_news_free(struct job_news *news);
