/* What NCCL's and CUDA's messages usually mean. */
#pragma once

#include "proto/util/base.h"

/* Where the cause of an error lies. */
enum blame {
    BLAME_DEVICE,   /* the GPU or driver of the rank that reports it */
    BLAME_SETTINGS, /* that rank's settings, limits or container */
    BLAME_NETWORK,  /* either end, or anything between them */
    BLAME_PEER,     /* another rank failed first */
};

struct known_error {
    const char *fragment;
    enum blame blame;
    const char *meaning;
    const char *advice;
};

/* NULL for NULL, and for a text that is not known. */
const struct known_error *known_error_find(const char *text);
