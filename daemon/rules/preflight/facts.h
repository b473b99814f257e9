/* What the ranks told preflight, and the helpers that its checks share. */
#pragma once

#include "daemon/analysis/majority.h"
#include "daemon/rules/rule.h"

struct facts {
    const struct cluster *cluster;
    struct findings *findings; /* while concluding */
    cJSON **ranks, **gpus;     /* rows by world rank; NULL where none came */
    cJSON *paths;              /* rows, each with "from_rank" added */
    cJSON **ports;             /* arrays of rows by host; NULL where none came */
    bool on_gpus;              /* the ranks use GPUs and NCCL, so a fault in those stops them */
    bool allow_busy;
    struct ranks unfit, unreached;
    struct ranks degraded_hosts; /* whose RDMA ports have been reported as down or slow */
};

struct fault_report {
    struct finding_draft draft;
    bool set_aside; /* later steps go on without the accused */
};

/* The checks, one file each. */
void check_software(struct facts *facts);
void check_conf_files(struct facts *facts);
void check_identities(struct facts *facts);
void check_network(struct facts *facts);
void check_rdma_ports(struct facts *facts);
void check_rdma_settings(struct facts *facts);
void check_resources(struct facts *facts);
void check_gpus(struct facts *facts);

/* Adds a finding with this evidence. If it accuses nobody it accuses `rank`, unless that is -1. */
void facts_report(struct facts *facts, int rank, struct fault_report report,
                  const char *evidence_format, ...) PRINTF_LIKE(4);
/* Sets aside those of them that depend on NCCL's choice of interface. */
void facts_set_aside_off_network(struct facts *facts, const struct ranks *ranks);

/* NULL if it is unset. */
const char *facts_setting(const struct facts *facts, int rank, const char *name);
/* A column of the rank's row, or "". */
const char *facts_text(const struct facts *facts, int rank, const char *column);
/* Whether such a column has the item between its commas. */
bool facts_lists(const struct facts *facts, int rank, const char *column, const char *item);
/* The cpu backend follows NCCL's choice of interface only when NCCL_SOCKET_IFNAME makes it. */
bool facts_depends_on_choice(const struct facts *facts, int rank);
/* Whether two ranks share a machine and its network interfaces. */
bool facts_same_stack(const struct facts *facts, int a, int b);
/* Whether every host has one of the ranks. */
bool facts_is_everywhere(const struct facts *facts, const struct ranks *ranks);
/* Whether the settings of one of the host's ranks allow the port; and whether it is up, too. */
bool facts_port_selected(const struct facts *facts, size_t host, const cJSON *port);
bool facts_port_in_use(const struct facts *facts, size_t host, const cJSON *port);
bool facts_port_is_roce(const cJSON *port);
/* Whether the port is as near to the rank's GPU as any. False if that is unknown. */
bool facts_port_is_near(const struct facts *facts, int rank, const cJSON *port);
/* Of traffic that arrives, but leaves the rank by another interface than NCCL's. */
enum severity facts_weigh_detour(const struct facts *facts, int rank);

/* Finds the main link layer of some ports: the one that carries the most. Indexed by "is RoCE". */
struct layer_tally {
    double total[2], fastest[2];
};

void layer_tally_add(struct layer_tally *tally, bool roce, double rate);
bool layer_tally_is_roce(const struct layer_tally *tally);
/* Of the host's ports in use, the fastest of the main link layer, or NULL. */
const cJSON *facts_main_port(const struct facts *facts, size_t host);

/* Closes the vote, and reports each answer that differs from the majority. Without a majority it
 * reports the split and accuses nobody, and `set_aside` holds for all who answered. `subject` is
 * what was asked, such as "the driver". */
void facts_report_dissent(struct facts *facts, struct vote *vote, const char *subject,
                          struct fault_report report);
