/* What the messages of NCCL, CUDA and the system usually mean. They come without codes, so their
 * wording is matched here. */
#pragma once

#include "proto/util/buf.h"
#include "proto/util/error.h"
#include "proto/util/text.h"

/* Where the cause of an error lies. */
enum blame {
    BLAME_HARDWARE, /* a device of that rank, which has itself reported the fault */
    BLAME_GPU_WORK, /* its GPU failed in a kernel, which a fault in the program also does */
    BLAME_NVLINK,   /* a link that it touched, which may be another host's */
    BLAME_SERVICE,  /* something that should be running on its host */
    BLAME_SETTINGS, /* its settings, limits or container */
    BLAME_REQUEST,  /* what this very work asked for, so other work may succeed */
    BLAME_NETWORK,  /* either end, or anything between them */
    BLAME_PEER,     /* another rank failed first */
};

struct known_error {
    const char *fragment;
    enum blame blame;
    const char *cause; /* as findings name it */
    const char *meaning;
    const char *advice;
    /* A text must hold both `fragment` and this, if there is one. In each, | parts alternatives. */
    const char *also;
    bool vague; /* another warning of the same failure may say more */
};

/* NULL for NULL, and for a text that is not known. */
const struct known_error *known_error_find(const char *text);
/* For our own errors. NULL if the code says nothing of the cause. */
const struct known_error *known_error_of_code(enum error_code code);
/* Of one rank's warnings, the one that says the most about the cause; NULL if there are none. */
const char *known_error_best_warning(const struct strings *warnings);
/* Appends ", which usually means ...", with the peer and the HCA if `text` names them. */
void known_error_explain(struct buf *out, const struct known_error *known, const char *text);
