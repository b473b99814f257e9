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

/* The cause of a `config` finding about NCCL's use of sockets between hosts. */
#define CAUSE_SOCKETS "sockets"
/* The cause of an `unjudged` finding that a baseline can settle. */
#define CAUSE_NO_PEERS "no_peers"
/* That of the note about single calls between hosts that failed. */
#define CAUSE_FAILED_CALLS "unreachable"
/* That of one about timings that vary too much. */
#define CAUSE_NOISE "noise"
/* That of a `config` finding about a setting that cures a hang. It names hosts if others
 * need none. */
#define CAUSE_TRANSPORT "transport"
/* That of one about hosts on which NCCL used a lesser network than on their like. */
#define CAUSE_ODD_TRANSPORT "odd_transport"
/* Those of `hardware` findings about a GPU that is gone. */
#define CAUSE_LOST_GPU "lost"
#define CAUSE_MISSING_GPU "missing_gpu"
/* That of the note about hosts whose like the baseline lacks. */
#define CAUSE_NOT_IN_BASELINE "not_in_baseline"
/* That of a failure which a setting on trial brought about. */
#define CAUSE_SETTING "setting"
/* Those of `hardware` findings that leave GPUs without their own NICs. */
#define CAUSE_RDMA_PORT "rdma_port"
#define CAUSE_RDMA_RAIL "rdma_rail"
/* Those of `config` findings that are known to slow their hosts. */
#define CAUSE_CPU_BINDING "cpu_binding"
#define CAUSE_IB_HCA "ib_hca"
#define CAUSE_MTU "mtu"
#define CAUSE_PEER_MEMORY "peer_memory"
#define CAUSE_ROUTE "route"
#define CAUSE_SUBNET "subnet"
/* Those that the driver or a failed CUDA call reports of a GPU. */
#define CAUSE_ECC "ecc"
#define CAUSE_KERNEL_FAULT "kernel_fault"
#define CAUSE_NO_GPU "no_gpu"
#define CAUSE_NVLINK "nvlink"
#define CAUSE_NVLINK_FABRIC "nvlink_fabric"
#define CAUSE_THROTTLING "throttling"
/* Those of a PCIe link that trained low: a NIC's, a GPU's under load, and a GPU's at rest. */
#define CAUSE_NIC_PCIE "nic_pcie"
#define CAUSE_PCIE_LINK "pcie_link"
#define CAUSE_PCIE_WIDTH "pcie_width"
/* That of a host with another number of GPUs than most. */
#define CAUSE_GPU_COUNT "gpu_count"
/* That of wrong products on all GPUs of a class. */
#define CAUSE_LIBRARY "library"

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
     * other partners while their like were fine. */
    bool confirmed;

    struct ranks ranks;   /* the accused */
    struct strings hosts; /* theirs, or hosts that got no rank */
    struct part_name *parts;
    size_t part_count;
    struct endpoint *endpoints;
    size_t endpoint_count;
    struct ranks waiting; /* their victims */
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
