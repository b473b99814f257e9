/* A `submit` request, checked. */
#pragma once

#include "proto/plan/plan.h"
#include "proto/util/map.h"

struct submission {
    cJSON *request; /* owns the texts below, and the baseline */
    struct plan *plan;
    const char *pool;
    const char *command, *token; /* may be NULL */
    const cJSON *baseline;       /* may be NULL */
    struct map expected_hosts;   /* name to name */
    int expected_ranks;
    int64_t wait;
    int64_t waited; /* by the client, before it submitted */
    bool strict, allow_busy;
    bool own; /* it came from the daemon's command line */
};

/* Copies the request. On failure `plan` is NULL; either way, call submission_free. */
int submission_parse(struct submission *submission, const cJSON *request, struct error *err);
void submission_free(struct submission *submission);
