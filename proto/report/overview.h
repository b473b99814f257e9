/* The tables of a result. Hosts that are alike share a row, so each stays short on any cluster.
 * Every function fills an empty grid. */
#pragma once

#include "proto/model/result.h"
#include "proto/report/grid.h"
#include "proto/report/job_tables.h"

/* The run's id, times, hosts and so on: one name and one value a row. */
void overview_facts(struct grid *grid, const struct result *result);
/* The last of those, added to a grid of facts: the hosts to drain or avoid, those untested, the
 * faults injected and the figures left out. Nothing for a plain pass. */
void overview_exceptions(struct grid *grid, const struct result *result);
/* As overview_facts, for a finding: its details, who else suffers from it, and what to do. */
void overview_consequences(struct grid *grid, const struct finding *finding);
void overview_steps(struct grid *grid, const struct result *result);
/* Worst first. */
void overview_workers(struct grid *grid, const struct result *status);
/* The rarest make-up first, since that is the one to look at. */
void overview_inventory(struct grid *grid, const struct result *result);
void overview_devices(struct grid *grid, const struct result *result);
/* The shown columns of one of a step's figure tables. If a table of hosts has more than `limit`
 * rows, the slowest are kept. */
void overview_figures(struct grid *grid, const struct step_result *step,
                      const struct table_spec *table, size_t limit);

/* A step's tables, ending with a zeroed row. A probe that this version lacks has none. */
const struct table_spec *overview_step_tables(const struct step_result *step);
/* Every figure of one of those tables. A watched job has its own outside its step. */
void overview_visit_figures(const struct result *result, const struct step_result *step,
                            const struct table_spec *table, figure_visitor *visit, void *arg);
/* The column's unit or, in a table whose figures differ in theirs, the figure's; NULL for none. */
const char *overview_unit_of(const cJSON *figure, const struct column_spec *column);
