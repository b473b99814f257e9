/* What the ranks told preflight, and the means that its checks share. */
#pragma once

#include "daemon/analysis/majority.h"
#include "daemon/rules/rule.h"

struct facts {
    const struct cluster *cluster;
    struct findings *findings; /* while concluding */
    cJSON **ranks, **gpus;     /* rows by world rank; NULL where none came */
    cJSON *paths;              /* rows, each with "from_rank" added */
    bool on_gpus;              /* the ranks use GPUs and NCCL, so a fault in those stops them */
    bool allow_busy;
    struct ranks unfit, unreached;
};

struct fault_report {
    struct finding_draft draft;
    bool set_aside; /* later steps go on without the accused */
};

/* The checks, one file each. */
void check_software(struct facts *facts);
void check_conf_files(struct facts *facts);
void check_network(struct facts *facts);
void check_resources(struct facts *facts);
void check_gpus(struct facts *facts);

/* Adds a finding with this evidence. If it accuses nobody it accuses `rank`, unless that is -1. */
void facts_report(struct facts *facts, int rank, struct fault_report report,
                  const char *evidence_format, ...) PRINTF_LIKE(4);
const char *facts_setting(struct facts *facts, int rank, const char *name);

/* Closes the vote, and reports each answer that differs from the majority. Without a majority it
 * reports the split and accuses nobody, and `set_aside` holds for all who answered. `subject` is
 * what was asked, such as "the driver". */
void facts_report_dissent(struct facts *facts, struct vote *vote, const char *subject,
                          struct fault_report report);
