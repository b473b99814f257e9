/* A node's state in Slurm, and draining it. Nothing here resumes a node. */
#pragma once

#include "proto/model/result.h"

enum {
    DRAIN_CAP_BY_SIZE = -1, /* a twentieth of the nodes, rounded up */
    DRAIN_REASON_SIZE = 200,
};

struct slurm_node {
    bool allocated; /* a job has some of its CPUs */
    bool has_gpus;
    bool out_of_service; /* it is drained, down or failing, and so has somebody's reason */
    int cluster_size, drained_by_us; /* counts of all nodes */
};

int slurm_node_load(const char *name, int64_t deadline, struct slurm_node *node, struct error *err);
/* How long slurmd lets the `script`, "Prolog" or "Epilog", run. Without a limit it is 18 hours. */
int slurm_script_timeout(const char *script, int64_t deadline, int64_t *timeout, struct error *err);
/* One line of plain characters. */
void drain_reason(const struct finding *finding, char reason[DRAIN_REASON_SIZE]);
/* Fails, and says why, if the node has a reason already or `cap` nodes have one of ours. */
int slurm_node_drain(const char *name, const char *reason, int cap, int64_t deadline,
                     struct error *err);
