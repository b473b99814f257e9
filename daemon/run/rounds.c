#include "daemon/run/rounds.h"

#include <stdlib.h>

const char *rounds_step_name(const struct run *run)
{
    return run->submission.plan->steps[run->round->step].name;
}

static struct task_record task_record(const struct run *run, size_t index)
{
    return (struct task_record){
        .number = run->first_task + (int)index,
        .step = rounds_step_name(run),
        .round = run->round->number,
        .attempt = run->round->attempt,
    };
}

void rounds_record(struct run *run)
{
    const struct archive *archive = &run->context->archive;
    const struct round *round = run->round;
    if (run->stage == RUN_REGROUPING)
        archive->supersede(archive->arg, run->name, rounds_step_name(run), EVERY_ROUND);
    else if (round->number < run->rounds_in_step)
        archive->supersede(archive->arg, run->name, rounds_step_name(run), round->number);
    run->rounds_in_step = MAX_OF(run->rounds_in_step, round->number + 1);

    run->first_task = run->next_task;
    run->next_task += (int)round->task_count;
    for (size_t i = 0; i < round->task_count; i++) {
        struct task_record record = task_record(run, i);
        archive->add_task(archive->arg, run->name, &record);
    }
}

void rounds_start(struct run *run)
{
    run->tasks_left = run->round->task_count;
    run->tasks = (struct task **)xcalloc(run->tasks_left + 1, sizeof(struct task *));
    for (size_t i = 0; i < run->round->task_count; i++) {
        run->tasks[i] = task_start(&(struct task_brief){
            .context = run->context,
            .lineup = run->lineup,
            .run = run->name,
            .record = task_record(run, i),
            .order = &run->round->tasks[i],
        });
    }
}

void rounds_drop(struct run *run)
{
    for (size_t i = 0; run->tasks && i < run->round->task_count; i++)
        task_destroy(run->tasks[i]);
    free((void *)run->tasks);
    run->tasks = NULL;
    run->tasks_left = 0;
}

static void finish_task(struct run *run, size_t index)
{
    task_report(run->tasks[index], run->inquiry, index);
    task_destroy(run->tasks[index]);
    run->tasks[index] = NULL;
    run->tasks_left--;
}

void rounds_review(struct run *run)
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

void rounds_beat(struct run *run, const struct member *member, const cJSON *beat)
{
    const cJSON *state;
    cJSON_ArrayForEach(state, json_get(beat, "ranks")) {
        ptrdiff_t index = find_task(run, member, state);
        if (index >= 0)
            task_rank_state(run->tasks[index], json_int(state, "rank", -1), state);
    }
}

void rounds_row(struct run *run, const struct member *member, const cJSON *row)
{
    ptrdiff_t index = find_task(run, member, row);
    if (index < 0)
        return;
    const char *table = json_text(row, "table", "");
    /* A rank that is stuck may well go on printing. */
    if (!streq(table, "log"))
        task_progressed(run->tasks[index]);
    inquiry_row(run->inquiry, (size_t)index, json_int(row, "rank", -1), table,
                json_get(row, "data"));
}

void rounds_rank_ended(struct run *run, const struct member *member, const cJSON *end,
                       const char *line, size_t length)
{
    ptrdiff_t index = find_task(run, member, end);
    if (index < 0)
        return;
    task_rank_ended(run->tasks[index], json_int(end, "rank", -1), end, line, length);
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

void rounds_member_lost(struct run *run, const struct member *member, const char *why)
{
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
        struct task *task = task_of_rank(run, rank);
        if (task)
            task_rank_lost(task, rank, why);
    }
}

void rounds_member_unheard(struct run *run, const struct member *member)
{
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
        struct task *task = task_of_rank(run, rank);
        if (task && member->worker->paused)
            task_progressed(task);
        else if (task)
            task_alert(task);
    }
}

double rounds_fraction(const struct run *run)
{
    if (!run->tasks || run->round->task_count == 0)
        return 0;
    double sum = 0;
    for (size_t i = 0; i < run->round->task_count; i++)
        sum += run->tasks[i] ? task_fraction(run->tasks[i]) : 1;
    return sum / (double)run->round->task_count;
}
