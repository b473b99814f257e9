/* Traces wrong data to its source. A reduction hands one rank's bad value to all, so those who saw
 * it are only witnesses. They are regrouped: first each rank alone, where a wrong value can only be
 * its own, and then in pairs, for what goes wrong on the way between two. */
#pragma once

#include "daemon/judge/docket.h"

struct tracing;

/* `sighting` must outlive it. */
struct tracing *tracing_create(const struct world *world, struct findings *findings,
                               const struct sighting *sighting);
void tracing_destroy(struct tracing *tracing);

/* Adds the next round's tasks to an open docket. False once the findings have been made. */
bool tracing_plan(struct tracing *tracing, struct docket *docket);
void tracing_review(struct tracing *tracing, const struct docket *docket);
