/* One process of a stand-in training job. tests/harness/jobs.py describes its use. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/e2e/standins/job_gpu.h"
#include "tests/e2e/standins/job_log.h"

enum {
    MAX_FAULTS = 8,
    /* No test takes this long, and so no rank outlives a test that was killed by much. */
    LIFETIME_SECONDS = 600,
    STEPS_AHEAD = 3, /* more than one rank can be of another */
    ELEMENTS = 1 << 20,
    CHANNELS = 2,
};

enum shape {
    DATA,
    GRID,
    TWO_GROUPS,
    PIPELINE,
};

enum fault_kind {
    SLEEP,
    EXIT,
    KILL,
    STOP,
    STUCK,
    OTHER_CALL,
    OUT_OF_STEP,
    OTHER_ORDER,
    STALL,
    NO_INIT,
    HOST_LATE,
    GPU_LATE,
};

static const char *const shape_names[] = {"data", "grid", "two-groups", "pipeline", NULL};
static const char *const fault_names[] = {
    "sleep",       "exit",  "kill",    "stop",      "stuck",    "other-call", "out-of-step",
    "other-order", "stall", "no-init", "host-late", "gpu-late", NULL,
};

struct fault {
    int rank;
    enum fault_kind kind;
    const char *value; /* may be NULL */
    uint64_t step;
    const char *when; /* a path, in place of the step */
    bool begun;
};

static struct {
    const char *shared, *until;
    enum shape shape;
    bool tree;
    int interface, ranks_per_process, world;
    uint64_t steps;
    double step_seconds;
    struct fault faults[MAX_FAULTS];
    size_t fault_count;
} job = {.interface = 5, .ranks_per_process = 1, .step_seconds = 0.02};

struct membership {
    struct nccl_communicator communicator;
    int group;
};

struct rank {
    int rank;
    uint64_t step;
    pthread_t thread;
    struct job_gpu gpu;
    struct membership groups[3]; /* the first has everyone */
    size_t group_count;
};

static _Noreturn void refuse(const char *what, const char *text)
{
    fprintf(stderr, "standin-job: %s: %s\n", what, text);
    _exit(2);
}

/* The fault, if it strikes now. Lateness goes on, and the others strike once. */
static const struct fault *strikes(const struct rank *rank, enum fault_kind kind)
{
    for (struct fault *fault = job.faults; fault < job.faults + job.fault_count; fault++) {
        if (fault->rank != rank->rank || fault->kind != kind)
            continue;
        if (fault->begun && kind >= HOST_LATE)
            return fault;
        bool due = fault->when ? access(fault->when, F_OK) == 0 : rank->step >= fault->step;
        if (fault->begun || (!due && kind != NO_INIT))
            continue;
        fault->begun = true;
        printf("rank %d: fault %s\n", rank->rank, fault_names[kind]);
        return fault;
    }
    return NULL;
}

static double number_of(const struct fault *fault, double otherwise)
{
    return fault->value ? strtod(fault->value, NULL) : otherwise;
}

static struct job_pause pause_of(const struct fault *fault)
{
    if (fault->value && fault->value[0] == '/')
        return (struct job_pause){.until = fault->value};
    return (struct job_pause){number_of(fault, LIFETIME_SECONDS)};
}

static void join(struct rank *rank, int group, int place, int size)
{
    uint64_t id = (uint64_t)group;
    for (const char *c = job.shared; *c; c++)
        id = (id ^ (uint8_t)*c) * UINT64_C(0x100000001b3);
    struct membership *member = &rank->groups[rank->group_count++];
    *member = (struct membership){{id, place, size}, group};
    /* From 2.27, the plug-in hears nothing until all members have come. */
    if (job.interface == 3)
        nccl_init(&member->communicator);
    job_log_init(&member->communicator, "START");
    job_join(group, size);
    if (job.interface > 3)
        nccl_init(&member->communicator);
    job_log_init(&member->communicator, "COMPLETE");
}

