/* Deleting old runs from a folder of --out folders, such as ./pgstore-results. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/text.h"

/* One of the two is negative. */
struct prune_rule {
    int keep; /* of checks, and as many of watched jobs */
    int64_t older_than;
};

/* Appends the ids of the runs removed. Warns of each run that has to stay, and goes on. Returns how
 * many could not be removed for an error, or -1. */
int prune_folder(const char *path, const struct prune_rule *rule, struct strings *removed,
                 struct error *err);
