/* A look goes through the waiting runs, oldest first. Each claims the workers that it would get,
 * and starts if no other run has any of them and it has waited for all that it expects. Matching
 * host names is costly for a large run, so a look may take several ticks, with rests between them.
 */
#include "daemon/run/queue.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/run/run_result.h"

/* A run that had to wait for the first worker of its pool lets the rest arrive. */
#define ARRIVALS_END_AFTER SECONDS(2)
/* Without a wait of its own, a run gives up on the missing when nobody has come for this long. */
#define ARRIVALS_PATIENCE SECONDS(60)
/* A look costs a pass over the workers for each waiting run. */
#define LOOK_EVERY MILLISECONDS(250)
/* A few times what it takes to match one name, so that looking leaves time for all else. */
#define REST_PER_NAME (MILLISECONDS(1) / 100)
/* Between the stages that each go through all the names of a very large run. */
#define REST_BETWEEN_STAGES MILLISECONDS(300)

enum {
    NAMES_PER_TICK = 16384
};

struct run *queue_live(const struct queue *queue, const char *name)
{
    return map_get_text(&queue->runs, name);
}

/* A task's key space is called RUN/TASK. */
struct run *queue_run_of_space(const struct queue *queue, const char *space)
{
    return map_get(&queue->runs, space, strcspn(space, "/"));
}

static bool matches(const struct run *run, const struct run_query *query)
{
    return (!query->name || streq(query->name, run->name)) &&
           (!query->pool || streq(query->pool, run->submission.pool)) &&
           (!query->token || streq(query->token, run->submission.token));
}

static int find_run(const struct queue *queue, const struct run_query *query,
                    struct found_run *found, struct error *err)
{
    const struct scheduler_env *env = queue->env;
    const struct run *run = NULL;
    MAP_FOREACH(entry, &queue->runs) {
        const struct run *candidate = map_value(entry);
        if (candidate->saved_ticket > env->committed && matches(candidate, query))
            run = candidate;
    }
    if (!run) {
        int count = env->storage.find_run(env->storage.arg, query, found, err);
        run = count > 0 ? queue_live(queue, found->name) : NULL;
        if (!run)
            return count;
    }
    *found = (struct found_run){.done = run->stage == RUN_DONE, .exit_status = run->exit_status};
    text_copy(found->name, sizeof found->name, run->name);
    text_copy(found->pool, sizeof found->pool, run->submission.pool);
    return 1;
}

static int found_watch(const struct queue *queue, const struct watched_run *watch,
                       struct found_run *found)
{
    *found = (struct found_run){.done = watch_is_done(&queue->watches, watch),
                                .job = true,
                                .exit_status = watch->exit_status};
    text_copy(found->name, sizeof found->name, watch->name);
    text_copy(found->pool, sizeof found->pool, watch->pool);
    return 1;
}

static int find_by_name(const struct queue *queue, const struct run_query *query,
                        struct found_run *found, struct error *err)
{
    const struct watched_run *watch = watches_of_run(&queue->watches, query->name);
    int count = watch ? 0 : find_run(queue, query, found, err);
    if (count == 0 && !watch)
        count = MIN_OF(watches_of_name(&queue->watches, query->name, &watch, err), 0);
    if (count != 0 || watch)
        return count ? count : found_watch(queue, watch, found);
    char *token = xasprintf(JOB_TOKEN_PREFIX "%s", query->name);
    count = find_run(queue, &(struct run_query){.token = token}, found, err);
    free(token);
    return count;
}

int queue_find(const struct queue *queue, const struct run_query *query, struct found_run *found,
               struct error *err)
{
    if (query->name)
        return find_by_name(queue, query, found, err);
    struct run_query checks = *query;
    checks.without_jobs = true;
    int count = find_run(queue, &checks, found, err);
    return count != 0 || query->token ? count : find_run(queue, query, found, err);
}

bool queue_is_done(const struct queue *queue, const char *name)
{
    const struct run *run = queue_live(queue, name);
    const struct watched_run *watch = watches_of_run(&queue->watches, name);
    return run ? run->stage == RUN_DONE : !watch || watch_is_done(&queue->watches, watch);
}

