#include "worker/watch/job_process.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* So that the first report of a standstill has two samples to go by. */
#define SAMPLED_AFTER MILLISECONDS(300)
#define STATUS_SOUGHT_FOR SECONDS(60)

enum {
    PID_BITS = 22
};

static const enum rank_sight sights[] = {
    [BOARD_SEES_KERNELS] = SIGHT_KERNELS,
    [BOARD_SEES_CALLS] = SIGHT_CALLS,
    [BOARD_SEES_NOTHING] = SIGHT_NOTHING,
};

struct job_process *job_process_create(pid_t pid, uid_t user, int64_t now)
{
    struct job_process *process = xcalloc(1, sizeof *process);
    process->life = life_open(pid, user);
    /* A watcher that takes another's place then gives the process the same ids. */
    uint64_t start = process->life.start;
    process->serial =
        (start && start != UINT64_MAX ? start : (uint64_t)now) << PID_BITS | (uint64_t)pid;
    process->launcher_rank = -1;
    process->seen_at = process->moved_at = now;
    return process;
}

void job_process_destroy(struct job_process *process)
{
    if (!process)
        return;
    life_close(&process->life);
    board_view_destroy(process->view);
    stack_clear(&process->stack);
    free(process->python_folder);
    free(process);
}

void job_process_take_board(struct job_process *process, const struct board *board, ino_t file,
                            int64_t now)
{
    if (process->view && process->board_file == file) {
        board_detach(board);
        return;
    }
    board_view_destroy(process->view);
    process->view = board_view_create(board, now);
    process->board_file = file;
    process->unseen = false;
    int rank = board_view_process(process->view).identity.rank;
    process->launcher_rank = MAX_OF(rank, -1);
}

static struct board_process read_board(const struct job_process *process)
{
    enum board_sight sight = process->unseen ? BOARD_SEES_NOTHING : BOARD_SEES_KERNELS;
    return process->view ? board_view_process(process->view)
                         : (struct board_process){.sight = sight};
}

bool job_process_poll_life(struct job_process *process, int64_t now)
{
    bool was_stopped = process->life.stopped;
    if (!process->life.ending || now - process->gone_at < STATUS_SOUGHT_FOR)
        life_poll(&process->life);
    if (process->gone_at)
        return false;
    if (process->life.ending || read_board(process).exited)
        process->gone_at = now;
    else if (was_stopped && !process->life.stopped)
        process->moved_at = now;
    return process->gone_at != 0;
}

static size_t rank_count(const struct job_process *process)
{
    return process->view ? board_view_rank_count(process->view) : 1;
}

static int64_t still_for(const struct job_process *process, size_t index, int64_t now)
{
    int64_t on_board = process->view ? board_view_moved_at(process->view, index) : 0;
    return now - MAX_OF(process->moved_at, on_board);
}

static pid_t inspected_pid(const struct job_process *process)
{
    return process->python ? process->python : process->life.pid;
}

bool job_process_poll(struct job_process *process, struct process_tree *tree, struct mask *mask,
                      int64_t now)
{
    if (process->view)
        board_view_poll(process->view, now);
    if (process->gone_at) {
        stack_clear(&process->stack);
        return !process->reported_gone;
    }
    int64_t longest = 0;
    bool news = false;
    for (size_t i = 0; i < rank_count(process); i++) {
        longest = MAX_OF(longest, still_for(process, i, now));
        news |=
            still_for(process, i, now) >= JOB_STILL_AFTER && !(process->reported_still >> i & 1);
    }
    if (longest >= SAMPLED_AFTER)
        usage_sample(&process->usage, inspected_pid(process), tree, now);
    else
        process->usage = (struct process_usage){0};
    if (longest < JOB_STILL_AFTER || !process->inspected)
        stack_clear(&process->stack);
    else
        stack_request(&process->stack, inspected_pid(process), process->python_folder, now);
    return stack_poll(&process->stack, inspected_pid(process), mask, now) || news;
}

