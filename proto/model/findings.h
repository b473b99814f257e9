/* A list of findings, and the one way to make a new one. Adding one changes no schedule. */
#pragma once

#include "proto/model/finding.h"

/* What a finding is to say. All is borrowed, and all but the first three may be left out. */
struct finding_draft {
    enum finding_kind kind;
    enum severity severity;
    enum scope scope;
    const struct ranks *ranks; /* the accused */
    const struct ranks *waiting;
    const struct strings *hosts; /* in place of `ranks`, for hosts that got none */
    /* What the accused stand for. PART_HOST means their GPUs on a host that has others too, and
     * PART_NIC their GPUs where no NIC is known. */
    enum part_kind part;
    /* For a fault of the fabric: the parts, by index, and the ranks behind them. */
    const struct ranks *parts, *affected;
    const char *step, *cause;
    bool confirmed;
    const char *advice;
    const cJSON *details;
};

/* Zeroed is empty. */
struct findings {
    const struct cluster *cluster; /* borrowed; needed only to accuse ranks */
    struct finding *at;
    size_t count;
};

/* Findings that differ only in whom they name become one. Returns it, until the next change. */
struct finding *findings_add(struct findings *findings, const struct finding_draft *draft,
                             const char *evidence_format, ...) PRINTF_LIKE(3);
/* Moves those of a list about the same cluster here, merging them likewise. */
void findings_merge(struct findings *findings, struct findings *more);
/* Appends copies. Those that leave their cluster behind take their endpoints along: only now,
 * because a rank's devices may become known after the finding. */
void findings_append(struct findings *findings, const struct findings *more);
/* Whether it has one of that kind, and of at least that severity. */
bool findings_have(const struct findings *findings, enum finding_kind kind, enum severity least);
void findings_remove(struct findings *findings, size_t index);
/* Leaves it empty, with its cluster. */
void findings_free(struct findings *findings);

cJSON *findings_to_json(const struct findings *findings);
/* Appends those of a JSON array, less any whose ranks the list's cluster, if it has one, lacks. */
void findings_from_json(struct findings *findings, const cJSON *array);
