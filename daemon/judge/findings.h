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

/* Findings of a step that differ only in whom they accuse become one. Setting aside a failure of
 * scope host takes the whole host out, unless it is the only one. */
void findings_add(struct findings *findings, const struct finding *finding);
/* Tells findings which device a rank has, for their `endpoints`. NULL leaves a field as it is. */
void findings_learn_endpoint(struct findings *findings, int rank, const char *uuid, const char *pci,
                             const char *interface);

/* The rest serves the inquiry. */

struct findings *findings_create(const struct world *world);
void findings_destroy(struct findings *findings);

/* Later findings belong to `step`, and the earlier ones are final. */
void findings_begin_step(struct findings *findings, const char *step);
/* The current step's worst; SEVERITY_NOTE if it has none. */
enum severity findings_step_severity(const struct findings *findings);

/* Adds the ranks that have not been set aside. */
void findings_ranks_in_play(const struct findings *findings, struct ranks *ranks);
bool findings_in_play(const struct findings *findings, int rank);
/* Goes on without ranks that nobody accuses. */
void findings_set_aside(struct findings *findings, const struct ranks *ranks);
void findings_mark_tested(struct findings *findings, const struct ranks *ranks);

/* Two hosts that must not meet in a task again. While both are in play, `b` steps aside. */
struct detour {
    int a, b;
};

void findings_add_detour(struct findings *findings, struct detour detour);
const struct detour *findings_detours(const struct findings *findings, size_t *count);
/* Brings back the hosts that stepped aside, for tasks that can keep them from their other ends. */
void findings_lift_detours(struct findings *findings);
void findings_apply_detours(struct findings *findings);

/* Adds "findings", "tested", "untested" and "exclude". */
void findings_describe(const struct findings *findings, cJSON *result);
/* Includes the current step's, which running that step again might not find. */
cJSON *findings_save(const struct findings *findings);
void findings_restore(struct findings *findings, const cJSON *saved);
