/* Host lists as pdsh and Slurm write them, and host files as MPI does. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/text.h"

enum {
    HOSTLIST_MAX_HOSTS = 65536,
    MAX_RANKS_PER_WORKER = 256,
    HOST_NAME_SIZE = 256
};

struct hostlist_entry {
    char *name;
    int slots; /* from "host:8" or "slots=8"; 0 if not stated */
};

/* In the order written, each name once. Zeroed is empty. */
struct hostlist {
    struct hostlist_entry *at;
    size_t count;
};

/* "gpu[01-04,07],r[1-2]n[1-8] login:8", over any number of lines, with # comments. */
int hostlist_parse(const char *text, struct hostlist *hosts, struct error *err);
/* The same, or "@FILE" for the contents of a file. */
int hostlist_load(const char *argument, struct hostlist *hosts, struct error *err);
void hostlist_free(struct hostlist *hosts);

/* Appends the names folded into ranges, in natural order: "gpu[01-04],login". */
void hostlist_format(struct buf *out, const char *const *names, size_t count);
/* The same as a field of an object, and back. Text that is no host list is read as one name. */
void hostlist_to_json(cJSON *object, const char *key, const struct strings *names);
void hostlist_from_json(const cJSON *object, const char *key, struct strings *names);
/* Refuses a name that a host list, a shell or a file name could mistake for something else. */
int hostlist_check_name(const char *name, struct error *err);
