#include "tests/sim/job_faults.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>

#include "proto/util/stats.h"

#define HANG_AFTER SECONDS(5)
#define LENGTHENING 0.1

enum {
    SECOND = 1000000,
    MEASURED_STEPS = 5,
};

const char *const job_fault_names[] = {
    "asleep",     "killed",      "killed-then-all", "stopped", "silent-host",   "gpu-stuck",
    "other-call", "out-of-step", "other-order",     "stall",   "victim-aborts", "late-host",
    "late-gpu",   "slow-host",   "slow-group",      "healthy", "pause",         "wandering",
    "late-stage", "cancelled",   "suspended",       NULL,
};

struct setting {
    struct job_case *what;
    struct job_timeline *timeline;
    uint64_t draws;
    int rank, step;
    const struct job_program *program; /* that rank's */
    job_time moment;                   /* in about that step */
};

static double draw(struct setting *setting, double least, double most)
{
    return least + (most - least) * job_random(setting->timeline->seed + 2, setting->draws++);
}

static int draw_below(struct setting *setting, int limit)
{
    return (int)draw(setting, 0, limit);
}

static job_time draw_time(struct setting *setting, double least, double most)
{
    return (job_time)(draw(setting, least, most) * SECOND);
}

static int draw_call(struct setting *setting, bool transfers_too)
{
    for (;;) {
        int index = draw_below(setting, setting->program->op_count);
        const struct job_op *op = &setting->program->ops[index];
        if (op->action == ACTION_CALL && !op->fused && (transfers_too || !job_op_is_transfer(op)))
            return index;
    }
}

static int host_of(const struct setting *setting, int rank)
{
    return rank / setting->timeline->shape.per_host;
}

static const struct job_group *group_of(const struct setting *setting, enum job_slot slot)
{
    return &setting->timeline->groups[setting->timeline->ranks[setting->rank].streams[slot].group];
}

static void add_members(struct ranks *set, const struct job_group *group)
{
    for (int i = 0; i < group->size; i++)
        ranks_add(set, job_group_member(group, i));
}

static void expect(struct setting *setting, enum finding_kind kind)
{
    setting->what->kind = kind;
    ranks_add(&setting->what->culprits, setting->rank);
}

/* Dates it by the last call that the rank launched before, or for a GPU, that it started. */
static void befall(struct setting *setting, enum job_mishap kind, int op, job_time duration)
{
    struct job_timeline *timeline = setting->timeline;
    timeline->mishap.kind = kind;
    timeline->mishap.rank = setting->rank;
    timeline->mishap.step = setting->step;
    timeline->mishap.op = op;
    timeline->mishap.duration = duration;
    setting->what->began = job_timeline_step_start(timeline, setting->step);
    job_timeline_step_start(timeline, setting->step + 1);
    const struct job_record *records = job_timeline_records(timeline, setting->rank, setting->step);
    for (int i = 0; i < op; i++) {
        job_time time = kind == MISHAP_SLEEP ? records[i].launched : records[i].start;
        if (time != JOB_NEVER)
            setting->what->began = MAX_OF(setting->what->began, time);
    }
}

static struct job_program *own_program(struct setting *setting)
{
    struct job_program *program = xcalloc(1, sizeof *program);
    *program = *setting->program;
    return setting->timeline->mishap.program = program;
}

/* A watcher is not the parent, and does not always learn the signal. */
static void kill_rank(struct setting *setting, int rank, job_time when, int signal)
{
    setting->timeline->ranks[rank].killed_at = when;
    setting->timeline->ranks[rank].signal = setting->timeline->seed % 2 ? signal : 0;
}

/* Each host's in a moment of its own, between those many seconds after `from`. */
static void kill_the_rest(struct setting *setting, job_time from, double least, double most)
{
    job_time moment = 0;
    for (int rank = 0; rank < setting->timeline->size; rank++) {
        if (rank % setting->timeline->shape.per_host == 0)
            moment = from + draw_time(setting, least, most);
        if (setting->timeline->ranks[rank].killed_at == JOB_NEVER)
            kill_rank(setting, rank, moment + draw_time(setting, 0, 0.005), SIGTERM);
    }
}

/* The first to go takes a while to give its GPU back. Then torchrun ends that host's ranks and
 * fails, and then the batch system ends the other hosts'. */
