/* What a rank is doing, as its agent read it from the board. docs/reference/protocol.md has the
 * JSON. */
#pragma once

#include "proto/plan/collective.h"
#include "proto/util/json.h"
#include "proto/util/text.h"

enum activity {
    ACTIVITY_UNKNOWN,
    ACTIVITY_STARTING,   /* its process, the backend or the device */
    ACTIVITY_CONNECTING, /* creating or closing a communicator, which takes its peers too */
    ACTIVITY_WAITING,    /* for its peers, through the store */
    ACTIVITY_WORKING,
};

enum {
    UNKNOWN_INDEX = -1, /* in place of an operation or a type */
    MAX_WARNINGS = 8,
};

/* The calls from `number` to `through`, which are alike. Calls count from 1. */
struct call {
    int64_t number, through;
    int op;        /* enum collective_op */
    int type;      /* enum data_type */
    int64_t count; /* of elements; 0 for a barrier in the store */
    int peer;      /* in a job: that of a send or a receive, or a collective's root */
    bool queued;   /* the GPU is known not to have started it */
};

/* A job's sends and receives are numbered for each peer and direction, apart from its collectives.
 * With too many peers they have this in place of a number. */
#define UNNUMBERED INT64_C(100000000000000)

struct peer_calls {
    int peer;
    int64_t sends, receives;
};

struct group_state {
    char *name; /* the same on every member */
    int size;
    int64_t completed;
    struct call enqueued; /* the latest; zeroed if there is none */
    bool in_call;         /* the rank's own thread is still inside that one */
    struct call *pending; /* oldest first */
    size_t pending_count;
    struct call *finished; /* newest first */
    size_t finished_count;

    /* Only in a job, where `completed`, `enqueued` and `finished` are about collectives. */
    int rank;
    int64_t queued;   /* collectives that the GPU has not started */
    bool in_transfer; /* the thread is inside a send or a receive, and `in_call` is false */
    struct peer_calls *peers;
    size_t peer_count;
    bool more_peers; /* than are listed */
};

/* Owns all that it points to. Zeroed is a rank of which nothing is known. */
struct rank_state {
    int rank, task;
    int pid;      /* 0 while it has no process */
    bool frozen;  /* its heartbeat has stood still for seconds */
    bool beating; /* it moved a moment ago */
    enum activity activity;
    char *phase; /* for people; may be NULL */

    int64_t progress;    /* changes whenever the rank gets anywhere */
    int64_t done, total; /* in units of the probe's choice */
    int64_t traffic;     /* bytes received over TCP; 0 if unknown */
    bool retransmitted;  /* TCP has had to send something again while the rank stood still */

    bool connected;     /* its process has created a communicator */
    int64_t setup_time; /* the longest that starting or connecting has taken in this task */
    int64_t call_time;  /* of each call that completed last; 0 if none has */
    int64_t call_bytes;

    struct strings warnings; /* NCCL's, in order */
    struct group_state *groups;
    size_t group_count;
};

cJSON *rank_state_to_json(const struct rank_state *state);
/* Takes any JSON at all. Numbers are clamped, so that sums and differences of them are safe. */
struct rank_state rank_state_from_json(const cJSON *json);
/* The same two for its groups alone, as an array. */
cJSON *rank_state_groups_to_json(const struct rank_state *state);
void rank_state_groups_from_json(struct rank_state *state, const cJSON *array);
/* Leaves it zeroed. */
void rank_state_free(struct rank_state *state);

/* Starting or connecting, which may take long without anything being wrong. */
bool rank_state_is_setting_up(const struct rank_state *state);
/* NULL if there is none. */
const struct group_state *rank_state_group(const struct rank_state *state, const char *name);
/* The oldest unfinished call of the first group that has one, or NULL. */
const struct call *rank_state_pending(const struct rank_state *state);

/* The collective of that number, if the group still lists it; or else NULL. */
const struct call *group_state_find(const struct group_state *group, int64_t number);

/* Whether members may make these two as one call. */
static inline bool call_is_like(const struct call *a, const struct call *b)
{
    return a->op == b->op && a->type == b->type && a->count == b->count && a->peer == b->peer;
}

/* A send or a receive involves two members, so it says nothing about the others. */
static inline bool call_is_transfer(const struct call *call)
{
    return collective_is_transfer(call->op);
}

/* "all_reduce", "barrier" */
const char *call_name(const struct call *call);
/* Appends "broadcast of 256 float with root 1". */
void call_describe(struct buf *out, const struct call *call);
double call_bytes(const struct call *call);
