/* One round: tasks on disjoint ranks, which run at once, and what came of each. */
#pragma once

#include "daemon/analysis/hang.h"
#include "daemon/strategy/deadline.h"
#include "proto/model/gpu_measurement.h"

struct task_order {
    struct ranks ranks; /* world ranks; position is the rank within the task */
    const struct probe_spec *probe;
    cJSON *params, *env; /* the round's */
    bool clean_env;
    bool fresh;      /* its ranks get new processes */
    bool experiment; /* ranks may well refuse it, which is then held against nobody */
    bool on_trial;   /* it tries a setting, so even a crash or wrong data accuses nobody */
    enum patience patience;
    struct deadline deadline; /* follows from that, once the round is planned */
    int64_t long_enough;      /* if not 0, it counts as finished once it has moved for so long */
};

/* What the scheduler saw of a task that is over. Borrowed. */
struct task_outcome {
    int64_t waited;                   /* for progress, in vain; 0 if it ended before its deadline */
    const struct rank_outcome *ranks; /* one for each of the order's ranks */
    int64_t ran;                      /* until its last progress */
    int64_t pause;  /* the longest between two signs of progress, setting up aside */
    bool cut_short; /* it had run for long enough */
};

enum task_end {
    TASK_STALLED,   /* it hung or failed, and the evidence names nobody */
    TASK_EXPLAINED, /* it failed, and findings name the culprits */
    TASK_SKIPPED,
    TASK_FINISHED,
};

/* As ranks reported it. Zeroed is none. */
struct wrong_data {
    cJSON *row; /* of the table "wrong": the earliest iteration */
    struct ranks seen_by;
};

struct task_result {
    enum task_end end;
    struct symptom symptom; /* of a stall; for a skipped task, the account says why */
    struct findings found;  /* what the evidence says, where that has not been reported */
    double busbw, bytes;    /* of a pair test, in GB/s and for each call; otherwise 0 */
    struct wrong_data wrong;
    struct gpu_measurement *measurements; /* of a step that tests each GPU */
    size_t measurement_count;
};

enum round_kind {
    ROUND_DIAGNOSIS, /* its rows only serve to locate a fault */
    ROUND_MEASURE,   /* part of what the step is for */
    ROUND_ATTEMPT,   /* the whole of that, as one task whose rows go to the probe's rule */
};

/* Zeroed is empty. */
struct round {
    size_t step;
    int number;  /* within the step, from 0 */
    int attempt; /* from 1; a later attempt at a round supersedes the rows of earlier ones */
    int planned; /* how many rounds the step takes if all goes well; 0 if that is not known */
    enum round_kind kind;
    char purpose[256]; /* for people: "retesting 2 suspects" */
    bool diagnosing;   /* a fault is being traced */

    struct task_order terms; /* for the tasks to come; it owns their params and env */
    struct task_order *tasks;
    struct task_result *results;
    size_t task_count;
};

/* Starts it afresh with the step's probe, parameters and environment, and those `workarounds`
 * that the step does not set otherwise. */
void round_open(struct round *round, const struct step *step, const cJSON *workarounds);
void round_clear(struct round *round);

/* These change the terms, before the first task is added. Another probe comes with its default
 * parameters. */
void round_use_probe(struct round *round, const struct probe_spec *probe);
void round_set_number(struct round *round, const char *parameter, double value);

/* For a probe that takes a fraction of the free memory: makes that a small one. */
void round_spare_memory(struct round *round);

void round_explain(struct round *round, const char *format, ...) PRINTF_LIKE(2);
/* Adds a task on the union of the two sets; `more` may be NULL. */
struct task_order *round_add(struct round *round, const struct ranks *ranks,
                             const struct ranks *more);
/* For this task alone. */
void round_set_task_variable(struct round *round, struct task_order *order, const char *name,
                             const char *value);
void round_row(struct round *round, size_t task, int rank, const char *table, const cJSON *data);

void wrong_data_merge(struct wrong_data *wrong, const struct wrong_data *more);
void wrong_data_clear(struct wrong_data *wrong);