static void launcher_ends_all(struct setting *setting, int first)
{
    job_time seen = setting->timeline->ranks[first].killed_at + draw_time(setting, 0.15, 0.6);
    for (int rank = 0; rank < setting->timeline->size; rank++)
        if (rank != first && host_of(setting, rank) == host_of(setting, first))
            kill_rank(setting, rank, seen + draw_time(setting, 0, 0.005), SIGTERM);
    kill_the_rest(setting, seen, 0.3, 2);
}

static void make_another_call(struct setting *setting, bool hangs)
{
    int index = draw_call(setting, false);
    struct job_op *op = &own_program(setting)->ops[index];
    if (draw(setting, 0, 1) < 0.5)
        op->op = OP_BROADCAST;
    else
        op->count *= 2;
    befall(setting, hangs ? MISHAP_STALL : MISHAP_NONE, index, 0);
    expect(setting, FINDING_MISMATCH);
    if (group_of(setting, op->slot)->size == 2)
        add_members(&setting->what->doubtful, group_of(setting, op->slot));
}

/* Only groups that share several ranks can deadlock so: here the world and the one before it. */
static void take_the_other_order(struct setting *setting)
{
    int world = setting->program->op_count - 2;
    const struct job_group *group = group_of(setting, setting->program->ops[world - 1].slot);
    job_program_swap(own_program(setting), world - 1, world);
    befall(setting, MISHAP_NONE, world, 0);
    expect(setting, FINDING_DEADLOCK);
    if (group->size == 2)
        add_members(&setting->what->doubtful, group);
}

static void stall(struct setting *setting)
{
    int index = draw_call(setting, true);
    const struct job_op *op = &setting->program->ops[index];
    const struct job_group *group = group_of(setting, op->slot);
    befall(setting, MISHAP_STALL, index, 0);
    expect(setting, FINDING_STALLED);
    if (job_op_is_transfer(op))
        ranks_add(&setting->what->culprits, setting->rank + op->toward * group->stride);
    else
        add_members(&setting->what->culprits, group);
}

/* PyTorch's watchdog ends the process, with or without aborting its communicators first. */
static void have_a_victim_abort(struct setting *setting)
{
    struct job_timeline *timeline = setting->timeline;
    befall(setting, MISHAP_SLEEP, draw_call(setting, true), JOB_NEVER);
    expect(setting, FINDING_BEHIND);
    int victim = (setting->rank + 1 + draw_below(setting, timeline->size - 1)) % timeline->size;
    job_time timeout = setting->what->began + (job_time)(timeline->shape.step * SECOND) +
                       draw_time(setting, 15, 30);
    if (draw(setting, 0, 1) < 0.5)
        timeline->ranks[victim].aborted_at = timeout;
    kill_rank(setting, victim, timeout + draw_time(setting, 0.1, 0.7), SIGABRT);
    launcher_ends_all(setting, victim);
    setting->what->end = timeout + 10 * SECOND;
}

/* The median, so that a pause does not count. */
static double step_time(struct job_timeline *timeline, int first, int count)
{
    double times[MEASURED_STEPS];
    struct samples samples = {times, (size_t)count};
    for (int i = 0; i < count; i++)
        times[i] = job_timeline_step_start(timeline, first + i + 1) -
                   job_timeline_step_start(timeline, first + i);
    return samples_median(&samples);
}

/* Makes the fault's ranks or group late by `amount`. `manner` picks among its forms. */
static void make_late(struct job_timeline *timeline, enum job_fault fault, int rank, bool manner,
                      double amount)
{
    const struct job_shape *shape = &timeline->shape;
    int width = fault == JOB_LATE_STAGE  ? shape->tensor * shape->data
                : fault == JOB_SLOW_HOST ? shape->per_host
                                         : 1;
    for (int i = 0; i < timeline->size; i++)
        timeline->ranks[i].late = fault != JOB_SLOW_GROUP && i / width == rank / width;
    if (fault == JOB_SLOW_GROUP) {
        bool tensor = shape->tensor > 1 && (manner || shape->data == 1);
        timeline->lateness.group =
            timeline->ranks[rank].streams[tensor ? SLOT_TENSOR : job_data_slot(shape)].group;
        timeline->lateness.transfers = amount;
    } else if (fault != JOB_LATE_HOST) {
        timeline->lateness.gpu = amount;
    } else if (manner) {
        timeline->lateness.loading = amount;
    } else {
        timeline->lateness.launching = amount;
    }
}

