#include "daemon/run/run.h"

#include <stdlib.h>

#include "proto/model/verdict.h"
#include "proto/report/compare.h"
#include "proto/util/log.h"
#include "proto/util/mask.h"
#include "proto/util/text.h"

/* How long a restarted daemon waits for a run's workers. */
#define RECONNECT_PATIENCE SECONDS(30)
/* Workers hang up on a daemon that says nothing for 20 s. */
#define LONGEST_STALL SECONDS(15)
/* After a stall, this is how long it takes to learn who has hung up. */
#define STALL_AFTERMATH SECONDS(2)
/* How long a run outlasts storage that cannot write. */
#define STORAGE_PATIENCE SECONDS(30)

enum {
    MOST_DAMAGED_CONNECTIONS = 3
};

static const char *step_name(const struct run *run)
{
    return run->submission.plan->steps[run->round->step].name;
}

static struct task_record task_record(const struct run *run, size_t index)
{
    return (struct task_record){
        .number = run->first_task + (int)index,
        .step = step_name(run),
        .round = run->round->number,
        .attempt = run->round->attempt,
    };
}

/* Numbers the tasks of a new round, and queues them for storage. */
static void record_round(struct run *run)
{
    const struct storage *storage = &run->env->storage;
    const struct round *round = run->round;
    if (run->stage == RUN_RECONNECTING)
        storage->supersede(storage->arg, run->name, step_name(run), EVERY_ROUND);
    else if (round->number < run->rounds_in_step)
        storage->supersede(storage->arg, run->name, step_name(run), round->number);
    run->rounds_in_step = MAX_OF(run->rounds_in_step, round->number + 1);

    run->first_task = run->next_task;
    run->next_task += (int)round->task_count;
    for (size_t i = 0; i < round->task_count; i++) {
        struct task_record record = task_record(run, i);
        storage->add_task(storage->arg, run->name, &record);
    }
}

static void start_tasks(struct run *run)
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
            .order = &run->round->tasks[i],
            .flat_timeout = step_flat_timeout(&run->submission.plan->steps[run->round->step]),
        });
    }
}

/* Stops whatever tasks are left, without telling the planner. */
static void drop_tasks(struct run *run)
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

static void review_tasks(struct run *run)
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
    /* A rank that is stuck may well go on printing. */
    if (!streq(table, "log"))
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

