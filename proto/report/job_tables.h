/* A watched job's figures as flat tables, for `pgctl results` and the CSV files. */
#pragma once

#include "proto/model/job_figures.h"
#include "proto/plan/catalog.h"

/* Ends with a zeroed row. */
extern const struct table_spec job_tables[];

/* `figure` is valid during the call. */
typedef void figure_visitor(void *arg, const cJSON *figure);

/* A large job has nearly a million figures, so they are never all in memory. */
void job_table_visit(const struct job_figures *watch, const struct table_spec *table,
                     figure_visitor *visit, void *arg);
