/* A rank is a host thread, a compute stream and a stream for each communicator. The host launches
 * ahead until it synchronises. A call's kernel starts once it is launched, the compute stream has
 * come to it, and the kernel before it on its stream has ended. It ends a transfer's time after the
 * last member's has started.
 *
 * Each time follows from earlier ones, so there is no queue of events: a rank goes on until it
 * needs an end that is not known yet, and is taken up again when that is. In a hang, it never is.
 */
#include "tests/sim/job_timeline.h"

#include <math.h>
#include <stdlib.h>

#define GPU_SPREAD 0.01
#define KERNEL_JITTER 0.01
#define TRANSFER_JITTER 0.03
#define LAUNCH_SHARE 0.25 /* of kernels' time, that the host takes to launch them */

enum {
    CALL_COST = 30,
    START_DELAY = 8,
};

enum noise {
    NOISE_GPU,
    NOISE_STAGE,
    NOISE_KERNEL,
    NOISE_TRANSFER,
    NOISE_END,
    NOISE_LOADER,
    NOISE_PAUSE,
    NOISE_PAUSE_LENGTH,
    NOISE_WANDER,
};

static uint64_t mix(uint64_t seed, uint64_t key)
{
    uint64_t bits = seed * UINT64_C(0xd1342543de82ef95) + (key + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

double job_random(uint64_t seed, uint64_t key)
{
    return (double)(int64_t)(mix(seed, key) >> 11) * 0x1p-53;
}

static uint64_t key_of(enum noise noise, int rank, int step, int op)
{
    return (uint64_t)(noise + 1) << 56 | (uint64_t)rank << 32 | (uint64_t)step << 8 | (uint64_t)op;
}

/* Nearly normal, and much cheaper. */
static double jitter(const struct job_timeline *timeline, uint64_t key)
{
    uint64_t bits = mix(timeline->seed, key);
    int sum = (int)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return (sum - 0x20000) * (1.732 / 0x10000);
}

static job_time later(job_time time, double duration)
{
    return time + duration < JOB_NEVER ? (job_time)(time + duration) : JOB_NEVER;
}

static int index_of(const struct job_timeline *timeline, const struct job_rank *rank)
{
    return (int)(rank - timeline->ranks);
}

static bool befalls(const struct job_timeline *timeline, enum job_mishap kind,
                    const struct job_rank *rank, int op)
{
    return timeline->mishap.kind == kind && timeline->mishap.op == op &&
           timeline->mishap.step == rank->step && timeline->mishap.rank == index_of(timeline, rank);
}

static bool is_late(const struct job_timeline *timeline, const struct job_rank *rank)
{
    return rank->late && rank->step >= timeline->lateness.step;
}

static void take_up(struct job_timeline *timeline, struct job_rank *rank)
{
    if (!rank->listed)
        timeline->work[timeline->work_count++] = index_of(timeline, rank);
    rank->listed = true;
}

/* When a call ends as far as this member goes. Between hosts it needs the process's proxy. */
static job_time end_with(const struct job_timeline *timeline, const struct job_rank *rank,
                         enum job_slot slot, int op, job_time end)
{
    if (befalls(timeline, MISHAP_STALL, rank, op))
        return JOB_NEVER;
    if (slot != SLOT_TENSOR && end > rank->stopped_at && end < rank->continued_at)
        end = rank->continued_at;
    return end > rank->killed_at ? JOB_NEVER : end;
}

static double transfer_time(const struct job_timeline *timeline, const struct job_rank *rank,
                            const struct job_op *op)
{
    int group = rank->streams[op->slot].group;
    bool slow = timeline->lateness.group == group && rank->step >= timeline->lateness.step;
    double noise = jitter(timeline, key_of(NOISE_TRANSFER, group, rank->step, op->ordinal));
    return op->transfer * (1 + TRANSFER_JITTER * noise) *
           (slow ? 1 + timeline->lateness.transfers : 1);
}

/* Members do not end at quite the same moment. */
static void finish(struct job_timeline *timeline, struct job_rank *rank, int op, job_time end)
{
    const struct job_op *call = &rank->program->ops[op];
    struct job_stream *stream = &rank->streams[call->slot];
    uint64_t key = key_of(NOISE_END, index_of(timeline, rank), rank->step, op);
    end = later(end, (10 + 0.01 * call->transfer) * job_random(timeline->seed, key));
    rank->records[op].end = end;
    stream->free_at = MAX_OF(stream->free_at, end);
    stream->open--;
    take_up(timeline, rank);
}

static void start_collective(struct job_timeline *timeline, struct job_rank *rank, int op)
{
    const struct job_op *call = &rank->program->ops[op];
    struct job_group *group = &timeline->groups[rank->streams[call->slot].group];
    group->last_arrival = MAX_OF(group->last_arrival, rank->records[op].start);
    if (++group->arrived < group->size)
        return;
    job_time end = later(group->last_arrival, transfer_time(timeline, rank, call));
    group->arrived = 0;
    for (int pass = 0; pass < 2 && end != JOB_NEVER; pass++) {
        for (int i = 0; i < group->size; i++) {
            struct job_rank *member = &timeline->ranks[job_group_member(group, i)];
            int own = member->program->calls[call->slot][call->ordinal];
            if (pass == 0)
                end = end_with(timeline, member, call->slot, own, end);
            else
                finish(timeline, member, own, end);
        }
    }
}

/* Transfers are too large for NCCL's buffers, so a send too waits for its peer. */
static void start_transfer(struct job_timeline *timeline, struct job_rank *rank, int op)
{
    const struct job_op *call = &rank->program->ops[op];
    struct job_rank *peer =
        rank + (ptrdiff_t)call->toward * timeline->shape.tensor * timeline->shape.data;
    enum job_slot slot = call->slot == SLOT_PIPELINE ? SLOT_PIPELINE
                         : call->slot == SLOT_NEXT   ? SLOT_PREVIOUS
                                                     : SLOT_NEXT;
    const struct job_stream *stream = &peer->streams[slot];
    for (int i = MAX_OF(stream->next - 2, 0); stream->open && i < stream->next; i++) {
        int other = peer->program->calls[slot][i];
        const struct job_op *match = &peer->program->ops[other];
        if (peer->records[other].end != JOB_NEVER || match->toward != -call->toward ||
            match->op == call->op)
            continue;
        job_time end = later(MAX_OF(rank->records[op].start, peer->records[other].start),
                             call->op == OP_SEND ? transfer_time(timeline, rank, call)
                                                 : transfer_time(timeline, peer, match));
        end = end_with(timeline, peer, slot, other, end_with(timeline, rank, slot, op, end));
        if (end != JOB_NEVER) {
            finish(timeline, rank, op, end);
            finish(timeline, peer, other, end);
        }
        return;
    }
}

static void run_stream(struct job_timeline *timeline, struct job_rank *rank, enum job_slot slot)
{
    struct job_stream *stream = &rank->streams[slot];
    const struct job_program *program = rank->program;
    while (!stream->open && stream->next < stream->ready) {
        int first = program->calls[slot][stream->next];
        int last = first + program->ops[first + 1].fused;
        if (stream->next + last - first >= stream->ready)
            return;
        job_time start = later(MAX_OF(rank->ready_at[last], stream->free_at), START_DELAY);
        for (int op = first; op <= last; op++) {
            rank->records[op].start = start;
            stream->next++;
            stream->open++;
            if (job_op_is_transfer(&program->ops[op]))
                start_transfer(timeline, rank, op);
            else
                start_collective(timeline, rank, op);
        }
    }
}

/* False while the call's end is unknown. */
static bool wait_for(struct job_rank *rank, const struct job_op *op)
{
    int call = rank->program->calls[op->slot][op->ordinal];
    job_time end = MAX_OF(rank->records[call].end, rank->records[call - op->fused].end);
    if (end != JOB_NEVER)
        rank->gpu_at = MAX_OF(rank->gpu_at, end);
    return end != JOB_NEVER;
}

/* The kernels before an op are launched one by one, from the op before it on. */
static void compute(const struct job_timeline *timeline, struct job_rank *rank, int op)
{
    double time = rank->program->ops[op].compute;
    if (time > 0) {
        uint64_t key = key_of(NOISE_KERNEL, index_of(timeline, rank), rank->step, op);
        time *= rank->gpu_time * (1 + KERNEL_JITTER * jitter(timeline, key));
        time *= is_late(timeline, rank) ? 1 + timeline->lateness.gpu : 1;
    }
    rank->gpu_at = MAX_OF(later(rank->gpu_at, time), rank->records[op].launched);
}

static void run_gpu(struct job_timeline *timeline, struct job_rank *rank)
{
    for (; rank->gpu_op < rank->host_op; rank->gpu_op++) {
        const struct job_op *op = &rank->program->ops[rank->gpu_op];
        if (befalls(timeline, MISHAP_GPU_STUCK, rank, rank->gpu_op))
            return;
        if (!rank->gpu_blocked)
            compute(timeline, rank, rank->gpu_op);
        if (!rank->gpu_blocked && op->action == ACTION_CALL) {
            rank->ready_at[rank->gpu_op] = rank->gpu_at;
            rank->streams[op->slot].ready++;
            run_stream(timeline, rank, op->slot);
        }
        rank->gpu_blocked = (op->blocks || op->action == ACTION_WAIT) && !wait_for(rank, op);
        if (rank->gpu_blocked)
            return;
    }
}

/* The data loader's delay has a long tail, and garbage is collected anywhere in a step. */
static double host_pause(const struct job_timeline *timeline, const struct job_rank *rank, int op)
{
    const struct job_program *program = rank->program;
    int index = index_of(timeline, rank);
    double step = timeline->shape.step * 1e6, pause = 0;
    uint64_t seed = timeline->seed;
    if (program->ops[op].action == ACTION_LOAD) {
        double share =
            -0.001 * log(1 - job_random(seed, key_of(NOISE_LOADER, index, rank->step, op)));
        share += is_late(timeline, rank) ? timeline->lateness.loading : 0;
        if (index ==
            (int)(job_random(seed, key_of(NOISE_WANDER, 0, rank->step, 0)) * timeline->size))
            share += timeline->wandering;
        pause += step * share / timeline->shape.microbatches;
    }
    if (job_random(seed, key_of(NOISE_PAUSE, index, rank->step, op)) * program->op_count <
        timeline->pause_rate)
        pause += 2e4 + 1.3e5 * job_random(seed, key_of(NOISE_PAUSE_LENGTH, index, rank->step, op));
    if (op == 0 && rank->step == timeline->checkpoint_step && job_timeline_writes(timeline, index))
        pause += timeline->checkpoint_time;
    return befalls(timeline, MISHAP_SLEEP, rank, op) ? pause + timeline->mishap.duration : pause;
}

/* False if it can launch nothing now. */
static bool run_host(struct job_timeline *timeline, struct job_rank *rank)
{
    const struct job_program *program = rank->program;
    int first = rank->host_op;
    double launching = is_late(timeline, rank) ? 1 + timeline->lateness.launching : 1;
    for (; rank->host_op < program->op_count; rank->host_op++) {
        int op = rank->host_op;
        if (op > 0 && program->ops[op - 1].action == ACTION_SYNC) {
            if (rank->gpu_op < op)
                break;
            rank->host_at = MAX_OF(rank->host_at, rank->gpu_at);
        }
        double cost = (CALL_COST + LAUNCH_SHARE * program->ops[op].compute) * launching;
        job_time at = later(rank->host_at, cost + host_pause(timeline, rank, op));
        if (at > rank->stopped_at && at < rank->continued_at)
            at = rank->continued_at;
        if (at == JOB_NEVER || at > rank->killed_at)
            break;
        rank->records[op].launched = rank->host_at = at;
    }
    return rank->host_op > first;
}

static void run_rank(struct job_timeline *timeline, struct job_rank *rank)
{
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (rank->streams[slot].next < rank->streams[slot].ready)
            run_stream(timeline, rank, slot);
    do
        run_gpu(timeline, rank);
    while (run_host(timeline, rank));
}

static bool has_ended_step(const struct job_rank *rank)
{
    return !rank->program || rank->gpu_op == rank->program->op_count;
}

static void begin_step(struct job_timeline *timeline, struct job_rank *rank, int step)
{
    rank->step = step;
    rank->host_op = rank->gpu_op = 0;
    rank->host_at = rank->gpu_at;
    rank->program = job_timeline_program(timeline, index_of(timeline, rank), step);
    rank->records = job_timeline_records(timeline, index_of(timeline, rank), step);
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        rank->streams[slot].ready = rank->streams[slot].next = 0;
    take_up(timeline, rank);
}

/* No rank ends a step before all have come to its last call. So one that falls behind by a whole
 * step has hung. */
static void run_step(struct job_timeline *timeline)
{
    size_t count = (size_t)timeline->size * (size_t)timeline->most_ops;
    struct job_record *records = xreallocarray(NULL, count, sizeof *records);
    for (size_t i = 0; i < count; i++)
        records[i] = (struct job_record){JOB_NEVER, JOB_NEVER, JOB_NEVER};
    int step = (int)timeline->step_count;
    *ARRAY_PUSH(timeline->steps, timeline->step_count) = records;

    for (int i = timeline->size - 1; i >= 0; i--)
        if (has_ended_step(&timeline->ranks[i]))
            begin_step(timeline, &timeline->ranks[i], step);
    while (timeline->work_count) {
        struct job_rank *rank = &timeline->ranks[timeline->work[--timeline->work_count]];
        rank->listed = false;
        run_rank(timeline, rank);
    }
    timeline->horizon = JOB_NEVER;
    for (int i = 0; i < timeline->size; i++)
        if (has_ended_step(&timeline->ranks[i]))
            timeline->horizon = MIN_OF(timeline->horizon, timeline->ranks[i].gpu_at);
}

void job_timeline_advance(struct job_timeline *timeline, job_time until)
{
    while (timeline->horizon <= until && timeline->horizon != JOB_NEVER)
        run_step(timeline);
}

job_time job_timeline_step_start(struct job_timeline *timeline, int step)
{
    while (timeline->step_count < (size_t)step && timeline->horizon != JOB_NEVER)
        run_step(timeline);
    if (step == 0 || timeline->step_count < (size_t)step)
        return step == 0 ? 0 : JOB_NEVER;
    const struct job_program *program = job_timeline_program(timeline, 0, step - 1);
    return job_timeline_records(timeline, 0, step - 1)[program->op_count - 2].end;
}

static void add_group(struct job_timeline *timeline, struct job_group group)
{
    if (group.size < 2)
        return;
    for (int i = 0; i < group.size; i++) {
        enum job_slot slot = group.slot == SLOT_NEXT && i ? SLOT_PREVIOUS : group.slot;
        timeline->ranks[job_group_member(&group, i)].streams[slot].group =
            (int)timeline->group_count;
    }
    *ARRAY_PUSH(timeline->groups, timeline->group_count) = group;
}

static void add_groups(struct job_timeline *timeline)
{
    const struct job_shape *shape = &timeline->shape;
    int stage = shape->tensor * shape->data;
    bool paired = shape->transfers == TRANSFERS_PAIRED || shape->transfers == TRANSFERS_EARLY;
    add_group(timeline, (struct job_group){0, 1, timeline->size, SLOT_WORLD});
    for (int rank = 0; rank < timeline->size; rank++) {
        if (rank % shape->tensor == 0)
            add_group(timeline, (struct job_group){rank, 1, shape->tensor, SLOT_TENSOR});
        if (rank % stage < shape->tensor && job_data_slot(shape) == SLOT_DATA)
            add_group(timeline, (struct job_group){rank, shape->tensor, shape->data, SLOT_DATA});
        if (rank < stage && !paired)
            add_group(timeline, (struct job_group){rank, stage, shape->pipeline, SLOT_PIPELINE});
        if (rank + stage < timeline->size && paired)
            add_group(timeline, (struct job_group){rank, stage, 2, SLOT_NEXT});
    }
}

static void add_ranks(struct job_timeline *timeline)
{
    for (int i = 0; i < timeline->size; i++) {
        double radius = sqrt(-2 * log(1 - job_random(timeline->seed, key_of(NOISE_GPU, i, 0, 0))));
        double angle = 2 * M_PI * job_random(timeline->seed, key_of(NOISE_GPU, i, 0, 1));
        struct job_rank *rank = &timeline->ranks[i];
        *rank = (struct job_rank){
            JOB_NEVER,
            JOB_NEVER,
            JOB_NEVER,
            .aborted_at = JOB_NEVER,
            .stage = i / (timeline->shape.tensor * timeline->shape.data),
            .gpu_time = 1 + GPU_SPREAD * radius * cos(angle),
            .ready_at = xcalloc((size_t)timeline->most_ops, sizeof *rank->ready_at),
        };
        for (int slot = 0; slot < SLOT_COUNT; slot++)
            rank->streams[slot].group = -1;
    }
}

struct job_timeline *job_timeline_create(const struct job_shape *shape, uint64_t seed)
{
    struct job_timeline *timeline = xcalloc(1, sizeof *timeline);
    int size = job_shape_size(shape);
    *timeline = (struct job_timeline){
        .shape = *shape,
        .seed = seed,
        .size = size,
        .ranks = xcalloc((size_t)size, sizeof *timeline->ranks),
        /* Large jobs collect garbage in step, or else somebody would in every step. */
        .pause_rate = fmin(0.02, 0.5 / size),
        .checkpoint_step = -1,
        .programs = xcalloc((size_t)shape->pipeline, sizeof *timeline->programs),
        .work = xcalloc((size_t)size, sizeof *timeline->work),
    };
    for (int stage = 0; stage < shape->pipeline; stage++) {
        /* The last stage also has the loss. */
        double weight = 0.95 + 0.1 * job_random(seed, key_of(NOISE_STAGE, stage, 0, 0)) +
                        (stage > 0 && stage == shape->pipeline - 1 ? 0.15 : 0);
        job_program_build(&timeline->programs[stage], shape, stage, weight);
        timeline->most_ops = MAX_OF(timeline->most_ops, timeline->programs[stage].op_count);
    }
    add_ranks(timeline);
    add_groups(timeline);
    return timeline;
}

void job_timeline_destroy(struct job_timeline *timeline)
{
    for (int i = 0; i < timeline->size; i++)
        free(timeline->ranks[i].ready_at);
    for (size_t i = 0; i < timeline->step_count; i++)
        free(timeline->steps[i]);
    free(timeline->steps);
    free(timeline->ranks);
    free(timeline->groups);
    free(timeline->programs);
    free(timeline->mishap.program);
    free(timeline->work);
    free(timeline);
}
