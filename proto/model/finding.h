/* One conclusion of a run: who is at fault, why, and what to do. findings.h makes them. */
#pragma once

#include "proto/model/cluster.h"
#include "proto/util/text.h"

enum finding_kind {
    FINDING_ABSENT,
    FINDING_BEHIND,
    FINDING_BROKEN_FABRIC,
    FINDING_BROKEN_HOST,
    FINDING_BROKEN_PATH,
    FINDING_BUSY,
    FINDING_CONFIG,
    FINDING_CONTRACT,
    FINDING_CORRUPT,
    FINDING_DEAD,
    FINDING_DEADLOCK,
    FINDING_DUPLICATE_GPU,
    FINDING_FROZEN,
    FINDING_HARDWARE,
    FINDING_LINK_ERRORS,
    FINDING_MISMATCH,
    FINDING_REGRESSION,
    FINDING_SILENT,
    FINDING_SLOW_COMMUNICATOR,
    FINDING_SLOW_FABRIC,
    FINDING_SLOW_GPU,
    FINDING_SLOW_HOST,
    FINDING_SLOW_PATH,
    FINDING_SLOW_RAIL,
    FINDING_STALLED,
    FINDING_STRAGGLER,
    FINDING_STUCK,
    FINDING_UNDERSPEED,
    FINDING_UNEVEN,
    FINDING_UNJUDGED,
    FINDING_UNKNOWN, /* read from a later release's result */
};

struct finding_kind_spec {
    const char *name;
    bool may_exclude; /* it can be a host's own fault, and so drains the host once confirmed */
    bool unavailable; /* its hosts were not there to be tested, so a job is better off elsewhere */
    bool about_speed;
};

/* Indexed by kind. */
extern const struct finding_kind_spec finding_kinds[];

/* The causes that one part of the code sets and another tests. First, of `config` findings. */
#define CAUSE_SOCKETS "sockets" /* NCCL used sockets between hosts */
/* A setting ends a hang. The finding names hosts if the others need no such setting. */
#define CAUSE_TRANSPORT "transport"
#define CAUSE_ODD_TRANSPORT "odd_transport" /* NCCL used a lesser network here than on peers */
/* These are known to slow their hosts. */
#define CAUSE_CPU_BINDING "cpu_binding"
#define CAUSE_IB_HCA "ib_hca"
#define CAUSE_MTU "mtu"
#define CAUSE_PEER_MEMORY "peer_memory"
#define CAUSE_ROUTE "route"
#define CAUSE_SUBNET "subnet"

/* Of `hardware` findings: a GPU is gone, or GPUs are left without their own NICs. */
#define CAUSE_LOST_GPU "lost"
#define CAUSE_MISSING_GPU "missing_gpu"
#define CAUSE_RDMA_PORT "rdma_port"
#define CAUSE_RDMA_RAIL "rdma_rail"

/* What the driver or a failed CUDA call reports of a GPU. */
#define CAUSE_ECC "ecc"
#define CAUSE_KERNEL_FAULT "kernel_fault"
#define CAUSE_NO_GPU "no_gpu"
#define CAUSE_NVLINK "nvlink"
#define CAUSE_NVLINK_FABRIC "nvlink_fabric"
#define CAUSE_THROTTLING "throttling"
/* A PCIe link that trained low: a NIC's, a GPU's under load, and a GPU's at rest. */
#define CAUSE_NIC_PCIE "nic_pcie"
#define CAUSE_PCIE_LINK "pcie_link"
#define CAUSE_PCIE_WIDTH "pcie_width"
/* A host with another number of GPUs than most. */
#define CAUSE_GPU_COUNT "gpu_count"
/* Wrong products on all GPUs of a class. */
#define CAUSE_LIBRARY "library"

/* Of findings that leave a speed unjudged. */
#define CAUSE_NO_PEERS "no_peers" /* a baseline can settle it */
#define CAUSE_NOISE "noise"       /* the timings vary too much */

/* Of notes. */
#define CAUSE_FAILED_CALLS "unreachable"        /* single calls between hosts failed */
#define CAUSE_NOT_IN_BASELINE "not_in_baseline" /* the baseline has no host like these */

/* Of any failure that a setting under test brought about. */
#define CAUSE_SETTING "setting"

enum severity {
    SEVERITY_NOTE, /* leaves the verdict alone */
    SEVERITY_WARN,
    SEVERITY_FAIL,
};

enum scope {
    SCOPE_JOB, /* the user's own program, settings or container, or what cannot be decided */
    SCOPE_HOST,
    SCOPE_PATH,
    SCOPE_FABRIC,
};

/* Both end with NULL. */
extern const char *const severity_names[];
extern const char *const scope_names[];

/* A part as results name it, since they outlive their cluster. */
struct part_name {
    enum part_kind kind;
    char *name;
};

/* Owns all that it points to. */
struct finding {
    enum finding_kind kind;
    char *unknown_kind; /* its name, for FINDING_UNKNOWN */
    enum severity severity;
    enum scope scope;
    char *step;  /* NULL if it is about the whole run */
    char *cause; /* a word that tells faults of one kind apart, or NULL */
    /* The hardware itself said so, or the fault followed the accused through fresh processes and
     * other partners while their peers were fine. */
    bool confirmed;

    struct ranks ranks;   /* the accused */
    struct strings hosts; /* theirs, or hosts that got no rank */
    struct part_name *parts;
    size_t part_count;
    struct endpoint *endpoints;
    size_t endpoint_count;
    struct ranks waiting; /* the ranks that wait for them */
    struct strings
        affected; /* the hosts behind a faulty part, or that a setting was seen to slow */

    char *evidence, *advice;
    cJSON *details; /* an object of further fields for people, or NULL */
};

/* Those behind the faulty part, or else the accused. */
static inline const struct strings *finding_involved_hosts(const struct finding *finding)
{
    return finding->affected.count > 0 ? &finding->affected : &finding->hosts;
}

const char *finding_kind_name(const struct finding *finding);
/* Whether they are of one kind and have one cause. */
bool finding_same_fault(const struct finding *a, const struct finding *b);
/* Appends a sentence to its evidence. */
void finding_add_evidence(struct finding *finding, const char *sentence);
/* Adds to a finding's details the share of speed that was lost, and the run that shows it, unless
 * that is NULL. The fleet decides by both what clears the finding. */
void finding_details_add_slowdown(cJSON *details, double slowdown, const char *baseline);
/* For an `unjudged` finding that is about only some hosts, and accuses none. */
void finding_set_unjudged_hosts(struct finding *finding, const struct strings *hosts);
void finding_set_unjudged_ranks(struct finding *finding, const struct cluster *cluster,
                                const struct ranks *ranks);
/* Whether an `unjudged` finding is about the host. */
bool finding_leaves_unjudged(const struct finding *finding, const char *host);
/* Whether it accuses this host or, given a `uuid`, that GPU of it. */
bool finding_accuses(const struct finding *finding, const char *host, const char *uuid);

cJSON *finding_to_json(const struct finding *finding);
/* Takes any JSON at all. */
struct finding finding_from_json(const cJSON *json);
struct finding finding_copy(const struct finding *finding);
void finding_free(struct finding *finding);
