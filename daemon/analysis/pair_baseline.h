/* Pairs against an accepted run. */
#pragma once

#include "daemon/analysis/pair_evidence.h"
#include "proto/model/baseline.h"

/* One class of one table's pairs. Speeds and deficits are logarithms. */
struct pair_class {
    struct pair_table *table;
    const struct speed_class *fit;
    int unit; /* one of its units */
    enum link_kind link;
    bool slow_rail; /* beside the other rails */

    /* Where the baseline has its like. */
    const struct class_speed *accepted;
    double tolerance, noise;
    enum health health;
    int retests, timed_retests;
    double deficit; /* of its normal speed, and once it is retested, of the best retest */
};

/* Zeroed is empty. */
struct pair_baseline {
    const char *run; /* borrowed; NULL without a baseline */
    struct pair_class *classes;
    size_t count;
    bool tiers_faulty;
};

/* Once, when the search is over. `accepted` may be NULL. */
void pair_baseline_start(struct pair_baseline *baseline, struct pair_evidence *evidence,
                         const struct baseline_step *accepted);
void pair_baseline_free(struct pair_baseline *baseline);

/* The class to retest next, with the pair that stands for it; NULL if there is none. */
struct pair_class *pair_baseline_next_retest(struct pair_baseline *baseline,
                                             const struct path **path);
/* `busbw` is 0 if the test did not finish. */
void pair_baseline_take_retest(struct pair_class *class, const struct path *path, double busbw);

/* Adds a `regression` where pairs stayed slow. Call after the search's own findings. */
void pair_baseline_report(const struct pair_baseline *baseline,
                          const struct pair_evidence *evidence, bool allow_busy,
                          struct findings *findings);
/* Drops the classes that the step's findings show to be no reference for later runs. */
void pair_baseline_drop_faulty(struct pair_baseline *baseline, const struct findings *findings);
/* Adds the figures by which this run can be a baseline itself. */
void pair_baseline_add_classes(const struct pair_baseline *baseline,
                               const struct pair_evidence *evidence, cJSON *figures);
