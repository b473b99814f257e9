#include "daemon/run/run.h"

#include <stdlib.h>

#include "daemon/run/allocated.h"
#include "daemon/run/run_result.h"
#include "daemon/run/run_save.h"
#include "daemon/run/run_tasks.h"
#include "proto/model/verdict.h"
#include "proto/util/log.h"
#include "proto/util/text.h"

/* How long a restarted daemon waits for a run's workers. */
#define RECONNECT_PATIENCE SECONDS(30)
#define REVIEW_PERIOD SECONDS(1)
/* How long a run that opens with pair tests, or those of each GPU, waits for the wiring. */
#define INVENTORY_PATIENCE SECONDS(60)
/* Workers hang up on a daemon that says nothing for 20 s. */
#define LONGEST_STALL SECONDS(15)
/* After a stall, this is how long it takes to learn who has hung up. */
#define STALL_AFTERMATH SECONDS(2)
/* How long a run outlasts storage that cannot write. */
#define STORAGE_PATIENCE SECONDS(30)

enum {
    MOST_DAMAGED_CONNECTIONS = 3
};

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

struct run *run_create(struct scheduler_env *env, const char *name, struct submission *submission,
                       const char *text, size_t length)
{
    struct run *run = allocate(env, name);
    run->submission = *submission;
    run->started = env->io.wall_clock(env->io.arg) - submission->waited;
    run_provide_mask_key(run);
    char *summary = run_summarise(run);
    run_save_request(run, text, length, summary);
    run->saved_ticket = scheduler_env_commit(run->env);
    free(summary);
    return run;
}

void run_destroy(struct run *run)
{
    run_tasks_drop(run);
    planner_destroy(run->planner);
    members_destroy(run->members);
    submission_free(&run->submission);
    free(run->reason);
    free(run->result);
    free(run);
}

