/* Gathers hosts and exclusions from anywhere in a list and its files, and then makes one list. */
#pragma once

#include "proto/plan/hostlist.h"

/* Where an item stood. */
struct host_place {
    const char *path; /* NULL on the command line */
    size_t line;      /* 0 if there is only one */
};

/* Zeroed is empty. */
struct host_collection {
    struct host_set listed, excluded; /* each value is a struct collected_host */
};

/* Puts the place before the error's text, and returns -1. */
int host_place_blame(const struct host_place *place, struct error *err);

/* Copies the entry, and borrows the place's path. */
int host_collection_add(struct host_collection *collection, const struct hostlist_entry *entry,
                        bool excluded, const struct host_place *place, struct error *err);
/* Each host once, in the order and spelling of its first mention, less the excluded. Exclusions
 * that match nothing are named in `notices`. */
int host_collection_finish(struct host_collection *collection, int most_slots,
                           struct hostlist *hosts, struct strings *notices, struct error *err);
void host_collection_free(struct host_collection *collection);
