/* A run's findings: who is at fault, why, and what to do. */
#pragma once

#include "daemon/judge/world.h"
#include "proto/util/json.h"

struct findings;

enum severity {
    SEVERITY_NOTE, /* leaves the verdict alone */
    SEVERITY_WARN,
    SEVERITY_FAIL,
};

enum scope {
    SCOPE_HOST, /* with SEVERITY_FAIL, this puts the hosts in `exclude`: be sure */
    SCOPE_PATH,
    SCOPE_JOB,
};

/* Everything is borrowed, and all but the first three and `evidence` may be left out. */
struct finding {
    const char *kind;
    enum severity severity;
    enum scope scope;
    const struct ranks *accused; /* world ranks; their hosts are the accused hosts */
    const struct ranks *waiting;
    const char *evidence;
    const char *advice;
    const cJSON *details; /* further fields of the finding */
    bool set_aside;       /* later tasks go on without the accused */
};

void findings_add(struct findings *findings, const struct finding *finding);
/* Tells findings which device a rank has, for their `endpoints`. NULL leaves a field as it is. */
void findings_learn_endpoint(struct findings *findings, int rank, const char *uuid, const char *pci,
                             const char *interface);
