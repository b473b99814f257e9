/* The schedule is 1F1B: a stage runs one forward pass for each stage behind it, then alternates
 * forward and backward passes, then runs the backward passes that are left. A job without a
 * pipeline is its only stage. */
#include "tests/sim/job_program.h"

#include <stdlib.h>

enum {
    /* Bytes a microsecond. */
    NVLINK_SPEED = 200000,
    NETWORK_SPEED = 20000,
    LATENCY = 40,
};

struct builder {
    struct job_program *program;
    const struct job_shape *shape;
    int stage;
    double unit;            /* a layer's forward pass, on a stage of weight 1 */
    double forward, bucket; /* the same on this stage; reducing one layer's gradients */
    double compute;         /* launched since the last op */
};

enum job_slot job_data_slot(const struct job_shape *shape)
{
    return shape->data == job_shape_size(shape) ? SLOT_WORLD : SLOT_DATA;
}

static void insert(struct job_program *program, int index, struct job_op op)
{
    if (program->op_count == MAX_JOB_OPS)
        abort();
    memmove(&program->ops[index + 1], &program->ops[index],
            (size_t)(program->op_count++ - index) * sizeof op);
    program->ops[index] = op;
}

static void add(struct builder *builder, struct job_op op)
{
    op.compute = (job_time)builder->compute;
    builder->compute = 0;
    insert(builder->program, builder->program->op_count, op);
}

static struct job_op new_call(struct builder *builder, enum job_slot slot, enum collective_op op,
                              double time)
{
    double bytes = time * (slot == SLOT_TENSOR ? NVLINK_SPEED : NETWORK_SPEED);
    return (struct job_op){.action = ACTION_CALL,
                           .slot = slot,
                           .ordinal = builder->program->call_count[slot]++,
                           .op = op,
                           .count = (int64_t)bytes / JOB_TYPE_SIZE + 1,
                           .transfer = (job_time)time + LATENCY};
}

static int add_collective(struct builder *builder, enum job_slot slot, enum collective_op op,
                          double time, bool blocks)
{
    struct job_op call = new_call(builder, slot, op, time);
    call.blocks = blocks;
    add(builder, call);
    return call.ordinal;
}

static void add_wait(struct builder *builder, enum job_slot slot, int ordinal)
{
    add(builder, (struct job_op){.action = ACTION_WAIT, .slot = slot, .ordinal = ordinal});
}

static void wait_for_all(struct builder *builder, enum job_slot slot)
{
    if (builder->program->call_count[slot])
        add_wait(builder, slot, builder->program->call_count[slot] - 1);
}

/* As early as keeps the communicator's order, which both ends must share. */
static void post_early(struct builder *builder, struct job_op receive)
{
    struct job_program *program = builder->program;
    int index = program->op_count;
    while (index > 0 && program->ops[index - 1].slot != receive.slot)
        index--;
    insert(program, index, receive);
    add_wait(builder, receive.slot, receive.ordinal);
}

/* With one neighbour. Where there are both, the forward pass's goes first. */
static void exchange(struct builder *builder, int toward, bool sends, bool receives)
{
    enum job_transfers style = builder->shape->transfers;
    if (builder->stage + toward < 0 || builder->stage + toward >= builder->shape->pipeline)
        return;
    bool batched = style == TRANSFERS_BATCHED || style == TRANSFERS_SYNCED;
    enum job_slot slot = batched ? SLOT_PIPELINE : toward > 0 ? SLOT_NEXT : SLOT_PREVIOUS;
    for (int turn = 0; turn < 2; turn++) {
        bool is_send = (turn == 0) == (toward > 0);
        if (!(is_send ? sends : receives))
            continue;
        struct job_op call =
            new_call(builder, slot, is_send ? OP_SEND : OP_RECV, builder->unit * 0.1);
        bool shares = batched && sends && receives;
        call.toward = toward;
        call.fused = shares && turn == 1;
        call.blocks = style != TRANSFERS_EARLY && !(shares && turn == 0);
        if (style == TRANSFERS_EARLY && !is_send)
            post_early(builder, call);
        else
            add(builder, call);
    }
    if (style == TRANSFERS_SYNCED)
        add(builder, (struct job_op){.action = ACTION_SYNC});
}

