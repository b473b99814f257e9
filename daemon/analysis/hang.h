/* Why some ranks did not finish their work together, from what their agents saw. */
#pragma once

#include "daemon/analysis/calls.h"
#include "proto/model/findings.h"

/* All is borrowed. */
struct hang_evidence {
    const struct ranks *ranks;
    const struct rank_outcome *outcomes; /* one for each of them */
    const char *work;                    /* its name, for people */
    int64_t waited;       /* for progress, in vain; 0 if a failure came before the deadline */
    bool errors_expected; /* NCCL's warnings are part of the work, and no evidence */
};

/* A failure that names nobody. Zeroed is none. */
struct symptom {
    char *account;
    const char *advice; /* static; NULL unless a message has a usual cause */
    bool mismatched;    /* the ranks made different calls */
};

/* Fills an empty list with findings for whoever is plainly at fault. If that is nobody, describes
 * the failure in `symptom`, which the caller frees, and returns false. `mismatched` is set either
 * way. */
bool hang_explain(const struct hang_evidence *evidence, struct findings *findings,
                  struct symptom *symptom);

struct symptom symptom_copy(const struct symptom *symptom);
void symptom_free(struct symptom *symptom);