/* How late it must be for steps to take `goal`, by bisection on a job of few replicas. */
static double find_amount(const struct setting *setting, enum job_fault fault, bool manner,
                          double goal)
{
    struct job_shape shape = setting->timeline->shape;
    int stage = setting->timeline->ranks[setting->rank].stage;
    shape.data = MIN_OF(shape.data, 2 * shape.per_host / shape.tensor);
    double least = 1e-3, most = 1e3;
    while (most / least > 1.01) {
        double amount = sqrt(least * most);
        struct job_timeline *small = job_timeline_create(&shape, setting->timeline->seed);
        small->pause_rate = 0;
        make_late(small, fault, stage * shape.tensor * shape.data, manner, amount);
        *(step_time(small, 0, 1) < goal ? &least : &most) = amount;
        job_timeline_destroy(small);
    }
    return most;
}

static void slow_down(struct setting *setting, enum job_fault fault)
{
    struct job_timeline *timeline = setting->timeline;
    struct job_case *what = setting->what;
    bool manner = draw(setting, 0, 1) < 0.5;
    /* A group is held against its own past, which takes a while to know. */
    int first = fault == JOB_SLOW_GROUP     ? setting->step + 8 + (int)(8 / timeline->shape.step)
                : draw(setting, 0, 1) < 0.5 ? 0
                                            : setting->step;
    struct job_timeline *twin = job_timeline_create(&timeline->shape, timeline->seed);
    double healthy = step_time(twin, 0, MEASURED_STEPS);
    job_timeline_destroy(twin);

    double amount = find_amount(setting, fault, manner, healthy * (1 + LENGTHENING));
    make_late(timeline, fault, setting->rank, manner, amount);
    timeline->lateness.step = first;
    what->began = job_timeline_step_start(timeline, first);
    what->lengthening = step_time(timeline, first, MEASURED_STEPS) / healthy - 1;
    what->end = what->began + (job_time)fmax(30 * SECOND, 15 * healthy);
    if (fault == JOB_SLOW_GROUP) {
        what->kind = FINDING_SLOW_COMMUNICATOR;
        job_name_group(timeline, timeline->lateness.group, what->communicator);
        add_members(&what->culprits, &timeline->groups[timeline->lateness.group]);
    } else if (fault != JOB_LATE_STAGE) {
        what->kind = FINDING_STRAGGLER;
        what->cause = fault == JOB_LATE_HOST ? "host" : "gpu";
        for (int rank = 0; rank < timeline->size; rank++)
            if (timeline->ranks[rank].late)
                ranks_add(&what->culprits, rank);
    }
}

static void silence_host(struct setting *setting)
{
    int host = host_of(setting, setting->rank);
    setting->what->kind = FINDING_SILENT;
    setting->what->watchers->at[host].silent_from = setting->moment;
    for (int rank = 0; rank < setting->timeline->size; rank++) {
        if (host_of(setting, rank) == host) {
            kill_rank(setting, rank, setting->moment, 0);
            ranks_add(&setting->what->culprits, rank);
        }
    }
}

/* The batch system signals every process, and with a wrapper, that too. */
static void cancel(struct setting *setting)
{
    struct job_watchers *watchers = setting->what->watchers;
    kill_the_rest(setting, setting->moment, 0, 0.3);
    if (draw(setting, 0, 1) < 0.5)
        return;
    for (int host = 0; host < watchers->count; host++)
        watchers->at[host].signalled_at =
            setting->timeline->ranks[(size_t)host * setting->timeline->shape.per_host].killed_at;
}

static void suspend(struct setting *setting)
{
    job_time stop = 0, resume = 0;
    for (int rank = 0; rank < setting->timeline->size; rank++) {
        if (rank % setting->timeline->shape.per_host == 0) {
            stop = setting->moment + draw_time(setting, 0, 0.3);
            resume = setting->moment + draw_time(setting, 12, 12.3);
        }
        setting->timeline->ranks[rank].stopped_at = stop;
        setting->timeline->ranks[rank].continued_at = resume;
    }
}

