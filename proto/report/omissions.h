/* The figures of a very long sweep, and some of a large cluster, are bounded, although their rows
 * are not. */
#pragma once

#include "proto/model/result.h"

/* Appends a sentence for each table that lacks some of its figures. */
void omissions_list(const struct result *result, struct strings *sentences);
/* For a table that no summary shows, and that keeps only some hosts or GPUs: a sentence for the
 * caller to free, or NULL if it lacks none. */
char *omissions_of_table(const struct step_result *step, const char *table);
