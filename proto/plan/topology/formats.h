/* The readers of topology files. Each error begins with the source and its line. */
#pragma once

#include "proto/plan/topology/graph.h"

enum {
    TOPOLOGY_MAX_BYTES = 64 << 20, /* of a file, with those that it includes */
};

struct topology_text {
    const char *text;
    const char *source;
    bool is_file; /* `source` is its path */
};

/* topology.conf, and what `scontrol show topology` prints. */
int slurm_conf_read(const struct topology_text *input, struct graph *graph, struct error *err);
int slurm_yaml_read(const struct topology_text *input, struct graph *graph, struct error *err);
int ibnetdiscover_read(const struct topology_text *input, struct graph *graph, struct error *err);
/* Whether a line is one that only ibnetdiscover prints. */
bool ibnetdiscover_wrote(const char *line);
