/* A probe's own arithmetic and pass rule. One state lives per attempt at a step, so a rule sees
 * only the rows that count. Hangs, deaths and wrong values are judged elsewhere, for all probes. */
#pragma once

#include "proto/model/baseline.h"
#include "proto/model/findings.h"
#include "proto/plan/plan.h"

enum {
    /* A longer table is left out of a run's status until the run is done. */
    RULE_LIVE_FIGURES = 2048
};

/* Outlives the rule's state. */
struct rule_context {
    const struct cluster *cluster;
    const struct step *step;
    const struct ranks *ranks; /* the world ranks taking part, in task order */
    bool allow_busy;
    const struct baseline *baseline;      /* NULL without one of this backend */
    const struct baseline_step *accepted; /* its step that is like this one as it ran, or NULL */
};

/* Only `probe` is required. */
struct rule {
    const struct probe_spec *probe;
    size_t state_size; /* handed over zeroed */
    /* Why the step cannot apply, or NULL. */
    const char *(*skip)(const struct rule_context *context);
    /* `rank` is a world rank. `data` is borrowed, and comes from a peer: assume nothing. */
    void (*row)(void *state, const struct rule_context *context, int rank, const char *table,
                const cJSON *data);
    /* After each row, with the run's findings: for a fault that must not wait for the end of a long
     * step, which may never come. */
    void (*report_at_once)(void *state, const struct rule_context *context,
                           struct findings *findings);
    /* Appends the figures so far, at any time: flat objects whose "table" names one of the probe's
     * TABLE_FIGURES tables. */
    void (*figures)(void *state, const struct rule_context *context, cJSON *figures);
    /* Once, after every rank has finished without error or wrong data. Missing rows are the rule's
     * to notice. */
    void (*conclude)(void *state, const struct rule_context *context, struct findings *findings);
    /* After that: adds the ranks that cannot, or should not, take part in later steps. Those
     * that no failure accuses count as untested. */
    void (*unfit)(void *state, struct ranks *ranks);
    /* And those at either end of a connection that could not be made. */
    void (*unreached)(void *state, struct ranks *ranks);
    /* And lends what it has learnt of a rank's devices. */
    void (*endpoint)(void *state, int rank, struct endpoint *endpoint);
    /* Frees what the state points to. */
    void (*release)(void *state);
};

/* NULL if the probe has no rule of its own. */
const struct rule *rule_find(const struct probe_spec *probe);
