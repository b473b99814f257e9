/* Lists of hosts: ranges as pdsh and Slurm write them, and what users give to --hosts. */
#pragma once

#include "proto/plan/host_names.h"
#include "proto/util/json.h"

enum {
    HOSTLIST_MAX_HOSTS = 65536,
    MAX_LAUNCH_ERRORS = 4096, /* of a run; further such hosts are merely absent */
    MAX_RANKS_PER_WORKER = 256,
    HOSTLIST_ANY_SLOTS = 4096, /* where they are not used, they may count CPU cores */
};

struct hostlist_entry {
    char *name;
    /* These are 0 or NULL if not stated. */
    int slots;  /* from "host:8" or "slots=8" */
    int port;   /* for ssh */
    char *user; /* for ssh; safe as a word in a shell, and never an option */
};

/* In the order written, each name once. Zeroed is empty. */
struct hostlist {
    struct hostlist_entry *at;
    size_t count;
};

/* "gpu[01-04,07],r[1-2]n[1-8]". Names are taken as they are spelled. */
int hostlist_parse(const char *text, struct hostlist *hosts, struct error *err);
/* What a user gave, in any of the forms in docs/reference/hosts.md. It may read files. */
int hostlist_load(const char *argument, int most_slots, struct hostlist *hosts, struct error *err);
void hostlist_free(struct hostlist *hosts);
/* Appends their names. */
void hostlist_names(const struct hostlist *hosts, struct strings *names);

/* Appends every name in `known` that may be one of `hosts`. */
void hostlist_select(const struct hostlist *hosts, const struct host_set *known,
                     struct strings *selected);
/* Adds `near` to the object if some of `known` are near misses of `hosts`. */
void hostlist_add_near(cJSON *object, const struct hostlist *hosts, const struct strings *known);

/* Appends the names of one pattern, such as "r[1-2]n[1-8]". */
int hostlist_expand(const char *pattern, struct strings *names, struct error *err);
/* As strcspn, but separators between brackets do not count. */
size_t hostlist_span(const char *text, const char *separators);

/* Appends the names folded into ranges, in natural order: "gpu[01-04],login". */
void hostlist_format(struct buf *out, const struct strings *names);
/* For a sentence: of a very long list the first few thousand, and how many more there are. */
void hostlist_mention(struct buf *out, const struct strings *names);
/* All of it as a field of an object, and back. Text that is no host list is read as one name. */
void hostlist_to_json(cJSON *object, const char *key, const struct strings *names);
void hostlist_from_json(const cJSON *object, const char *key, struct strings *names);
/* Refuses a name that a host list, a shell or a file name could mistake for something else. */
int hostlist_check_name(const char *name, struct error *err);
