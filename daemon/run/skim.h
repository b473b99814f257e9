/* A short cut past cJSON for the lines that workers send by the hundred thousand. Allocating and
 * freeing a row's tree cost more than all else that the daemon does with it, so this builds the
 * same tree in memory that is used again for each line. */
#pragma once

#include "proto/util/json.h"

enum {
    SKIM_MAX_BYTES = 32768,
    SKIM_MAX_VALUES = 2048,
};

struct skimmer {
    char text[SKIM_MAX_BYTES + 1];
    cJSON values[SKIM_MAX_VALUES];
    char *at;
    size_t used;
};

/* What json_parse would give, valid until the next call and never to be deleted. NULL leaves the
 * line to json_parse: it is long, or has white space, escapes, more than ASCII, or a fault. */
const cJSON *skim(struct skimmer *skimmer, const char *line, size_t length);
