/* A run's result document, as docs/results.md describes it. The judge supplies the steps and its
 * findings; the envelope, and the findings about the lineup and the baseline, are added here. */
#pragma once

#include "proto/util/json.h"

struct run;

/* For a pool that has had no run. */
cJSON *document_idle(const char *pool);
/* A run that is not done, as it stands. */
cJSON *document_describe(const struct run *run);
/* The final document. `finished` says whether the plan was carried out to its end. */
cJSON *document_conclude(const struct run *run, bool finished);
/* A document's entry in the list of runs. */
cJSON *document_summary(const cJSON *document);
/* Keeps only the summary's findings that accuse this host or, with `gpu`, that GPU of it. */
void document_narrow_summary(cJSON *summary, const char *host, const char *gpu);
