#include "tools/pgctl/run/labels.h"

#define FIELD(name) .offset = offsetof(struct label_options, name)
const struct option_spec label_option_specs[] = {
    {"cluster", .kind = OPTION_TEXT, FIELD(cluster), .argument = "NAME",
     .help = "the cluster's name, for the title (default: Slurm's, or the pool)"},
    {"note", .kind = OPTION_TEXT, FIELD(note), .argument = "TEXT", .once = true,
     .help = "a remark under the title, such as a ticket's number"},
    {0},
};
