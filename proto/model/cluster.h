/* The hardware that a run tests, as a graph of parts, and where each of its ranks is in it. */
#pragma once

#include "proto/model/wiring.h"
#include "proto/plan/ranks.h"
#include "proto/plan/topology.h"

enum part_kind {
    PART_HOST,
    PART_GPU,
    PART_NIC,
    PART_RAIL,
    PART_SWITCH,
    PART_DOMAIN, /* of NVLink */
};

/* Ends with NULL. */
extern const char *const part_kind_names[];

enum {
    NO_PART = -1,
    MAX_RAILS = 256,
};

struct part {
    enum part_kind kind;
    char *name;
    int parent;         /* the part that it is in or hangs from, or NO_PART */
    struct ranks ranks; /* whose data crosses it */
    char *address;      /* of a host: where the daemon sees it connect from */
    char *driver;       /* of a host, if known: the version */
    char *nccl;         /* likewise: its version and settings, in words */
};

/* What people need to find a rank's devices. Each text is NULL until it is known. */
struct endpoint {
    char *host;
    int rank;
    char *uuid, *pci, *interface, *serial;
};

struct cluster_rank {
    int host, gpu;         /* parts */
    int nic, leaf, domain; /* parts, or NO_PART. The leaf is its NIC's, and may be a block */
    int position;          /* among its host's ranks */
    int rail;              /* a number: its GPU's slot, or where that is not known, its position */
    bool shares_gpu;       /* its worker has --share-gpu */
    struct endpoint endpoint;
    struct wiring wiring;
};

/* Zeroed is empty. Add every rank, then call cluster_finish. */
struct cluster {
    struct part *parts; /* the hosts in natural order of names, the rails in order, the rest */
    size_t part_count, host_count, rail_count;
    struct cluster_rank *ranks;
    size_t size;
    bool on_gpus;             /* see backend_on_gpus */
    struct topology topology; /* owned; empty if none is known */
    bool rewire;              /* that, or a rank's wiring, has changed since the parts were made */
};

void cluster_add_rank(struct cluster *cluster, const char *host, bool shares_gpu);
void cluster_finish(struct cluster *cluster);
void cluster_free(struct cluster *cluster);

/* Fills in the fields that `known` has. Its rank may be any number. */
void cluster_learn_endpoint(struct cluster *cluster, const struct endpoint *known);

/* Copies it. The parts stay as they are until cluster_wire, so that none changes under a step. */
void cluster_learn_wiring(struct cluster *cluster, int rank, const struct wiring *wiring);
/* Makes all parts but the hosts anew. */
void cluster_wire(struct cluster *cluster);
/* For each rank, its leaf among the topology's groups, or NO_GROUP. The caller frees them. */
int *cluster_find_leaves(const struct cluster *cluster);

static inline const struct part *cluster_host_of(const struct cluster *cluster, int rank)
{
    return &cluster->parts[cluster->ranks[rank].host];
}

static inline const struct part *cluster_rail_of(const struct cluster *cluster, int rank)
{
    return &cluster->parts[cluster->host_count + (size_t)cluster->ranks[rank].rail];
}

bool cluster_has_ranks(const struct cluster *cluster, const struct ranks *ranks);
/* Adds the hosts that hold `ranks`, as indices of parts. */
void cluster_hosts_of(const struct cluster *cluster, const struct ranks *ranks,
                      struct ranks *hosts);
size_t cluster_count_hosts(const struct cluster *cluster, const struct ranks *ranks);
/* Adds those of `ranks` that are behind part number `part`. */
void cluster_ranks_on(const struct cluster *cluster, int part, const struct ranks *ranks,
                      struct ranks *found);
/* Whether any of them takes turns on a GPU with another rank, so that its speed means little. */
bool cluster_time_slices(const struct cluster *cluster, const struct ranks *ranks);

/* Appends "gpu[01-04]". */
void cluster_name_hosts(struct buf *out, const struct cluster *cluster, const struct ranks *ranks);
/* Appends "rank 17 on gpu03". */
void cluster_name_ranks(struct buf *out, const struct cluster *cluster, const struct ranks *ranks);
/* The first of these two for whole hosts, and otherwise the second. */
void cluster_name_briefly(struct buf *out, const struct cluster *cluster,
                          const struct ranks *ranks);

cJSON *endpoint_to_json(const struct endpoint *endpoint);
/* Borrows the texts. */
struct endpoint endpoint_from_json(const cJSON *json);
struct endpoint endpoint_copy(const struct endpoint *endpoint);
void endpoint_free(struct endpoint *endpoint);