static void compute(struct rank *rank, double share)
{
    job_gpu_submit(&rank->gpu, &(struct job_work){.computing = {share * job.step_seconds}});
}

static void call(struct rank *rank, size_t group, enum nccl_function function, int peer)
{
    struct membership *member = &rank->groups[group];
    struct job_work work = {
        .task = {&member->communicator, function, ELEMENTS, "ncclFloat32", peer, CHANNELS},
        .group = member->group};
    if (function < NCCL_SEND) {
        bool other = strikes(rank, OTHER_CALL);
        if (other || strikes(rank, OUT_OF_STEP))
            work.task.function = NCCL_BROADCAST;
        work.signature = other || strikes(rank, STALL) ? UINT64_MAX : function;
    }
    if (work.task.function == NCCL_BROADCAST || work.task.function == NCCL_ALL_GATHER) {
        work.task.count *= sizeof(float);
        work.task.datatype = "ncclInt8";
    }
    work.task.tree = job.tree && work.task.function == NCCL_ALL_REDUCE;
    nccl_call(&work.task);
    job_gpu_submit(&rank->gpu, &work);
}

/* One batch passes through the stages in that direction. */
static void pass_on(struct rank *rank, int direction)
{
    int from = rank->rank - direction, to = rank->rank + direction;
    if (from >= 0 && from < job.world)
        call(rank, 0, NCCL_RECV, from);
    compute(rank, 0.5 / job.world);
    if (to >= 0 && to < job.world)
        call(rank, 0, NCCL_SEND, to);
}

static void enqueue_step(struct rank *rank)
{
    if (job.shape == PIPELINE) {
        pass_on(rank, 1);
        pass_on(rank, -1);
        return;
    }
    size_t first = job.shape == GRID, second = first + (job.shape != DATA);
    bool swapped = strikes(rank, OTHER_ORDER);
    compute(rank, 1);
    call(rank, swapped ? second : first, NCCL_ALL_REDUCE, 0);
    call(rank, swapped ? first : second, job.shape == DATA ? NCCL_ALL_GATHER : NCCL_ALL_REDUCE, 0);
}

static void strike_before_step(struct rank *rank)
{
    const struct fault *fault;
    if ((fault = strikes(rank, SLEEP)))
        job_pause(pause_of(fault));
    if ((fault = strikes(rank, EXIT)))
        exit((int)number_of(fault, 1));
    if (strikes(rank, KILL))
        raise(SIGKILL);
    if (strikes(rank, STOP))
        raise(SIGSTOP);
    if ((fault = strikes(rank, STUCK)))
        job_gpu_submit(&rank->gpu, &(struct job_work){.computing = pause_of(fault)});
    if ((fault = strikes(rank, HOST_LATE)))
        job_pause((struct job_pause){number_of(fault, 0.1) * job.step_seconds});
    if ((fault = strikes(rank, GPU_LATE)))
        compute(rank, number_of(fault, 0.1));
}

static bool goes_on(const struct rank *rank)
{
    bool told_to_end = job.until && access(job.until, F_OK) == 0;
    uint64_t last = job_last_step(told_to_end ? rank->step + STEPS_AHEAD : 0);
    return (!last || rank->step < last) && (!job.steps || rank->step < job.steps);
}

static void *run_rank(void *argument)
{
    struct rank *rank = argument;
    nccl_device = rank->rank;
    join(rank, 0, rank->rank, job.world);
    if (job.shape == TWO_GROUPS)
        join(rank, 1, rank->rank, job.world);
    if (job.shape == GRID) {
        join(rank, 4 + rank->rank / 2, rank->rank % 2, 2);
        join(rank, 2 + rank->rank % 2, rank->rank / 2, job.world / 2);
    }
    job_gpu_start(&rank->gpu, rank->rank);
    for (; goes_on(rank); rank->step++) {
        strike_before_step(rank);
        enqueue_step(rank);
        job_gpu_synchronize(&rank->gpu);
        if (rank->step == 0)
            printf("rank %d: running as pid %d\n", rank->rank, getpid());
    }
    job_gpu_stop(&rank->gpu);
    for (size_t i = 0; i < rank->group_count; i++)
        nccl_finalize(&rank->groups[i].communicator);
    printf("rank %d: done after %llu steps\n", rank->rank, (unsigned long long)rank->step);
    return NULL;
}

