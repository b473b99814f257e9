/* When two names are one host, and when one may be a slip for the other. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/map.h"
#include "proto/util/text.h"

enum {
    HOST_NAME_SIZE = 256
};

struct host_name {
    void *value; /* the caller's */
    char text[]; /* as it was first spelled */
};

/* Zeroed is empty. */
struct host_set {
    struct map names;      /* each value is a struct host_name, in the order added */
    struct map long_names; /* by their first label */
};

/* `host` is NULL if there is none, or if a short name fits two long ones, which `fits` then has. */
struct host_match {
    struct host_name *host;
    const char *fits[2];
};

/* Gives the entry that is already there if only the case differs. */
NEVER_NULL struct host_name *host_set_add(struct host_set *set, const char *name);
/* `free_value` may be NULL. */
void host_set_free(struct host_set *set, void (*free_value)(void *));

/* The host in `set` that `name` means. Case never matters. Failing an equal name, a short name and
 * a long one that starts with it are one host, unless `set` or `beside` has a second such long
 * name. `beside` is the list that `name` is from, or NULL. */
struct host_match host_set_match(const struct host_set *set, const char *name,
                                 const struct host_set *beside);
/* Whether `name` may mean a host in `set`, even if it may also mean another. */
bool host_set_fits(const struct host_set *set, const char *name);
/* Fails with "gpu01 could be gpu01.a or gpu01.b". */
int host_match_explain(const struct host_match *match, struct error *err);

/* Appends "gpu1 for gpu01, ..." for the first few of `missing` that have a near name in `others`:
 * one with another domain, padding or hyphen, or one wrong letter. Other numbers are not near. */
void host_names_near(struct buf *out, const struct strings *missing, const struct strings *others);

bool host_name_is_address(const char *name);