static void inject(struct setting *setting, enum job_fault fault)
{
    struct job_timeline *timeline = setting->timeline;
    switch (fault) {
    case JOB_ASLEEP:
        befall(setting, MISHAP_SLEEP, draw_call(setting, true), JOB_NEVER);
        expect(setting, FINDING_BEHIND);
        break;
    case JOB_KILLED:
    case JOB_KILLED_THEN_ALL:
        kill_rank(setting, setting->rank, setting->moment, SIGKILL);
        if (fault == JOB_KILLED_THEN_ALL)
            launcher_ends_all(setting, setting->rank);
        expect(setting, FINDING_DEAD);
        break;
    case JOB_STOPPED:
        timeline->ranks[setting->rank].stopped_at = setting->moment;
        expect(setting, FINDING_FROZEN);
        break;
    case JOB_SILENT_HOST:
        silence_host(setting);
        break;
    case JOB_GPU_STUCK:
        befall(setting, MISHAP_GPU_STUCK, draw_call(setting, true), 0);
        expect(setting, FINDING_STUCK);
        break;
    case JOB_OTHER_CALL:
    case JOB_OUT_OF_STEP:
        make_another_call(setting, fault == JOB_OTHER_CALL);
        break;
    case JOB_OTHER_ORDER:
        take_the_other_order(setting);
        break;
    case JOB_STALL:
        stall(setting);
        break;
    case JOB_VICTIM_ABORTS:
        have_a_victim_abort(setting);
        break;
    case JOB_PAUSE:
        befall(setting, MISHAP_SLEEP, draw_call(setting, true), 20 * SECOND);
        setting->what->end = setting->what->began + 35 * SECOND;
        break;
    case JOB_WANDERING:
        timeline->wandering = draw(setting, 0.1, 0.3);
        break;
    case JOB_CANCELLED:
        cancel(setting);
        break;
    case JOB_SUSPENDED:
        suspend(setting);
        break;
    case JOB_HEALTHY:
        break;
    default:
        slow_down(setting, fault);
    }
}

bool job_fault_suits(enum job_fault fault, const struct job_shape *shape)
{
    int stage = shape->tensor * shape->data;
    switch (fault) {
    case JOB_SILENT_HOST:
        return job_shape_size(shape) > shape->per_host;
    case JOB_OTHER_ORDER:
    case JOB_SLOW_GROUP:
        return stage > 1 && (fault == JOB_SLOW_GROUP || job_data_slot(shape) != SLOT_WORLD);
    case JOB_LATE_HOST:
    case JOB_LATE_GPU:
        return stage > 1;
    case JOB_SLOW_HOST:
        return stage > 2 * shape->per_host;
    case JOB_LATE_STAGE:
        return shape->pipeline > 1;
    default:
        return true;
    }
}

struct job_case job_case_create(const struct job_shape *shape, enum job_fault fault, uint64_t seed)
{
    struct job_timeline *timeline = job_timeline_create(shape, seed * JOB_FAULT_COUNT + fault);
    bool default_limit = fault == JOB_PAUSE || fault == JOB_VICTIM_ABORTS;
    /* A user sets no limit that a healthy step would exceed. */
    int64_t limit = default_limit ? 0 : MAX_OF(HANG_AFTER, from_seconds(2 * shape->step));
    struct job_case what = {timeline, job_watchers_create(timeline, limit)};
    struct setting setting = {&what, timeline};
    setting.rank = draw_below(&setting, timeline->size);
    setting.program = job_timeline_program(timeline, setting.rank, 0);
    setting.step = 2 + (int)(draw(&setting, 2, 4) / shape->step);
    setting.moment = (job_time)((setting.step + draw(&setting, 0, 1)) * shape->step * SECOND);
    if (draw(&setting, 0, 1) < 0.3) {
        timeline->checkpoint_step = 1 + draw_below(&setting, setting.step + 10);
        timeline->checkpoint_time = draw_time(&setting, 1.5, 3);
    }
    what.began = setting.moment;
    inject(&setting, fault);
    if (!what.end)
        what.end = what.began + (job_time)(fmax(25, 6 * shape->step) * SECOND);
    return what;
}

void job_case_free(struct job_case *what)
{
    job_watchers_destroy(what->watchers);
    job_timeline_destroy(what->timeline);
    ranks_free(&what->culprits);
    ranks_free(&what->doubtful);
}
