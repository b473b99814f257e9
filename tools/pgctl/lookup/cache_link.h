/* Links in the user's cache, by which one pgctl finds another's folder. Without a cache, or where
 * nothing can be written, there are none. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/text.h"

/* Each kind of link goes by a key of its own, which may be any text. */
#define LINKS_LAUNCHED "launched" /* a working folder, to the run last launched from it */
#define LINKS_SAVED_JOBS "jobs"   /* a job's name, to where it was saved */
#define LINKS_SAVED_RUNS "runs"   /* a launched run's id, to where it was saved */
#define LINKS_PRIVATE_JOBS \
    "watching" /* a machine and a job's name, to its private daemon's state */

/* A NULL folder removes the link. Fails only if there is a place for it. */
int cache_link_set(const char *kind, const char *key, const char *folder, struct error *err);
/* The folder, for the caller to free; NULL if it or the link does not exist. */
char *cache_link_follow(const char *kind, const char *key);
/* Removes all but the newest links of that kind. */
void cache_link_trim(const char *kind, size_t keep);

/* The states of this machine's launched runs are a set, and need no key. */
void cache_link_add_running(const char *state);
/* Appends those that exist, and forgets the others. */
void cache_link_list_running(struct strings *states);
