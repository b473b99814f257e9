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
    bool early;           /* that was too short a time to prove anything */
    bool hurried;         /* or too short for a first communicator */
    bool errors_expected; /* NCCL's warnings are part of the work, and no evidence */
};

/* How a failure looked. Zeroed is none. */
struct symptom {
    char *account;
    char *headline;      /* the same in a few words */
    const char *advice;  /* static; NULL unless a message has a usual cause */
    int64_t waited;      /* as in the evidence */
    bool early;          /* likewise */
    bool in_setup;       /* ranks were starting or connecting */
    bool maybe_starting; /* they were hurried in that, and nothing else speaks of a fault */
    bool mismatched;     /* they made different calls */
    bool behind;         /* some had not entered the call that the others were in */
    bool refused;        /* ranks refused what this work asked of them, and may do other work */
};

/* Describes the failure in `symptom`, which the caller frees, and fills an empty list with findings
 * for whoever is plainly at fault. */
void hang_explain(const struct hang_evidence *evidence, struct findings *findings,
                  struct symptom *symptom);

struct symptom symptom_copy(const struct symptom *symptom);
void symptom_free(struct symptom *symptom);