static void add_pass(struct builder *builder, bool backward, bool reduces)
{
    const struct job_shape *shape = builder->shape;
    enum job_slot data = job_data_slot(shape);
    bool sharded = shape->gradients == GRADIENTS_SHARDED;
    if (!backward)
        add(builder, (struct job_op){.action = ACTION_LOAD});
    double shard = builder->bucket / 2;
    int gather = sharded ? add_collective(builder, data, OP_ALL_GATHER, shard, false) : 0;
    for (int layer = 0; layer < shape->layers; layer++) {
        if (sharded)
            add_wait(builder, data, gather);
        if (sharded && layer + 1 < shape->layers)
            gather = add_collective(builder, data, OP_ALL_GATHER, shard, false);
        builder->compute += builder->forward * (backward ? 2 : 1);
        if (shape->tensor > 1)
            add_collective(builder, SLOT_TENSOR, OP_ALL_REDUCE, builder->unit * 0.15, true);
        if (sharded && backward)
            add_collective(builder, data, OP_REDUCE_SCATTER, shard, false);
        else if (reduces && shape->data > 1 && shape->gradients == GRADIENTS_OVERLAPPED)
            add_collective(builder, data, OP_ALL_REDUCE, builder->bucket, false);
    }
}

static void add_schedule(struct builder *builder)
{
    int total = builder->shape->microbatches;
    int ahead = MIN_OF(builder->shape->pipeline - builder->stage - 1, total);
    for (int i = 0; i < ahead; i++) {
        exchange(builder, -1, false, true);
        add_pass(builder, false, false);
        exchange(builder, 1, true, false);
    }
    if (ahead < total)
        exchange(builder, -1, false, true);
    for (int i = ahead; i < total; i++) {
        add_pass(builder, false, false);
        exchange(builder, 1, true, true);
        add_pass(builder, true, ahead == 0 && i == total - 1);
        exchange(builder, -1, true, i < total - 1);
    }
    for (int i = 0; i < ahead; i++) {
        exchange(builder, 1, false, true);
        add_pass(builder, true, i == ahead - 1);
        exchange(builder, -1, true, false);
    }
}

/* The gradients, their norm, the loss and the optimiser. */
static void add_update(struct builder *builder)
{
    const struct job_shape *shape = builder->shape;
    enum job_slot data = job_data_slot(shape);
    if (shape->transfers == TRANSFERS_EARLY) {
        wait_for_all(builder, SLOT_PREVIOUS);
        wait_for_all(builder, SLOT_NEXT);
    }
    if (shape->data > 1 && shape->gradients == GRADIENTS_AFTERWARDS)
        add_collective(builder, data, OP_ALL_REDUCE, builder->bucket * shape->layers, true);
    else
        wait_for_all(builder, data);
    builder->compute += shape->step * 1e6 * 0.02;
    if (shape->tensor > 1)
        add_collective(builder, SLOT_TENSOR, OP_ALL_REDUCE, 0, true);
    if (shape->data > 1 && data != SLOT_WORLD)
        add_collective(builder, data, OP_ALL_REDUCE, 0, true);
    add_collective(builder, SLOT_WORLD, OP_ALL_REDUCE, 0, true);
    add(builder, (struct job_op){.action = ACTION_SYNC});
}

static void index_calls(struct job_program *program)
{
    for (int i = 0; i < program->op_count; i++)
        if (program->ops[i].action == ACTION_CALL)
            program->calls[program->ops[i].slot][program->ops[i].ordinal] = (uint8_t)i;
}

void job_program_build(struct job_program *program, const struct job_shape *shape, int stage,
                       double weight)
{
    double step = shape->step * 1e6;
    double unit = step / 4 / shape->layers / (shape->microbatches + shape->pipeline - 1);
    /* A pipeline's stage holds a small part of the model. */
    double reducing = step * (shape->pipeline > 1 ? 0.06 : 0.2) * weight;
    struct builder builder = {program, shape, stage, unit, unit * weight, reducing / shape->layers};
    *program = (struct job_program){0};
    add_schedule(&builder);
    add_update(&builder);
    index_calls(program);
}

void job_program_swap(struct job_program *program, int a, int b)
{
    struct job_op first = program->ops[a], second = program->ops[b];
    program->ops[a] = second;
    program->ops[a].compute = first.compute;
    program->ops[b] = first;
    program->ops[b].compute = second.compute;
    index_calls(program);
}
