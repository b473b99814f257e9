/* Adds up what the ports' counters rose by in a run, and names the ports that flap, or that damage
 * or lose data. */
#pragma once

#include "proto/model/counters.h"
#include "proto/model/findings.h"
#include "proto/util/map.h"

/* Zeroed is empty, once it has its cluster. */
struct link_log {
    const struct cluster *cluster; /* borrowed */
    struct map hosts;              /* by index of part, only those that have counted something */
};

/* Adds a rise that shows a fault of the port of that rank's host. TCP's does only once a retest has
 * proved it, and then names the port. */
void link_log_add(struct link_log *log, const char *step, int rank,
                  const struct counter_rise *rise);
/* Replaces its earlier findings among the run's. Those of this step that blame a host for being
 * slow or broken get the counts as their likely cause. */
void link_log_report(const struct link_log *log, const char *step, struct findings *findings);
/* Whether a port of that rank's host has gone down or damaged data. */
bool link_log_blames(const struct link_log *log, int rank);

cJSON *link_log_to_json(const struct link_log *log);
void link_log_from_json(struct link_log *log, const cJSON *array);
void link_log_free(struct link_log *log);
