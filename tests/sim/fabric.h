/* A cluster made of links: hosts of 8 GPUs in racks, under leaves, spines and, beyond one pod of
 * about 256 hosts, a core. It knows nothing of how speeds are judged, and the planner knows of it
 * only what workers and a topology file would say. Speeds are in GB/s, one way. */
#pragma once

#include "tests/sim/fabric_flows.h"
#include "tests/sim/sim.h"

enum {
    FABRIC_GPUS = 8, /* in a host */
};

/* A cable is two links, the second right after the first. */
enum fabric_direction {
    FABRIC_OUT, /* away from the GPUs */
    FABRIC_IN,
};

struct fabric_model {
    const char *gpu, *nic;
    double nvlink; /* 0 if it has none */
    double pcie, port;
    double sockets; /* the link between them; it carries nothing where there is NVLink */
    int nics;       /* fewer than GPUs are shared, and all on the first socket */
};

struct fabric_design {
    const char *name;
    const struct fabric_model *model;
    const struct fabric_model *older; /* of the first third to two thirds of the hosts, or NULL */
    int rack_hosts;
    int oversubscription; /* a leaf's ports to hosts, for each uplink */
    bool by_rail;         /* a rack has a leaf for each of a host's NICs, not one for all */
    bool nvlink_racks;    /* each rack is an NVLink domain, and the run gets whole ones */
    bool lone_host;       /* and one host of another */
    bool partial;         /* the run gets any number of a rack's hosts, some with only some GPUs */
    bool takes_faults;    /* in the published table */
};

/* Ends with a NULL name. */
extern const struct fabric_design fabric_designs[];

enum fabric_fault {
    FABRIC_HEALTHY,
    FABRIC_BAD_HOST, /* all its NICs */
    FABRIC_BAD_NIC,
    FABRIC_BAD_RAIL, /* one NIC of every host */
    FABRIC_BAD_LEAF, /* every port */
    FABRIC_LOST_UPLINKS,
    FABRIC_BAD_NVLINK, /* one GPU's */
};

enum fabric_routing {
    FABRIC_ADAPTIVE,
    FABRIC_HASHED,
};

/* What the daemon is told of the switches. */
enum fabric_topology {
    FABRIC_BY_NIC, /* as by ibnetdiscover */
    FABRIC_UNTOLD,
    FABRIC_BY_HOST, /* as by Slurm: a rack is one switch or block, and uplinks are not counted */
};

struct fabric_case {
    const struct fabric_design *design;
    int hosts;
    enum fabric_fault fault;
    enum fabric_routing routing;
    enum fabric_topology topology;
    bool names_in_order; /* of racks; otherwise they say nothing of the wiring */
    bool noiseless;      /* tasks and NICs do not vary */
    uint64_t subset;     /* unless 0: a bit for each host that the run has, in the order of racks */
};

/* A leaf, or all the spines of a pod. */
struct fabric_switch {
    int cable;   /* the first uplink; with adaptive routing, all of them as one */
    int uplinks; /* that are alive */
    int pod;
};

struct fabric_nic {
    int cable, leaf;
};

struct fabric_host {
    const struct fabric_model *model;
    int number; /* in its name */
    int rack;
    unsigned slots; /* a bit for each GPU that the run has */
    int sockets;    /* the cable between them */
    struct fabric_nic nics[FABRIC_GPUS];
};

struct fabric_gpu {
    const struct fabric_host *host;
    const struct fabric_nic *nic; /* the nearest */
    int socket;                   /* 0 or 1 */
    int nvlink, pcie;             /* cables */
};

/* Where the fault is: at a rank's NIC, or that NIC's host, rail or leaf. */
struct fabric_planted {
    int rank;
    double speed;
};

struct fabric {
    struct sim sim; /* for its cluster, noise, random numbers and count of rounds */
    struct fabric_case what;
    struct flows flows;
    struct fabric_host *hosts; /* in the order of racks, with those that the run lacks */
    struct fabric_gpu *gpus;   /* by rank */
    struct fabric_switch *leaves, *pods;
    size_t host_count, gpu_count, leaf_count, pod_count;
    struct fabric_planted planted;
};

/* NULL if there is none of that name. */
const struct fabric_design *fabric_find_design(const char *name);

/* A fault is put at a random place, and leaves 30 to 60% of the speed, or half of the uplinks. */
struct fabric *fabric_create(const struct fabric_case *what, uint64_t seed);
void fabric_destroy(struct fabric *fabric);

/* What a topology calls the leaf. The caller frees it. */
char *fabric_leaf_name(const struct fabric *fabric, int leaf);
