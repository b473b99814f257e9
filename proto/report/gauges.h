/* Gauges on their way to Prometheus's text format, version 0.0.4. They are collected first, since
 * Prometheus refuses a scrape in which a family is split or a series is repeated. `families` starts
 * zeroed. */
#pragma once

#include "proto/util/buf.h"
#include "proto/util/map.h"

struct label {
    const char *name, *value; /* a NULL name ends a list */
};

#define LABELS(...) ((const struct label[]){__VA_ARGS__, {0}})

/* The series' value, which starts at 0. `labels` may be NULL. */
double *gauge(struct map *families, const char *name, const char *help, const struct label *labels);
/* The same, for labels that gauge_append_label wrote. */
double *gauge_with_labels(struct map *families, const char *name, const char *help,
                          const char *labels);
void gauge_append_label(struct buf *labels, const char *name, const char *value);
/* With "_" for each character that a name may not have. */
void gauge_append_name(struct buf *out, const char *name, size_t length);
/* Appends them all, and clears `families`. */
void gauges_finish(struct buf *out, struct map *families);
