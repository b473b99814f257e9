/* --cluster and --note, which say in a report whose run it is and why it was made. */
#pragma once

#include "proto/util/options.h"

struct label_options {
    const char *cluster, *note;
};

extern const struct option_spec label_option_specs[];
