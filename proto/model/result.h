/* A run as it stands or as it ended: the document that docs/reference/results.md describes. */
#pragma once

#include "proto/model/findings.h"
#include "proto/model/job_figures.h"
#include "proto/plan/likeness.h"
#include "proto/plan/plan.h"

enum {
    RESULT_FORMAT = 1,
    LONGEST_CLUSTER_NAME = 128,
    LONGEST_NOTE = 1024,
};

enum verdict {
    VERDICT_NONE, /* not yet */
    VERDICT_PASS,
    VERDICT_WARN,
    VERDICT_FAIL,
    VERDICT_INCONCLUSIVE,
    VERDICT_SKIPPED, /* steps only */
};

enum result_state {
    RESULT_IDLE, /* its pool has had no run */
    RESULT_WAITING,
    RESULT_RUNNING,
    RESULT_DONE,
};

enum step_state {
    STEP_PENDING,
    STEP_RUNNING,
    STEP_DONE,
};

/* Each ends with NULL. */
extern const char *const verdict_names[];
extern const char *const result_state_names[];
extern const char *const step_state_names[];

/* In the types below, any text or JSON may be NULL, and all is owned. */

struct step_result {
    char *name, *probe;
    enum step_state state;
    enum verdict verdict;
    char *reason;
    int64_t rows;
    double sensitivity; /* the smallest loss of speed that it would have seen, or 0 */
    bool by_baseline;   /* its parts were held against their peers in the baseline, with retests */
    cJSON *figures;     /* an array of flat objects, described by the probe's tables */
    cJSON *units;       /* column to unit */
    cJSON *env;         /* the variables that its ranks were really given */
};

struct run_progress {
    char *step; /* NULL if no round is under way */
    int step_index, step_count;
    int round, round_count;
    char *purpose;
    bool diagnosing; /* a fault is being traced, and nobody knows how long that takes */
    double fraction; /* of the round */
    double elapsed, step_elapsed;
};

struct injected_fault {
    char *host, *fault;
};

/* Zeroed is an idle one. */
struct result {
    char *version, *run, *pool, *command;
    char *cluster, *note; /* the user's own words */
    enum result_state state;
    char *reason;          /* why it waits, was cut short or is inconclusive */
    char *started, *ended; /* as clock_format writes them */
    char *backend;
    int world_size;
    int tested_ranks; /* -1 if the result does not say */
    struct strings tested, untested;
    struct step_result *steps;
    size_t step_count;
    struct findings findings;

    /* verdict_decide sets these three. */
    enum verdict verdict;
    struct strings exclude, avoid;

    char *baseline; /* the run that it was compared with */
    struct injected_fault *injected;
    size_t injected_count;
    struct run_progress progress;
    /* Only for a watched job: its name, and its figures. */
    char *job;
    struct job_figures *watch;
    /* In the daemon, `inventory` holds printed text: read it with json_visit_items there. */
    cJSON *plan, *inventory, *workers;
};

#define RESULT_FOREACH_STEP(step, result)                  \
    for (const struct step_result *step = (result)->steps; \
         step && step < (result)->steps + (result)->step_count; step++)

/* Refers to the result's own JSON, so delete it first. */
cJSON *result_to_json(const struct result *result);
/* Takes any JSON at all, and leaves its verdict, `exclude` and `avoid` as they were decided. */
struct result result_from_json(const cJSON *json);
/* Leaves it zeroed. */
void result_free(struct result *result);

/* Either may be NULL. */
int result_check_labels(const char *cluster, const char *note, struct error *err);

/* Its entry in a list of runs. */
cJSON *result_summary(const struct result *result);
/* As result_to_json, for a caller that has made the summary anyway. Takes that over. */
cJSON *result_complete_summary(const struct result *result, cJSON *summary);
/* Makes such an entry the record of some of the run's hosts, as it spells them, or with `uuid`
 * that of a GPU in the first: adds `host`, and keeps only the findings against them. */
void result_narrow_summary(cJSON *summary, const struct strings *hosts, const char *uuid);

/* NULL if there is no such step. */
struct step_result *result_find_step(const struct result *result, const char *name);

/* How the step ran. Borrows from the result. */
struct step_terms result_step_terms(const struct result *result, const struct step_result *step);

static inline bool figure_is_of(const cJSON *figure, const char *table)
{
    return streq(json_text(figure, "table", NULL), table);
}

/* Of a step that has not started. */
struct step_result step_result_pending(const struct step *step);
/* Refers to the step's own JSON, as result_to_json does. */
cJSON *step_result_to_json(const struct step_result *step);
struct step_result step_result_from_json(const cJSON *json);
struct step_result step_result_copy(const struct step_result *step);
void step_result_free(struct step_result *step);