static int index_in(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    refuse("unknown name", name);
}

static int whole_number(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < 0 || number > INT32_MAX)
        refuse("not a whole number", text);
    return (int)number;
}

/* RANK,KIND,VALUE,AT, where VALUE may be empty and AT is a step or a path. */
static void add_fault(char *text)
{
    char *rank = strsep(&text, ","), *kind = strsep(&text, ","), *value = strsep(&text, ",");
    if (!text || job.fault_count == MAX_FAULTS)
        refuse("--fault", "takes RANK,KIND,VALUE,AT, at most 8 times");
    job.faults[job.fault_count++] =
        (struct fault){whole_number(rank), index_in(fault_names, kind), *value ? value : NULL,
                       *text == '/' ? 0 : (uint64_t)whole_number(text), *text == '/' ? text : NULL};
}

static void read_flags(int argc, char **argv)
{
    static const struct option flags[] = {
        {"shared", 1, NULL, 'f'}, {"until", 1, NULL, 'u'},
        {"shape", 1, NULL, 's'},  {"steps", 1, NULL, 'n'},
        {"step", 1, NULL, 't'},   {"interface", 1, NULL, 'i'},
        {"gpus", 1, NULL, 'g'},   {"fault", 1, NULL, 'x'},
        {"tree", 0, NULL, 'T'},   {0},
    };
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == 'f')
            job.shared = optarg;
        else if (flag == 'u')
            job.until = optarg;
        else if (flag == 's')
            job.shape = index_in(shape_names, optarg);
        else if (flag == 'n')
            job.steps = (uint64_t)whole_number(optarg);
        else if (flag == 't')
            job.step_seconds = strtod(optarg, NULL);
        else if (flag == 'i')
            job.interface = whole_number(optarg);
        else if (flag == 'g')
            job.ranks_per_process = whole_number(optarg);
        else if (flag == 'T')
            job.tree = true;
        else if (flag == 'x')
            add_fault(optarg);
        else
            _exit(2);
    }
}

static int from_launcher(const char *name, const char *other_name)
{
    const char *value = getenv(name);
    if (!value && !(value = getenv(other_name)))
        refuse("not set", name);
    return whole_number(value);
}

int main(int argc, char **argv)
{
    static struct rank ranks[JOB_MAX_RANKS];
    alarm(LIFETIME_SECONDS);
    setvbuf(stdout, NULL, _IOLBF, 0);
    read_flags(argc, argv);
    int count = job.ranks_per_process, process = from_launcher("RANK", "STANDIN_PROCESS");
    int processes = from_launcher("WORLD_SIZE", "STANDIN_PROCESSES");
    if (count < 1 || process >= processes || processes > JOB_MAX_RANKS / count)
        refuse("ranks", "there must be 1 to 32, with this process among them");
    job.world = count * processes;
    if (job.shape == GRID && job.world % 2)
        refuse("ranks", "a grid needs an even number");
    if (!job.shared || !job_share(job.shared))
        refuse("--shared", job.shared ? strerror(errno) : "is needed");

    for (int i = 0; i < count; i++) {
        ranks[i].rank = process * count + i;
        const struct fault *fault = strikes(&ranks[i], NO_INIT);
        if (fault)
            job_pause(pause_of(fault));
    }
    nccl_load(job.interface);
    job_log_open();
    for (int i = 1; i < count; i++)
        pthread_create(&ranks[i].thread, NULL, run_rank, &ranks[i]);
    run_rank(&ranks[0]);
    for (int i = 1; i < count; i++)
        pthread_join(ranks[i].thread, NULL);
    return 0;
}
