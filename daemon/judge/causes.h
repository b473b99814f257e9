/* What NCCL's and CUDA's complaints usually mean, and which settings are worth a retry. */
#pragma once

#include "proto/util/buf.h"

/* Where the cause of a complaint lies. */
enum blame {
    BLAME_DEVICE,   /* the GPU or driver of the rank that complains */
    BLAME_SETTINGS, /* that rank's settings, limits or container */
    BLAME_NETWORK,  /* either end, or anything between them */
    BLAME_PEER,     /* another rank failed first */
};

struct cause {
    const char *fragment;
    enum blame blame;
    const char *meaning;
    const char *advice;
};

/* NULL for NULL, and for a text that is not known. */
const struct cause *cause_find(const char *text);
/* Appends `; rank 3 reported "TEXT", which usually means ...`. */
void cause_quote(struct buf *out, int rank, const char *text);

/* A feature that one variable turns off. */
struct remedy {
    const char *variable, *value;
    const char *feature;
    const char *advice; /* for when turning it off cures a hang */
};

/* In the order in which to try them. Ends with a zeroed row. */
extern const struct remedy remedies[];