bool job_process_has_rank(const struct job_process *process, const char *id, size_t *index)
{
    char *end;
    if (strtoull(id, &end, 16) != process->serial || *end != '.')
        return false;
    *index = strtoul(end + 1, NULL, 10);
    return *index < MAX_PROCESS_RANKS;
}

static void describe_end(const struct job_process *process, struct watched_rank *rank, int64_t now)
{
    struct board_process on_board = read_board(process);
    const struct process_life *life = &process->life;
    rank->gone_for = now - process->gone_at;
    rank->life = LIFE_EXITED;
    if (on_board.exited) {
        rank->exit_status = on_board.exit_status;
    } else if (life->has_status && WIFEXITED(life->status)) {
        rank->exit_status = WEXITSTATUS(life->status);
    } else if (life->has_status || process->view) {
        /* Without a board or a status, nothing says that its end was not in order. */
        rank->life = LIFE_KILLED;
        rank->signal = life->has_status ? WTERMSIG(life->status) : 0;
    }
}

static void describe_standstill(const struct job_process *process, struct watched_rank *rank,
                                int64_t now)
{
    char *state = usage_describe(&process->usage, inspected_pid(process));
    const char *refusal = process->stack.refused ? " (py-spy is not allowed to read it)" : "";
    rank->process = state ? xasprintf("%s%s", state, refusal) : NULL;
    rank->working = usage_is_working(&process->usage, now);
    rank->stack = text_dup(process->stack.text);
    free(state);
}

static void add_rank(struct job_process *process, size_t index, struct job_report *report,
                     struct early_call_lists *early, int64_t now)
{
    struct watched_rank *rank = ARRAY_PUSH(report->ranks, report->rank_count);
    bool has_board = process->view && index < rank_count(process);
    snprintf(rank->id, sizeof rank->id, "%" PRIx64 ".%zu", process->serial, index);
    rank->pid = inspected_pid(process);
    rank->launcher_rank = -1;
    rank->sight = sights[read_board(process).sight];
    rank->life = process->life.stopped ? LIFE_STOPPED : LIFE_RUNNING;
    rank->still_for = still_for(process, has_board ? index : 0, now);
    bool still = rank->still_for >= JOB_STILL_AFTER;
    process->reported_still |= (uint32_t)still << index;
    if (process->gone_at)
        describe_end(process, rank, now);
    else if (still)
        describe_standstill(process, rank, now);
    if (still || process->gone_at)
        rank->state = xcalloc(1, sizeof *rank->state);
    if (has_board)
        board_view_fill(process->view, index, rank, early, now);
}

/* A process that drives several GPUs joins once for each, before any board shows that it does. */
static void add_joining(struct job_process *process, const struct logged_init *init, size_t first,
                        struct job_report *report, int64_t now)
{
    struct watched_rank *chosen = NULL;
    bool joined = false;
    for (size_t i = first; i < report->rank_count; i++) {
        struct watched_rank *rank = &report->ranks[i];
        joined |= streq(rank->joining.name, init->joining.name);
        if (!rank->joining.size && (!chosen || (*init->pci && streq(rank->pci, init->pci))))
            chosen = rank;
    }
    size_t count = report->rank_count - first;
    if (!chosen && joined && count < MAX_PROCESS_RANKS) {
        add_rank(process, count, report, NULL, now);
        chosen = &report->ranks[report->rank_count - 1];
    }
    if (chosen)
        chosen->joining = init->joining;
}

void job_process_report(struct job_process *process, struct job_report *report,
                        struct early_call_lists *early, int64_t now)
{
    size_t first = report->rank_count;
    process->reported_still = 0;
    process->reported_gone = process->gone_at != 0;
    for (size_t index = 0; index < rank_count(process); index++)
        add_rank(process, index, report, early, now);
    for (size_t i = process->log ? process->log->count : 0; i-- > 0;)
        if (!process->log->inits[i].complete)
            add_joining(process, &process->log->inits[i], first, report, now);
    if (report->rank_count == first + 1)
        report->ranks[first].launcher_rank = process->launcher_rank;
}
