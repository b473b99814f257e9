/* The real planner on simulated fabrics, and how often it is right. */
#pragma once

#include <stdio.h>

#include "tests/sim/fabric.h"

/* In the order of their enums. Each ends with NULL. */
extern const char *const fabric_fault_names[];
extern const char *const fabric_routing_names[];
extern const char *const fabric_topology_names[];

/* Counts of trials, but for the rounds. Zeroed is empty. */
struct fabric_score {
    int trials;
    int failed;  /* the verdict was neither pass nor warn */
    int warned;  /* it was warn */
    int exact;   /* the fault was named and nothing else; without one, the run passed */
    int in_time; /* exact, within 12 rounds, or 20 with hashed routing */
    int excluded_healthy;
    int rounds, most_rounds;
};

/* Returns the plan's result, and appends a line for each round to `log`. */
cJSON *fabric_run(struct fabric *fabric, const struct plan *plan, struct buf *log);

/* Not so a bad leaf without a topology, which looks like its hosts. */
bool fabric_can_be_named(const struct fabric_case *what);
/* Whether the result says just what is wrong with the fabric. */
bool fabric_is_exact(const struct fabric *fabric, const struct result *result);

/* Adds trials with the seeds from `seed` on. Those that are wrong or late are described on `show`,
 * unless that is NULL. */
void fabric_run_trials(const struct fabric_case *what, int trials, uint64_t seed, FILE *show,
                       struct fabric_score *score);
