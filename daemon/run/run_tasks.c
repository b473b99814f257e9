#include "daemon/run/run_tasks.h"

#include <stdlib.h>

#include "daemon/analysis/gpu_errors.h"
#include "proto/model/counters.h"

static struct task_record task_record(const struct run *run, size_t index)
{
    return (struct task_record){
        .number = run->first_task + (int)index,
        .step = run_step(run)->name,
        .round = run->round->number,
        .attempt = run->round->attempt,
    };
}

void run_tasks_record(struct run *run)
{
    const struct storage *storage = &run->env->storage;
    const struct round *round = run->round;
    if (run->stage == RUN_RECONNECTING)
        storage->supersede(storage->arg, run->name, run_step(run)->name, EVERY_ROUND);
    else if (round->number < run->rounds_in_step)
        storage->supersede(storage->arg, run->name, run_step(run)->name, round->number);
    run->rounds_in_step = MAX_OF(run->rounds_in_step, round->number + 1);

    run->first_task = run->next_task;
    run->next_task += (int)round->task_count;
    for (size_t i = 0; i < round->task_count; i++) {
        struct task_record record = task_record(run, i);
        storage->add_task(storage->arg, run->name, &record);
    }
}

void run_tasks_start(struct run *run)
{
    run->tasks_left = run->round->task_count;
    run->tasks = (struct task **)xcalloc(run->tasks_left + 1, sizeof(struct task *));
    for (size_t i = 0; i < run->round->task_count; i++) {
        run->tasks[i] = task_start(&(struct task_setup){
            .env = run->env,
            .members = run->members,
            .run = run->name,
            .mask_key = json_text(run->submission.request, "mask_key", NULL),
            .record = task_record(run, i),
            .step = run_step(run),
            .order = &run->round->tasks[i],
            .flat_timeout = step_flat_timeout(run_step(run)),
        });
    }
}

void run_tasks_drop(struct run *run)
{
    for (size_t i = 0; run->tasks && i < run->round->task_count; i++)
        task_destroy(run->tasks[i]);
    free((void *)run->tasks);
    run->tasks = NULL;
    run->tasks_left = 0;
}

static void finish_task(struct run *run, size_t index)
{
    task_report(run->tasks[index], run->planner, index);
    task_destroy(run->tasks[index]);
    run->tasks[index] = NULL;
    run->tasks_left--;
}

void run_tasks_review(struct run *run)
{
    for (size_t i = 0; i < run->round->task_count; i++) {
        if (run->tasks[i] && task_review(run->tasks[i]))
            finish_task(run, i);
    }
}

/* The index of the task that a message or rank state belongs to, or -1 if that task is over or the
 * rank is not the member's. */
static ptrdiff_t find_task(const struct run *run, const struct member *member, const cJSON *message)
{
    int64_t index = (int64_t)json_int(message, "task", -1) - run->first_task;
    int rank = json_int(message, "rank", -1);
    bool live = run->tasks && index >= 0 && (size_t)index < run->round->task_count &&
                run->tasks[index] && member_has_rank(member, rank) &&
                task_rank_active(run->tasks[index], rank);
    return live ? (ptrdiff_t)index : -1;
}

void run_beat(struct run *run, const struct member *member, const cJSON *beat)
{
    const cJSON *state;
    cJSON_ArrayForEach(state, json_get(beat, "ranks")) {
        ptrdiff_t index = find_task(run, member, state);
        if (index >= 0)
            task_rank_state(run->tasks[index], rank_state_from_json(state));
    }
}

void run_row(struct run *run, const struct member *member, const cJSON *row)
{
    ptrdiff_t index = find_task(run, member, row);
    if (index < 0)
        return;
    const char *table = json_text(row, "table", "");
    /* A rank that is stuck may well go on printing, and its ports and GPU counting. */
    if (!streq(table, "log") && !streq(table, COUNTERS_TABLE) && !gpu_errors_takes(table))
        task_progressed(run->tasks[index]);
    planner_row(run->planner, (size_t)index, json_int(row, "rank", -1), table,
                json_get(row, "data"));
}

void run_rank_ended(struct run *run, const struct member *member, const cJSON *end)
{
    ptrdiff_t index = find_task(run, member, end);
    if (index < 0)
        return;
    task_rank_ended(run->tasks[index], json_int(end, "rank", -1), end);
    if (task_all_ended(run->tasks[index]))
        finish_task(run, (size_t)index);
}

static struct task *task_of_rank(const struct run *run, int rank)
{
    for (size_t i = 0; run->tasks && i < run->round->task_count; i++) {
        if (run->tasks[i] && task_rank_active(run->tasks[i], rank))
            return run->tasks[i];
    }
    return NULL;
}

void run_member_lost(struct run *run, const struct member *member, const char *why)
{
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
        struct task *task = task_of_rank(run, rank);
        if (task)
            task_rank_lost(task, rank, why);
    }
}

bool run_tasks_have_lost(const struct run *run, const struct member *member)
{
    for (size_t i = 0; run->tasks && i < run->round->task_count; i++)
        for (int rank = member->first_rank; run->tasks[i] && member_has_rank(member, rank); rank++)
            if (task_rank_is_lost(run->tasks[i], rank))
                return true;
    return false;
}

void run_member_unheard(struct run *run, const struct member *member)
{
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
        struct task *task = task_of_rank(run, rank);
        if (task && member->worker->paused)
            task_progressed(task);
        else if (task)
            task_alert(task);
    }
}

double run_tasks_fraction(const struct run *run)
{
    if (!run->tasks || run->round->task_count == 0)
        return 0;
    double sum = 0;
    for (size_t i = 0; i < run->round->task_count; i++)
        sum += run->tasks[i] ? task_fraction(run->tasks[i]) : 1;
    return sum / (double)run->round->task_count;
}
