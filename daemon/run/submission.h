/* A `submit` request, checked. */
#pragma once

#include "daemon/run/launch_errors.h"
#include "proto/model/baseline.h"
#include "proto/plan/host_names.h"
#include "proto/plan/plan.h"
#include "proto/plan/topology.h"

enum {
    MAX_TOKEN_LENGTH = 128
};

struct submission {
    cJSON *request; /* owns the texts below */
    size_t size;    /* of that, in memory */
    struct plan *plan;
    const char *pool;
    const char *command, *token; /* may be NULL */
    const char *cluster, *note;  /* likewise */
    struct baseline *baseline;   /* likewise */
    struct host_set expected_hosts;
    int expected_ranks;
    struct host_set launch_errors; /* each value is a struct launch_error */
    bool guessed_size;             /* a launcher may yet start more workers than are expected */
    int64_t wait;                  /* at the most */
    bool wait_given;               /* if not, it ends once workers have stopped arriving */
    int64_t waited;                /* by the client, before it submitted */
    struct topology topology;
    bool topology_given; /* by the user, even if it is empty; otherwise it is Slurm's */
    bool strict, allow_busy;
    bool own; /* it came from the daemon's command line */
};

/* Copies the request. On failure `plan` is NULL; either way, call submission_free. */
int submission_parse(struct submission *submission, const cJSON *request, struct error *err);
void submission_free(struct submission *submission);

static inline bool submission_names_hosts(const struct submission *submission)
{
    return map_count(&submission->expected_hosts.names) > 0;
}