void run_member_back(struct run *run, const struct member *member)
{
    for (size_t i = 0; run->tasks && i < run->round->task_count; i++)
        for (int rank = member->first_rank; run->tasks[i] && member_has_rank(member, rank); rank++)
            if (task_rank_is_lost(run->tasks[i], rank)) {
                run_connection_damaged(run);
                return;
            }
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

static double round_fraction(const struct run *run)
{
    if (!run->tasks || run->round->task_count == 0)
        return 0;
    double sum = 0;
    for (size_t i = 0; i < run->round->task_count; i++)
        sum += run->tasks[i] ? task_fraction(run->tasks[i]) : 1;
    return sum / (double)run->round->task_count;
}

static char *format_time(int64_t wall)
{
    char text[CLOCK_TEXT_SIZE];
    return wall ? xstrdup(clock_format(wall, text)) : NULL;
}

static struct result describe(const struct run *run, enum result_state state)
{
    const struct submission *submission = &run->submission;
    struct result result = {
        .run = xstrdup(run->name),
        .pool = xstrdup(submission->pool),
        .command = text_dup(submission->command),
        .state = state,
        .reason = text_dup(run->reason),
        .started = format_time(run->started),
        .ended = format_time(state == RESULT_DONE ? run->ended : 0),
        .plan = submission->plan ? plan_to_json(submission->plan) : NULL,
    };
    if (run->planner)
        planner_describe(run->planner, &result);
    for (size_t i = result.step_count; submission->plan && i < submission->plan->step_count; i++)
        *ARRAY_PUSH(result.steps, result.step_count) =
            step_result_pending(&submission->plan->steps[i]);
    if (run->members)
        members_describe(run->members, &result);
    return result;
}

static struct run_progress progress_of(const struct run *run)
{
    return (struct run_progress){
        .step = xstrdup(step_name(run)),
        .step_index = (int)run->round->step,
        .step_count = (int)run->submission.plan->step_count,
        .round = run->round->number,
        .round_count = MAX_OF(run->round->planned, 1),
        .purpose = xstrdup(run->round->purpose),
        .diagnosing = run->round->diagnosing,
        .fraction = round_fraction(run),
        .elapsed = to_seconds(run->env->now - run->began_at),
        .step_elapsed = to_seconds(run->env->now - run->step_began_at),
    };
}

/* Without the inventory, which runs to megabytes on a large cluster: too much for every poll. */
struct result run_describe(const struct run *run)
{
    bool waiting = run->stage <= RUN_RECONNECTING || !run->planner;
    struct result result = describe(run, waiting ? RESULT_WAITING : RESULT_RUNNING);
    if (run->env->storage_error)
        text_replace(&result.reason, run->env->storage_error);
    if (run->round)
        result.progress = progress_of(run);
    verdict_decide(&result, NULL);
    return result;
}

static char *summarise(const struct run *run)
{
    struct result result = run_describe(run);
    char *summary = message_to_text(result_summary(&result));
    result_free(&result);
    return summary;
}

static void save(struct run *run, struct run_record *record)
{
    const struct storage *storage = &run->env->storage;
    record->name = run->name;
    record->pool = run->submission.pool;
    record->token = run->submission.token;
    record->started = run->started;
    storage->save_run(storage->arg, record);
}

static cJSON *parse(const char *text)
{
    struct error ignored;
    return text ? json_parse(text, strlen(text), &ignored) : NULL;
}

void run_set_reason(struct run *run, const char *reason)
{
    text_replace(&run->reason, reason);
}

static struct run *allocate(struct scheduler_env *env, const char *name)
{
    struct run *run = xcalloc(1, sizeof *run);
    run->env = env;
    run->queued_at = env->now;
    run->next_task = 1;
    text_copy(run->name, sizeof run->name, name);
    return run;
}

/* The request holds the key of the run's hashes, so that it outlasts a restart. Returns whether it
 * lacked one. */
static bool provide_mask_key(struct run *run)
{
    const struct scheduler_io *io = &run->env->io;
    if (strlen(json_text(run->submission.request, "mask_key", "")) == MASK_KEY_TEXT_SIZE - 1)
        return false;
    struct buf key = {0};
    while (key.length < MASK_KEY_TEXT_SIZE - 1)
        buf_printf(&key, "%08x", io->random(io->arg));
    json_set(run->submission.request, "mask_key", cJSON_CreateString(key.data));
    buf_free(&key);
    return true;
}

/* Printing a large request would take longer than all else that is done with it, so its own text is
 * kept, behind the key: of two fields of one name, the first counts. */
static void save_request(struct run *run, const char *text, size_t length, const char *summary)
{
    const char *fields = (const char *)memchr(text, '{', length) + 1;
    struct buf request = {0};
    buf_puts(&request, "{\"mask_key\":");
    json_print(&request, json_get(run->submission.request, "mask_key"));
    buf_puts(&request, ",");
    buf_append(&request, fields, (size_t)(text + length - fields));
    save(run, &(struct run_record){.request = buf_text(&request), .summary = summary});
    buf_free(&request);
}

struct run *run_create(struct scheduler_env *env, const char *name, struct submission *submission,
                       const char *text, size_t length)
{
    struct run *run = allocate(env, name);
    run->submission = *submission;
    run->started = env->io.wall_clock(env->io.arg) - submission->waited;
    provide_mask_key(run);
    char *summary = summarise(run);
    save_request(run, text, length, summary);
    run->saved_ticket = scheduler_env_commit(run->env);
    free(summary);
    return run;
}

void run_destroy(struct run *run)
{
    drop_tasks(run);
    planner_destroy(run->planner);
    members_destroy(run->members);
    submission_free(&run->submission);
    free(run->reason);
    free(run->result);
    free(run);
}

static void save_parts(const struct run *run)
{
    const struct storage *storage = &run->env->storage;
    const struct members *members = run->members;
    for (const struct member *member = members->at; member < members->at + members->count;
         member++) {
        storage->add_part(storage->arg, run->name, member->worker->host, NULL);
        for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
            const char *uuid = members->cluster.ranks[rank].endpoint.uuid;
            if (uuid)
                storage->add_part(storage->arg, run->name, member->worker->host, uuid);
        }
    }
    for (size_t i = 0; i < members->untested.count; i++)
        storage->add_part(storage->arg, run->name, members->untested.at[i], NULL);
}

static int compare_with_baseline(struct result *result, const cJSON *json, struct error *err)
{
    struct result baseline = result_from_json(json);
    struct comparison comparison;
    result->baseline = text_dup(baseline.run);
    int status = compare_results(&baseline, result, &comparison, err);
    if (status == 0) {
        compare_add_regressions(&comparison, baseline.run, &result->findings);
        compare_settle_unjudged(&comparison, &result->findings);
    }
    comparison_free(&comparison);
    result_free(&baseline);
    return status < 0 ? error_wrap(err, "the baseline could not be used") : 0;
}

static void close_open_step(struct result *result)
{
    for (struct step_result *step = result->steps; step < result->steps + result->step_count;
         step++) {
        if (step->state == STEP_RUNNING) {
            step->state = STEP_DONE;
            step->verdict = VERDICT_INCONCLUSIVE;
            char *reason = step->reason && result->reason
                               ? xasprintf("%s; %s", step->reason, result->reason)
                               : text_dup(result->reason);
            free(step->reason);
            step->reason = reason;
        }
    }
}