/* `reason` is NULL if the plan was carried out to its end. */
static void conclude(struct run *run, const char *reason)
{
    run_tasks_drop(run);
    run_set_reason(run, reason);
    run->ended = run->env->io.wall_clock(run->env->io.arg);
    struct result result = run_final_result(run);
    log_info("run %s: %s%s%s", run->name, verdict_names[result.verdict], reason ? ": " : "",
             reason ? reason : "");
    if (run->members)
        run_save_parts(run);
    cJSON *outcome = result_summary(&result);
    struct buf summary = {0};
    json_print(&summary, outcome);
    run->exit_status = verdict_exit_status(&result, run->submission.strict);
    run->result = message_to_text(result_complete_summary(&result, outcome));
    run_save(run, &(struct run_record){.summary = buf_text(&summary),
                                       .result = run->result,
                                       .exit_status = run->exit_status,
                                       .outcome = &result});
    result_free(&result);
    buf_free(&summary);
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

static void save_checkpoint(struct run *run)
{
    char *checkpoint = message_to_text(planner_checkpoint(run->planner));
    run_save(run, &(struct run_record){.checkpoint = checkpoint});
    free(checkpoint);
}

/* What a long round finds must outlast a cancelled run, and a restart. */
static void review_meanwhile(struct run *run)
{
    if (run->env->now < run->next_review)
        return;
    run->next_review = run->env->now + REVIEW_PERIOD;
    size_t weight = planner_review_meanwhile(run->planner);
    if (weight == run->saved_weight)
        return;
    run->saved_weight = weight;
    save_checkpoint(run);
    scheduler_env_commit(run->env);
}

static void prepare_round(struct run *run)
{
    run_tasks_drop(run);
    run->next_review = run->env->now + REVIEW_PERIOD;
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
        planner_has_untraced_fault(run->planner))
        save_checkpoint(run);
    run_tasks_record(run);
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
    run_tasks_review(run);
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

static struct planner *new_planner(struct run *run, const cJSON *checkpoint)
{
    const struct submission *submission = &run->submission;
    struct planner *planner = planner_create(&run->members->cluster, submission->plan,
                                             submission->allow_busy, checkpoint);
    if (submission->baseline && streq(submission->baseline->result.backend, run->members->backend))
        planner_use_baseline(planner, submission->baseline);
    return planner;
}

static int create_planner(struct run *run, const cJSON *checkpoint, struct error *err)
{
    if (run->members->count == 0)
        return error_set(err, "no worker joined pool \"%s\"", run->submission.pool);
    if (run->members->cluster.size == 0)
        return error_set(err, "no worker in pool \"%s\" is %s", run->submission.pool,
                         run->members->at->yielded ? "free to be tested" : "usable");
    run->planner = new_planner(run, checkpoint);
    run->began_at = run->env->now;
    return 0;
}

static void send_begin(const struct run *run, struct member *member)
{
    cJSON *message = message_create("begin");
    json_add_text(message, "run", run->name);
    json_add_text(message, "mask_key", json_text(run->submission.request, "mask_key", NULL));
    worker_send(run->env, member->worker, message);
    member->begun = true;
}

/* Pairs are chosen by the wiring, and turns by who shares a GPU, which is in the inventories. Those
 * come with any first task, so only a plan that opens with such a step has to ask, and to wait. */
static bool awaits_inventories(struct run *run, int64_t since)
{
    const struct step *first = run->submission.plan->steps;
    if (first->probe->strategy == STRATEGY_WHOLE || first->probe->strategy == STRATEGY_VARY ||
        run->env->now - since >= MIN_OF(INVENTORY_PATIENCE, step_flat_timeout(first)))
        return false;
    bool awaits = false;
    for (size_t i = 0; i < run->members->count; i++) {
        struct member *member = &run->members->at[i];
        if (member->inventory || member->rank_count == 0 || member->slurm_job[0] ||
            member->yielded || !member->worker->begins ||
            member->worker->presence != WORKER_PRESENT)
            continue;
        if (!member->begun)
            send_begin(run, member);
        awaits = true;
    }
    if (awaits)
        run_set_reason(run, "waiting for the hosts to describe their wiring");
    return awaits;
}

static void start(struct run *run)
{
    struct error err;
    if (awaits_inventories(run, run->start_at))
        return;
    if (create_planner(run, NULL, &err) < 0) {
        conclude(run, err.text);
        return;
    }
    log_info("run %s: %s on %zu ranks of %zu hosts", run->name, run->submission.plan->name,
             run->members->cluster.size, run->members->cluster.host_count);
    run_set_reason(run, NULL);
    run->stage = RUN_PREPARING;
    char *summary = run_summarise(run);
    run_save(run, &(struct run_record){.summary = summary});
    free(summary);
    prepare_round(run);
}

void run_begin(struct run *run, struct members *members, int64_t delay)
{
    take_members(run, members);
    if (members->cluster.size > 0)
        run_save_members(run);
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
    run_tasks_drop(run);
    run->round = NULL;
    cJSON *checkpoint = planner_checkpoint(run->planner);
    planner_destroy(run->planner);
    run->planner = new_planner(run, checkpoint);
    cJSON_Delete(checkpoint);
    start_reconnecting(run, STALL_AFTERMATH);
}

void run_stalled(struct run *run, int64_t stall)
{
    if (!is_in_step(run) || stall < MIN_OF(LONGEST_STALL, step_flat_timeout(run_step(run))))
        return;
    log_warn("run %s: the daemon stood still for %.0f s, so step %s starts again", run->name,
             to_seconds(stall), run_step(run)->name);
    start_step_again(run);
}

void run_connection_damaged(struct run *run)
{
    if (!is_in_step(run) || run->damaged_connections++ >= MOST_DAMAGED_CONNECTIONS)
        return;
    log_warn("run %s: a connection to the daemon was damaged, so step %s starts again", run->name,
             run_step(run)->name);
    start_step_again(run);
}

void run_member_back(struct run *run, struct member *member)
{
    member->begun = false;
    if (run_tasks_have_lost(run, member))
        run_connection_damaged(run);
}

void run_note_slurm_job(struct run *run, struct member *member)
{
    if (member->rank_count == 0 || member->yielded || member->slurm_job[0] ||
        !allocated_keeps_out(&run->submission, member->worker))
        return;
    text_copy(member->slurm_job, sizeof member->slurm_job, member->worker->slurm_job);
    run->must_yield = true;
    log_info("run %s: %s gives way to job %s", run->name, member->worker->host, member->slurm_job);
    /* That ends its ranks, which would otherwise hold their GPUs until the run is over. */
    worker_release(run->env, member->worker, run->name, EXIT_INCONCLUSIVE);
}

static void yield_to_slurm(struct run *run)
{
    struct ranks ranks = {0};
    run->must_yield = false;
    members_yield_to_slurm(run->members, &ranks);
    planner_give_up(run->planner, &ranks);
    if (is_in_step(run))
        start_step_again(run);
    run_save_members(run);
    save_checkpoint(run);
    ranks_free(&ranks);
}

static int restore_workers(struct run *run, struct workers *workers,
                           const struct interrupted_run *saved, struct error *err)
{
    cJSON *json = json_parse_stored(saved->record.members),
          *checkpoint = json_parse_stored(saved->record.checkpoint);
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
    cJSON *request = json_parse_stored(saved->record.request);
    if (submission_parse(&run->submission, request, &err) < 0 ||
        (saved->record.members && restore_workers(run, workers, saved, &err) < 0)) {
        error_wrap(&err, "cannot go on after the daemon's restart");
        conclude(run, err.text);
    } else if (run_provide_mask_key(run)) {
        run_save_request(run, saved->record.request, strlen(saved->record.request), NULL);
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
    if (awaits_inventories(run, run->reconnect_from))
        return;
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
    if (run->must_yield && run->planner && run->stage < RUN_CONCLUDING)
        yield_to_slurm(run);
    if (run->stage == RUN_RECONNECTING)
        await_workers(run);
    if (run->stage == RUN_PREPARING && env->committed >= run->ticket) {
        run_tasks_start(run);
        run->stage = RUN_TESTING;
    }
    if (run->stage == RUN_TESTING)
        review_round(run);
    if (run->stage == RUN_TESTING)
        review_meanwhile(run);
    if (run->stage == RUN_CONCLUDING && (env->committed >= run->ticket || storage_lost))
        release_workers(run);
}
