/* Simulated training jobs, each with a fault at a random place, and what is true of it. */
#pragma once

#include "proto/model/finding.h"
#include "tests/sim/job_watchers.h"

enum job_fault {
    JOB_ASLEEP,
    JOB_KILLED,
    JOB_KILLED_THEN_ALL, /* the launcher then ends the others */
    JOB_STOPPED,
    JOB_SILENT_HOST,
    JOB_GPU_STUCK,
    JOB_OTHER_CALL,
    JOB_OUT_OF_STEP, /* another call, after which the job runs on */
    JOB_OTHER_ORDER,
    JOB_STALL,
    JOB_VICTIM_ABORTS, /* one is asleep, and another's time runs out long before the limit */
    JOB_LATE_HOST,
    JOB_LATE_GPU,
    JOB_SLOW_HOST, /* all its GPUs */
    JOB_SLOW_GROUP,
    /* The rest must give no finding. */
    JOB_HEALTHY,
    JOB_PAUSE,
    JOB_WANDERING,
    JOB_LATE_STAGE,
    JOB_CANCELLED,
    JOB_SUSPENDED,
    JOB_FAULT_COUNT,
};

/* Ends with NULL. */
extern const char *const job_fault_names[];

struct job_case {
    struct job_timeline *timeline;
    struct job_watchers *watchers;

    enum finding_kind kind;
    struct ranks culprits; /* empty if there must be no finding */
    struct ranks doubtful; /* those whom no evidence could tell from the culprits */
    char communicator[COMMUNICATOR_NAME_SIZE]; /* if not empty, it is to be named in their place */
    const char *cause;                         /* or NULL */
    double lengthening;  /* of steps by a slowdown, held against a healthy twin; or 0 */
    job_time began, end; /* the fault; and the time by which all should be known */
};

/* Whether a job of that shape can have the fault, and tell it from its own design. */
bool job_fault_suits(enum job_fault fault, const struct job_shape *shape);
struct job_case job_case_create(const struct job_shape *shape, enum job_fault fault, uint64_t seed);
void job_case_free(struct job_case *what);