static struct result final_result(const struct run *run)
{
    struct result result = describe(run, RESULT_DONE);
    if (run->members)
        result.inventory = members_inventory(run->members);
    close_open_step(&result);
    struct error err;
    const char *shortfall = run->reason;
    if (!shortfall && run->submission.baseline &&
        compare_with_baseline(&result, run->submission.baseline, &err) < 0)
        shortfall = err.text;
    if (!shortfall && run->members)
        shortfall = run->members->shortfall;
    verdict_decide(&result, shortfall);
    return result;
}

/* `reason` is NULL if the plan was carried out to its end. */
static void conclude(struct run *run, const char *reason)
{
    drop_tasks(run);
    run_set_reason(run, reason);
    run->ended = run->env->io.wall_clock(run->env->io.arg);
    struct result result = final_result(run);
    log_info("run %s: %s%s%s", run->name, verdict_names[result.verdict], reason ? ": " : "",
             reason ? reason : "");
    if (run->members)
        save_parts(run);
    char *summary = message_to_text(result_summary(&result));
    run->exit_status = verdict_exit_status(&result, run->submission.strict);
    run->result = message_to_text(result_to_json(&result));
    result_free(&result);
    save(run, &(struct run_record){
                  .summary = summary, .result = run->result, .exit_status = run->exit_status});
    free(summary);
    run->ticket = scheduler_env_commit(run->env);
    run->stage = RUN_CONCLUDING;
}

void run_abandon(struct run *run, const char *reason)
{
    if (run->stage < RUN_CONCLUDING)
        conclude(run, reason);
}

static void release_workers(struct run *run)
{
    for (size_t i = 0; run->members && i < run->members->count; i++) {
        struct worker *worker = run->members->at[i].worker;
        if (worker->run != run)
            continue;
        worker->run = NULL;
        worker->member = NULL;
        worker_release(run->env, worker, run->name, run->exit_status);
    }
    run->stage = RUN_DONE;
}

static void prepare_round(struct run *run)
{
    drop_tasks(run);
    size_t last_step = run->round ? run->round->step : SIZE_MAX;
    int last_attempt = run->round ? run->round->attempt : 0;
    run->round = planner_next_round(run->planner);
    if (!run->round) {
        conclude(run, NULL);
        return;
    }
    if (run->round->step != last_step) {
        run->step_began_at = run->env->now;
        run->rounds_in_step = 0;
    }
    if (run->round->step != last_step || run->round->attempt != last_attempt ||
        planner_has_untraced_fault(run->planner)) {
        char *checkpoint = message_to_text(planner_checkpoint(run->planner));
        save(run, &(struct run_record){.checkpoint = checkpoint});
        free(checkpoint);
    }
    record_round(run);
    run->ticket = scheduler_env_commit(run->env);
    run->stage = RUN_PREPARING;
}

static void review_round(struct run *run)
{
    if (members_cut_off(run->members, run->env->now)) {
        conclude(run, "every host stopped answering at the same moment, which points at the "
                      "daemon's own network rather than at them");
        return;
    }
    review_tasks(run);
    if (run->tasks_left == 0)
        prepare_round(run);
}

static void take_members(struct run *run, struct members *members)
{
    run->members = members;
    for (size_t i = 0; i < run->members->count; i++) {
        struct member *member = &run->members->at[i];
        member->worker->run = run;
        member->worker->member = member;
    }
}

static int create_planner(struct run *run, const cJSON *checkpoint, struct error *err)
{
    if (run->members->count == 0)
        return error_set(err, "no worker joined pool \"%s\"", run->submission.pool);
    if (run->members->cluster.size == 0)
        return error_set(err, "no worker in pool \"%s\" is usable", run->submission.pool);
    run->planner = planner_create(&run->members->cluster, run->submission.plan,
                                  run->submission.allow_busy, checkpoint);
    run->began_at = run->env->now;
    return 0;
}

static void start(struct run *run)
{
    struct error err;
    if (create_planner(run, NULL, &err) < 0) {
        conclude(run, err.text);
        return;
    }
    log_info("run %s: %s on %zu ranks of %zu hosts", run->name, run->submission.plan->name,
             run->members->cluster.size, run->members->cluster.host_count);
    run_set_reason(run, NULL);
    run->stage = RUN_PREPARING;
    char *saved = message_to_text(members_to_json(run->members)), *summary = summarise(run);
    save(run, &(struct run_record){.members = saved, .summary = summary});
    free(summary);
    free(saved);
    prepare_round(run);
}