static int choose_name(const struct queue *queue, char name[RUN_NAME_SIZE], struct error *err)
{
    const struct scheduler_io *io = &queue->env->io;
    struct found_run found;
    int taken;
    do {
        time_t seconds = (time_t)(io->wall_clock(io->arg) / SECONDS(1));
        struct tm utc;
        size_t length = strftime(name, RUN_NAME_SIZE, "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &utc));
        snprintf(name + length, RUN_NAME_SIZE - length, "-%04x", io->random(io->arg) & 0xffffU);
        taken = queue_find(queue, &(struct run_query){.name = name}, &found, err);
    } while (taken > 0);
    return taken;
}

/* 1 if the token was seen before, and `name` is that run's; 0 with a new name; or -1. */
static int name_submission(const struct queue *queue, const struct submission *submission,
                           char name[RUN_NAME_SIZE], struct error *err)
{
    if (submission->token) {
        struct found_run found;
        int repeated =
            queue_find(queue, &(struct run_query){.token = submission->token}, &found, err);
        if (repeated > 0)
            text_copy(name, RUN_NAME_SIZE, found.name);
        if (repeated != 0)
            return repeated;
    }
    if (queue->env->storage_error)
        return error_set(err, "%s", queue->env->storage_error);
    if (map_count(&queue->runs) >= MAX_RUNS_AT_ONCE)
        return error_set(err, "the daemon already has its limit of %d unfinished runs",
                         MAX_RUNS_AT_ONCE);
    size_t bytes = submission->size;
    MAP_FOREACH(entry, &queue->runs)
        bytes += ((const struct run *)map_value(entry))->submission.size;
    if (bytes > MAX_SUBMITTED_BYTES)
        return error_set(
            err, "the hosts and baselines of unfinished runs would pass the limit of %d MiB",
            MAX_SUBMITTED_BYTES >> 20);
    return choose_name(queue, name, err);
}

static size_t count_names(const struct submission *submission)
{
    return map_count(&submission->expected_hosts.names) +
           map_count(&submission->launch_errors.names);
}

static bool is_very_large(const struct submission *submission)
{
    return count_names(submission) + submission->topology.port_count >= NAMES_PER_TICK;
}

int queue_submit(struct queue *queue, const struct message *request, char name[RUN_NAME_SIZE],
                 struct error *err)
{
    struct submission submission;
    int status = submission_parse(&submission, request->body, err);
    if (status == 0)
        status = name_submission(queue, &submission, name, err);
    if (status != 0) {
        submission_free(&submission);
        return MIN_OF(status, 0);
    }
    map_put_text(&queue->runs, name,
                 run_create(queue->env, name, &submission, request->line, request->length));
    queue->stale = true;
    if (!is_very_large(&submission))
        queue_admit(queue);
    else
        queue->resting_until = queue->env->now + REST_BETWEEN_STAGES;
    return 0;
}

struct watched_run *queue_watch(struct queue *queue, const struct watch_identity *identity,
                                struct error *err)
{
    char name[RUN_NAME_SIZE];
    return choose_name(queue, name, err) < 0 ? NULL
                                             : watches_create(&queue->watches, name, identity, err);
}

void queue_resume(struct queue *queue, const struct interrupted_run *saved)
{
    if (watches_resume(&queue->watches, saved))
        return;
    struct run *run = run_resume(queue->env, queue->workers, saved);
    map_put_text(&queue->runs, run->name, run);
}

/* Claims the free workers for `run`, and returns a run that has a better claim to one, or NULL. */
static const struct run *claim(const struct candidates *candidates, struct run *run,
                               struct map *claims)
{
    const struct run *ahead = NULL;
    for (size_t i = 0; i < candidates->present_count; i++) {
        const struct worker *worker = candidates->present[i];
        const struct run *holder = map_put_text(claims, worker->id, run);
        if (!ahead)
            ahead = holder ? holder : worker->run;
    }
    return ahead;
}

static bool is_ready(struct run *run, const struct candidates *candidates, struct buf *reason)
{
    const struct submission *submission = &run->submission;
    int64_t now = run->env->now;
    if (now - run->queued_at >= submission->wait)
        return true;
    if (!submission->wait_given && candidates->starting_count == 0 &&
        now - MAX_OF(run->queued_at, candidates->last_join) >= ARRIVALS_PATIENCE)
        return true;
    run->found_pool_empty |= candidates->present_count == 0;
    if (!candidates_complete(candidates, reason))
        return false;
    bool open_ended = !submission->expected_ranks && !submission_names_hosts(submission);
    buf_puts(reason, "workers are joining");
    return !(open_ended && run->found_pool_empty &&
             now - candidates->last_join < ARRIVALS_END_AFTER);
}

/* What was wrong with a worker before the user started this run may have been fixed since. */
static void recount(const struct run *run, struct candidates *candidates)
{
    for (size_t i = 0; i < candidates->present_count; i++)
        candidates->starting_count += worker_ask_to_recount(
            run->env, candidates->present[i], run->queued_at - run->submission.waited);
}

/* Returns its cost, in names matched. */
static size_t consider(struct queue *queue, struct run *run)
{
    struct candidates candidates;
    struct buf reason = {0};
    candidates_take(&candidates, queue->workers, &run->submission,
                    queue->env->now - run->queued_at);
    recount(run, &candidates);
    const struct run *ahead = claim(&candidates, run, &queue->claims);
    if (ahead)
        buf_printf(&reason, "queued behind run %s", ahead->name);
    if (!ahead && is_ready(run, &candidates, &reason)) {
        run_begin(run, members_choose(&candidates, queue->topology),
                  is_very_large(&run->submission) ? REST_BETWEEN_STAGES : 0);
    } else {
        run_set_reason(run, buf_text(&reason));
    }
    size_t cost =
        count_names(&run->submission) + candidates.pool_size + map_count(&queue->workers->all) / 16;
    buf_free(&reason);
    candidates_free(&candidates);
    return cost;
}

static void end_look(struct queue *queue)
{
    queue->looking = false;
    map_clear(&queue->claims, NULL);
}

void queue_admit(struct queue *queue)
{
    int64_t now = queue->env->now;
    bool due = queue->looking || queue->stale || now - queue->looked_at >= LOOK_EVERY;
    if (!due || now < queue->resting_until)
        return;
    if (!queue->looking) {
        queue->look++;
        queue->looking = true;
        queue->stale = false;
        queue->looked_at = now;
    }
    size_t cost = 0;
    MAP_FOREACH(entry, &queue->runs) {
        struct run *run = map_value(entry);
        if (run->stage != RUN_QUEUED || run->last_look == queue->look)
            continue;
        if (cost >= NAMES_PER_TICK)
            return;
        run->last_look = queue->look;
        cost += consider(queue, run);
        queue->resting_until = now + (int64_t)cost * REST_PER_NAME;
    }
    end_look(queue);
}

void queue_worker_joined(struct queue *queue, const struct worker *worker)
{
    queue->stale = true;
    if (worker->run)
        return;
    MAP_FOREACH(entry, &queue->runs) {
        struct run *run = map_value(entry);
        if (run->submission.guessed_size && run->members && run->stage < RUN_CONCLUDING &&
            streq(run->submission.pool, worker->pool))
            members_note_latecomer(run->members, worker);
    }
}

void queue_advance(struct queue *queue)
{
    watches_advance(&queue->watches);
    MAP_FOREACH(entry, &queue->runs) {
        struct run *run = map_value(entry);
        run_advance(run);
        if (run->stage == RUN_DONE && queue->env->committed >= run->ticket) {
            run_destroy(map_remove_text(&queue->runs, run->name));
            end_look(queue); /* its claims may be that run's */
            queue->stale = true;
        }
    }
}

static void print_and_free(struct buf *out, struct result result)
{
    cJSON *json = result_to_json(&result);
    json_print(out, json);
    cJSON_Delete(json);
    result_free(&result);
}

static int print_result(const struct queue *queue, const char *name, bool brief, struct buf *out,
                        struct error *err)
{
    const struct storage *storage = &queue->env->storage;
    const struct run *run = queue_live(queue, name);
    struct watched_run *watch = watches_of_run(&queue->watches, name);
    if (!run && !watch)
        return storage->read_result(storage->arg, name, out, err);
    if (!run)
        watch_print(&queue->watches, watch, brief, out);
    else if (run->stage == RUN_DONE)
        buf_puts(out, run->result);
    else
        print_and_free(out, run_describe(run));
    return 0;
}

int queue_status(const struct queue *queue, const struct run_query *query, bool brief,
                 struct buf *out, struct error *err)
{
    struct found_run found;
    int count = queue_find(queue, query, &found, err);
    if (count == 0 && query->name)
        return error_set(err, "there is no run \"%s\"; `pgctl runs` lists them", query->name);
    if (count == 0)
        print_and_free(out, (struct result){.pool = text_dup(query->pool)});
    else if (count < 0 || print_result(queue, found.name, brief, out, err) < 0)
        return -1;
    /* A stored result is passed on as text: the workers go in place of its closing brace. */
    out->length--;
    buf_puts(out, ",\"workers\":");
    if (query->name && found.job)
        buf_puts(out, "[]");
    else
        workers_print(queue->workers, count && !found.job ? found.pool : query->pool, out);
    if (!query->name && map_count(&queue->watches.unfinished) > 0) {
        buf_puts(out, ",\"jobs\":");
        watches_print_summaries(&queue->watches, query->pool, out);
    }
    buf_puts(out, "}");
    return 0;
}

void queue_clear(struct queue *queue)
{
    MAP_FOREACH(entry, &queue->runs) {
        run_destroy(map_value(entry));
    }
    map_clear(&queue->runs, NULL);
    watches_clear(&queue->watches);
    end_look(queue);
}
