/* How a cluster's hosts hang from its switches, as a scheduler or the fabric itself describes it.
 *
 * A real fabric is no tree: a leaf has many spines. But switches of one tier that share a child
 * carry the same traffic, so they count as one group here, and groups do form a tree. */
#pragma once

#include "proto/util/json.h"

enum {
    NO_GROUP = -1,
    TOPOLOGY_MAX_TIERS = 8,
    TOPOLOGY_MAX_SWITCHES = 32768,
    TOPOLOGY_MAX_PORTS = 262144,
    TOPOLOGY_MAX_ADDRESS = 1024, /* bytes of one that Slurm gives a host */
};

struct topology_group {
    char *name;  /* of the switch or block; of several switches, as a host list: "spine[1-4]" */
    int parent;  /* a group that comes later, or NO_GROUP */
    bool block;  /* Slurm's: usually an NVLink rack */
    int uplinks; /* cables to its parent; 0 if that is not known */
    /* How many it stands for. 0 for a block, and for the hosts' ports of an upper switch, which
     * get a leaf of their own: every port is on a leaf. */
    int switches;
};

/* A cable from a host to a leaf. A file that knows only hosts has one for each. */
struct topology_port {
    char *host;          /* NULL for an adapter that names none */
    char *device, *guid; /* "mlx5_0", and 16 small hexadecimal digits; NULL if not known */
    int group;
};

/* Zeroed is empty. No group is more than TOPOLOGY_MAX_TIERS deep. */
struct topology {
    struct topology_group *groups;
    size_t group_count;
    struct topology_port *ports;
    size_t port_count;
};

/* These copy the texts. The first returns the group's index. */
int topology_add_group(struct topology *topology, struct topology_group group);
void topology_add_port(struct topology *topology, struct topology_port port);
struct topology topology_copy(const struct topology *topology);
void topology_free(struct topology *topology);

/* What a user gave as --topology: a file in any of the forms in docs/reference/topology.md, or
 * "none", which is empty. These three leave `topology` empty on failure. */
int topology_load(const char *argument, struct topology *topology, struct error *err);
/* The same for text, which may include no file. Errors name it `source`. */
int topology_parse(const char *text, const char *source, struct topology *topology,
                   struct error *err);

/* SLURM_TOPOLOGY_ADDR and SLURM_TOPOLOGY_ADDR_PATTERN, as they are on a host. */
struct slurm_address {
    const char *host, *address, *pattern;
};

/* Leaves out the hosts whose address names no switch or block. */
int topology_from_addresses(const struct slurm_address *addresses, size_t count,
                            struct topology *topology, struct error *err);

/* Compact: a few values for each group, however many ports it has. */
cJSON *topology_to_json(const struct topology *topology);
/* Takes any JSON at all, and refuses what is beyond the limits above or is no tree. */
int topology_from_json(const cJSON *json, struct topology *topology, struct error *err);