void run_begin(struct run *run, struct members *members, int64_t delay)
{
    take_members(run, members);
    run->stage = RUN_ADMITTED;
    run->start_at = run->env->now + delay;
    if (delay == 0)
        start(run);
}

static void start_reconnecting(struct run *run, int64_t at_least)
{
    run->stage = RUN_RECONNECTING;
    run->reconnect_from = run->env->now + at_least;
    run_set_reason(run, "waiting for the run's workers to reconnect");
}

static bool is_in_step(const struct run *run)
{
    return run->stage == RUN_PREPARING || run->stage == RUN_TESTING;
}

static void start_step_again(struct run *run)
{
    drop_tasks(run);
    run->round = NULL;
    cJSON *checkpoint = planner_checkpoint(run->planner);
    planner_destroy(run->planner);
    run->planner = planner_create(&run->members->cluster, run->submission.plan,
                                  run->submission.allow_busy, checkpoint);
    cJSON_Delete(checkpoint);
    start_reconnecting(run, STALL_AFTERMATH);
}

void run_stalled(struct run *run, int64_t stall)
{
    if (!is_in_step(run) ||
        stall < MIN_OF(LONGEST_STALL,
                       step_flat_timeout(&run->submission.plan->steps[run->round->step])))
        return;
    log_warn("run %s: the daemon stood still for %.0f s, so step %s starts again", run->name,
             to_seconds(stall), step_name(run));
    start_step_again(run);
}

void run_connection_damaged(struct run *run)
{
    if (!is_in_step(run) || run->damaged_connections++ >= MOST_DAMAGED_CONNECTIONS)
        return;
    log_warn("run %s: a connection to the daemon was damaged, so step %s starts again", run->name,
             step_name(run));
    start_step_again(run);
}

static int restore_workers(struct run *run, struct workers *workers,
                           const struct interrupted_run *saved, struct error *err)
{
    cJSON *json = parse(saved->record.members), *checkpoint = parse(saved->record.checkpoint);
    struct members *members = members_from_json(json, workers, err);
    if (members)
        take_members(run, members);
    int status = members ? create_planner(run, checkpoint, err) : -1;
    cJSON_Delete(json);
    cJSON_Delete(checkpoint);
    if (status < 0)
        return -1;
    for (size_t i = 0; i < run->members->count; i++) {
        struct member *member = &run->members->at[i];
        const char *inventory = map_get_text(&saved->inventories, member->worker->id);
        if (inventory)
            members_take_inventory(run->members, member, inventory, strlen(inventory));
    }
    run->next_task = saved->last_task + 1;
    start_reconnecting(run, 0);
    return 0;
}

struct run *run_resume(struct scheduler_env *env, struct workers *workers,
                       const struct interrupted_run *saved)
{
    struct run *run = allocate(env, saved->record.name);
    run->started = saved->record.started;
    log_info("run %s was interrupted; taking it up again", run->name);
    struct error err;
    cJSON *request = parse(saved->record.request);
    if (submission_parse(&run->submission, request, &err) < 0 ||
        (saved->record.members && restore_workers(run, workers, saved, &err) < 0)) {
        error_wrap(&err, "cannot go on after the daemon's restart");
        conclude(run, err.text);
    } else if (provide_mask_key(run)) {
        save_request(run, saved->record.request, strlen(saved->record.request), NULL);
    }
    cJSON_Delete(request);
    return run;
}

static void await_workers(struct run *run)
{
    size_t back = 0, missing = 0;
    for (size_t i = 0; i < run->members->count; i++) {
        const struct member *member = &run->members->at[i];
        if (member->rank_count > 0)
            *(member->worker->presence == WORKER_PRESENT ? &back : &missing) += 1;
    }
    if (run->env->now - run->reconnect_from < (missing > 0 ? RECONNECT_PATIENCE : 0))
        return;
    if (back == 0) {
        conclude(run, "the run's workers lost the daemon, and none of them came back");
        return;
    }
    run_set_reason(run, NULL);
    prepare_round(run);
}

void run_advance(struct run *run)
{
    const struct scheduler_env *env = run->env;
    bool storage_lost = env->storage_error && env->now - env->storage_failed_at >= STORAGE_PATIENCE;
    if (storage_lost)
        run_abandon(run, env->storage_error);

    if (run->stage == RUN_ADMITTED && env->now >= run->start_at)
        start(run);
    if (run->stage == RUN_RECONNECTING)
        await_workers(run);
    if (run->stage == RUN_PREPARING && env->committed >= run->ticket) {
        start_tasks(run);
        run->stage = RUN_TESTING;
    }
    if (run->stage == RUN_TESTING)
        review_round(run);
    if (run->stage == RUN_CONCLUDING && (env->committed >= run->ticket || storage_lost))
        release_workers(run);
}
