/* What each rank of a simulated training job does in one step. */
#pragma once

#include "proto/plan/collective.h"

/* Simulated times and durations are microseconds, and small, since there are many millions. */
typedef int32_t job_time;
#define JOB_NEVER INT32_MAX

enum job_transfers {
    TRANSFERS_BATCHED, /* on one communicator; a send and a receive share a kernel */
    TRANSFERS_SYNCED,  /* the same, and the host synchronises after each batch */
    TRANSFERS_PAIRED,  /* on two-rank communicators, each awaited at once */
    TRANSFERS_EARLY,   /* the same, but receives are posted early and sends are not awaited */
};

enum job_gradients {
    GRADIENTS_OVERLAPPED, /* a bucket is reduced while the backward pass goes on */
    GRADIENTS_AFTERWARDS,
    GRADIENTS_SHARDED, /* FSDP, which gathers the next layer during this one */
};

/* Ranks count through a tensor group first, then through the replicas, then through the stages. */
struct job_shape {
    const char *name;
    int tensor, pipeline, data;
    int per_host;
    int layers, microbatches; /* of each stage, and in each step */
    double step;              /* about how many seconds one takes */
    enum job_gradients gradients;
    enum job_transfers transfers;
};

/* A rank's communicators. Each has a stream of its own. */
enum job_slot {
    SLOT_WORLD, /* also the data group, where that is everybody */
    SLOT_TENSOR,
    SLOT_DATA,
    SLOT_PIPELINE,
    SLOT_PREVIOUS,
    SLOT_NEXT,
    SLOT_COUNT,
};

enum job_action {
    ACTION_LOAD, /* the host fetches a microbatch */
    ACTION_CALL, /* its kernel starts behind all that is on the compute stream */
    ACTION_WAIT, /* the compute stream waits for an earlier call */
    ACTION_SYNC, /* the host waits for the compute stream */
};

struct job_op {
    job_time compute; /* of the kernels that are launched before the action */
    enum job_action action;
    enum job_slot slot;
    int ordinal; /* of the call, among the step's in that slot */

    bool blocks; /* a wait for it follows */
    bool fused;  /* it shares a kernel with the call before it */
    enum collective_op op;
    int toward; /* a transfer's peer is this many stages on */
    int64_t count;
    job_time transfer; /* how long it takes once all have started */
};

enum {
    JOB_TYPE = TYPE_BFLOAT16,
    JOB_TYPE_SIZE = 2,
    MAX_JOB_OPS = 256,
};

/* It ends with an all-reduce of the world, and the host waits for that. */
struct job_program {
    struct job_op ops[MAX_JOB_OPS];
    int op_count;
    uint8_t calls[SLOT_COUNT][MAX_JOB_OPS]; /* indices of `ops`, by ordinal */
    int call_count[SLOT_COUNT];
};

static inline int job_shape_size(const struct job_shape *shape)
{
    return shape->tensor * shape->pipeline * shape->data;
}

static inline bool job_op_is_transfer(const struct job_op *op)
{
    return op->op == OP_SEND || op->op == OP_RECV;
}

enum job_slot job_data_slot(const struct job_shape *shape);
/* `weight` is the stage's amount of work, near 1. */
void job_program_build(struct job_program *program, const struct job_shape *shape, int stage,
                       double weight);
/* Exchanges two calls that block, on different communicators. */
void job_program_swap(struct job_program *program, int a, int b);
