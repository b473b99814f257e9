/* A result as one self-contained HTML page: no script, and nothing loaded from elsewhere. */
#pragma once

#include "proto/model/result.h"
#include "proto/report/excerpts.h"

/* What tells such a page from any other file. */
#define PAGE_MARK " - pgstore</title>"

enum {
    PAGE_TIMELINE_RANKS = 8 /* the first so many are drawn */
};

struct page_options {
    const cJSON *trace; /* the `data` of rows of the table "trace", for the timeline; or NULL */
    const struct excerpts *excerpts; /* NULL where the rows are not at hand */
    const cJSON *jobs;               /* that array of a pool's status; or NULL */
    int refresh_seconds;             /* how often a browser loads the page again; 0 for never */
    bool served;                     /* by a daemon, whose other pages it then links to */
};

/* `options` may be NULL. */
void page_render(struct buf *out, const struct result *result, const struct page_options *options);
