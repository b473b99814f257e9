/* When one rank fails, every other rank of its task soon fails too, and often says so first. So
 * the first sign of trouble does not end a task: it makes the daemon poll the task's agents, and
 * wait for as long as the evidence needs.
 *
 *     a rank died or is frozen, an agent is lost or silent    until the polls are answered
 *     no progress                       until they show that every rank is alive
 *     only errors, or no such answers   also until a frozen rank or silent agent would have shown
 *
 * A suspicion that the answers do not bear out is dropped, and the task goes on. */
#include "daemon/run/task.h"

#include <assert.h>
#include <stdlib.h>

/* How long a known culprit's report waits for its victims' agents. */
#define POLL_PATIENCE MILLISECONDS(400)
/* A worker that lost only its connection is back within this. */
#define RETURN_PATIENCE MILLISECONDS(400)
/* By this long after it last moved, a frozen rank or a silent agent is known for what it is. */
#define CULPRITS_SHOW_WITHIN (SILENT_AFTER + MILLISECONDS(500))

/* The daemon decides when ranks have waited long enough, so they hardly ever do so themselves. */
#define RANK_PATIENCE SECONDS(3600)

enum {
    /* From one report to the next. Less may be NCCL's keep-alive messages, which outlast a hang. */
    LEAST_TRAFFIC = 4096
};

struct task_rank {
    bool ended;
    enum rank_fate fate; /* once ended */
    char *reason;
    enum error_code code;
    int64_t at; /* when it ended or froze */
    struct rank_state state;
};

/* A worker's share of the task: `count` ranks from task rank `first`. */
struct task_worker {
    struct member *member;
    size_t first, count;
    uint64_t beats_at_poll;
};

struct task {
    struct task_setup setup;
    int64_t return_by; /* a lost worker, if there is one */
    char *space;       /* NULL if the orders never went out */
    struct task_rank *ranks;
    size_t size, ended, succeeded;
    struct task_worker *shares;
    size_t share_count;
    int64_t started_at, progress_at;
    int64_t longest_pause;
    size_t setting_up; /* ranks that have yet to report, or are starting or connecting */
    int64_t waited;    /* the deadline that it has run into, or 0 */
    bool cut_short;
    bool polled;
    int64_t polled_at, culprits_shown_at;
};

static int64_t now(const struct task *task)
{
    return task->setup.env->now;
}

static struct task_rank *active_rank(const struct task *task, int rank)
{
    int position = ranks_find(&task->setup.order->ranks, rank);
    return position < 0 || task->ranks[position].ended ? NULL : &task->ranks[position];
}

static void divide_ranks(struct task *task)
{
    struct task_worker *share = NULL;
    for (size_t i = 0; i < task->size; i++) {
        struct member *member = task->setup.members->of_rank[task->setup.order->ranks.at[i]];
        if (!share || share->member != member) {
            share = ARRAY_PUSH(task->shares, task->share_count);
            *share = (struct task_worker){.member = member, .first = i};
        }
        share->count++;
    }
}

static cJSON *task_message(const struct task *task, const char *type)
{
    cJSON *message = message_create(type);
    json_add_text(message, "run", task->setup.run);
    json_add_integer(message, "task", task->setup.record.number);
    return message;
}

static cJSON *common_message(const struct task *task, size_t host_count)
{
    const struct task_order *order = task->setup.order;
    cJSON *message = task_message(task, "task");
    json_add_text(message, "step", task->setup.record.step);
    json_add_integer(message, "round", task->setup.record.round);
    json_add_integer(message, "attempt", task->setup.record.attempt);
    json_add_text(message, "space", task->space);
    json_add_text(message, "mask_key", task->setup.mask_key);
    json_add_text(message, "probe", order->probe->name);
    json_add(message, "params", order->params ? json_copy(order->params) : json_object());
    json_add(message, "env", step_whole_env(task->setup.step, order->env));
    json_add_flag(message, "clean_env", order->clean_env);
    json_add_number(message, "timeout", to_seconds(task->setup.flat_timeout));
    json_add_number(message, "patience", to_seconds(2 * task->setup.flat_timeout + RANK_PATIENCE));
    json_add_flag(message, "fresh", order->fresh);
    json_add_integer(message, "size", (int64_t)task->size);
    json_add_integer(message, "host_count", (int64_t)host_count);
    return message;
}

static int host_of(const struct task *task, const struct task_worker *share)
{
    return task->setup.members->cluster.ranks[share->member->first_rank].host;
}

static void send_task(const struct task *task)
{
    struct ranks hosts = {0};
    for (size_t i = 0; i < task->share_count; i++)
        ranks_add(&hosts, host_of(task, &task->shares[i]));
    for (const struct task_worker *share = task->shares; share < task->shares + task->share_count;
         share++) {
        cJSON *message = common_message(task, hosts.count);
        json_add_integer(message, "host_index", ranks_find(&hosts, host_of(task, share)));
        cJSON *ranks = json_add_array(message, "ranks");
        for (size_t i = share->first; i < share->first + share->count; i++) {
            int rank = task->setup.order->ranks.at[i];
            cJSON *entry = json_add_object(ranks, NULL);
            json_add_integer(entry, "local", rank - share->member->first_rank);
            json_add_integer(entry, "rank", rank);
            json_add_integer(entry, "task_rank", (int64_t)i);
            json_add_integer(entry, "rail", task->setup.members->cluster.ranks[rank].position);
        }
        worker_send(task->setup.env, share->member->worker, message);
    }
    ranks_free(&hosts);
}

struct task *task_start(const struct task_setup *setup)
{
    struct task *task = xcalloc(1, sizeof *task);
    task->setup = *setup;
    task->size = setup->order->ranks.count;
    task->ranks = xcalloc(task->size + 1, sizeof *task->ranks);
    task->started_at = task->progress_at = now(task);
    task->setting_up = task->size;
    divide_ranks(task);
    for (size_t i = 0; i < task->share_count; i++) {
        if (task->shares[i].member->worker->presence != WORKER_PRESENT)
            return task;
    }
    task->space = xasprintf("%s/%d", setup->run, setup->record.number);
    setup->env->io.open_space(setup->env->io.arg, task->space);
    send_task(task);
    return task;
}

void task_destroy(struct task *task)
{
    if (!task)
        return;
    const struct scheduler_env *env = task->setup.env;
    if (task->space) {
        for (size_t i = 0; task->succeeded < task->size && i < task->share_count; i++)
            worker_send(env, task->shares[i].member->worker, task_message(task, "stop"));
        env->io.drop_space(env->io.arg, task->space);
    }
    for (size_t i = 0; i < task->size; i++) {
        free(task->ranks[i].reason);
        rank_state_free(&task->ranks[i].state);
    }
    free(task->ranks);
    free(task->shares);
    free(task->space);
    free(task);
}

void task_alert(struct task *task)
{
    if (task->polled)
        return;
    task->polled = true;
    task->polled_at = now(task);
    task->culprits_shown_at = task->progress_at + CULPRITS_SHOW_WITHIN;
    for (struct task_worker *share = task->shares; share < task->shares + task->share_count;
         share++) {
        share->beats_at_poll = share->member->worker->beats;
        worker_send(task->setup.env, share->member->worker, message_create("poll"));
    }
}

void task_progressed(struct task *task)
{
    task->waited = 0;
    if (task->setting_up == 0)
        task->longest_pause = MAX_OF(task->longest_pause, now(task) - task->progress_at);
    task->progress_at = now(task);
}

bool task_rank_active(const struct task *task, int rank)
{
    return active_rank(task, rank) != NULL;
}

static bool is_setting_up(const struct task_rank *entry)
{
    return entry->state.activity == ACTIVITY_UNKNOWN || rank_state_is_setting_up(&entry->state);
}

static void replace_state(struct task *task, struct task_rank *entry, struct rank_state state)
{
    task->setting_up -= is_setting_up(entry);
    rank_state_free(&entry->state);
    entry->state = state;
    task->setting_up += is_setting_up(entry);
}

void task_rank_state(struct task *task, struct rank_state state)
{
    struct task_rank *entry = active_rank(task, state.rank);
    assert(entry);
    if (state.progress != entry->state.progress ||
        state.traffic - entry->state.traffic >= LEAST_TRAFFIC)
        task_progressed(task);
    if (state.frozen && !entry->state.frozen) {
        entry->at = now(task);
        task_alert(task);
    }
    replace_state(task, entry, state);
}

static void end_rank(struct task *task, struct task_rank *entry, enum rank_fate fate,
                     const char *reason)
{
    entry->ended = true;
    entry->fate = fate;
    entry->reason = reason ? xstrdup(reason) : NULL;
    entry->at = now(task);
    task->ended++;
    if (fate == FATE_FINISHED || fate == FATE_SKIPPED) {
        task->succeeded++;
        task_progressed(task);
    } else {
        task_alert(task);
    }
}

static enum rank_fate fate_of_status(const char *status)
{
    if (streq(status, "ok"))
        return FATE_FINISHED;
    if (streq(status, "skipped"))
        return FATE_SKIPPED;
    return streq(status, "died") ? FATE_DIED : FATE_ERROR;
}

void task_rank_ended(struct task *task, int rank, const cJSON *end)
{
    struct task_rank *entry = active_rank(task, rank);
    if (!entry)
        return;
    entry->code = json_choice(end, "code", error_code_names, ERROR_OTHER);
    end_rank(task, entry, fate_of_status(json_text(end, "status", NULL)),
             json_text(end, "reason", NULL));
    if (cJSON_IsObject(json_get(end, "state")))
        replace_state(task, entry, rank_state_from_json(json_get(end, "state")));
}

void task_rank_lost(struct task *task, int rank, const char *why)
{
    struct task_rank *entry = active_rank(task, rank);
    if (!entry)
        return;
    end_rank(task, entry, FATE_LOST, why);
    if (!task->return_by)
        task->return_by = now(task) + RETURN_PATIENCE;
}

bool task_rank_is_lost(const struct task *task, int rank)
{
    int position = ranks_find(&task->setup.order->ranks, rank);
    return position >= 0 && task->ranks[position].ended && task->ranks[position].fate == FATE_LOST;
}

bool task_all_ended(const struct task *task)
{
    return task->ended == task->size && now(task) >= task->return_by;
}

static enum rank_fate current_fate(const struct task_rank *entry, const struct worker *worker)
{
    if (entry->ended)
        return entry->fate;
    if (worker->presence != WORKER_PRESENT)
        return worker->presence == WORKER_LOST ? FATE_LOST : FATE_SILENT;
    return entry->state.frozen ? FATE_FROZEN : FATE_UNFINISHED;
}

/* The caller frees the array, which borrows from the task. */
static struct rank_outcome *list_outcomes(const struct task *task)
{
    struct rank_outcome *outcomes = xcalloc(task->size, sizeof *outcomes);
    for (size_t i = 0; i < task->size; i++) {
        const struct task_rank *entry = &task->ranks[i];
        const struct member *member = task->setup.members->of_rank[task->setup.order->ranks.at[i]];
        outcomes[i] = (struct rank_outcome){
            .fate = current_fate(entry, member->worker),
            .reason = entry->reason,
            .code = entry->code,
            .state = entry->state,
            .at = entry->ended || entry->state.frozen ? entry->at : now(task),
        };
    }
    return outcomes;
}

/* The deadline that it has run into, or 0. */
static int64_t find_missed_deadline(const struct task *task)
{
    const struct deadline *deadline = &task->setup.order->deadline;
    int64_t still_for = now(task) - task->progress_at;
    if (still_for < deadline->least)
        return 0;
    struct rank_outcome *ranks = list_outcomes(task);
    int64_t limit = deadline_limit(deadline, ranks, task->size);
    free(ranks);
    return still_for >= limit ? limit : 0;
}

static bool has_run_long_enough(const struct task *task)
{
    int64_t long_enough = task->setup.order->long_enough;
    if (!long_enough || task->setting_up > 0 || task->progress_at - task->started_at < long_enough)
        return false;
    int64_t setup = 0;
    for (size_t i = 0; i < task->size; i++)
        setup = MAX_OF(setup, task->ranks[i].state.setup_time);
    return task->progress_at - task->started_at - setup >= long_enough;
}

struct task_trouble {
    bool culprit; /* some rank's fate explains a failure */
    bool suspect; /* or would, if its agent's answer does not take it back */
    bool errors;
    bool in_doubt;   /* a rank that has not ended is not known to be alive */
    bool unanswered; /* an agent that is not yet silent owes an answer */
};

static struct task_trouble find_trouble(const struct task *task)
{
    struct task_trouble trouble = {0};
    for (const struct task_worker *share = task->shares; share < task->shares + task->share_count;
         share++) {
        const struct worker *worker = share->member->worker;
        for (size_t i = share->first; i < share->first + share->count; i++) {
            enum rank_fate fate = current_fate(&task->ranks[i], worker);
            trouble.culprit |= fate == FATE_DIED || fate == FATE_LOST;
            trouble.suspect |= fate == FATE_FROZEN || fate == FATE_SILENT;
            trouble.errors |= fate == FATE_ERROR;
            trouble.in_doubt |= fate == FATE_UNFINISHED && !task->ranks[i].state.beating;
            trouble.unanswered |= fate == FATE_UNFINISHED && worker->beats == share->beats_at_poll;
        }
    }
    return trouble;
}

bool task_review(struct task *task)
{
    if (now(task) < task->return_by)
        return false;
    if (!task->space || task_all_ended(task))
        return true;
    task->waited = find_missed_deadline(task);
    if (task->waited)
        task_alert(task);
    if (!task->polled) {
        task->cut_short = has_run_long_enough(task);
        return task->cut_short;
    }

    struct task_trouble trouble = find_trouble(task);
    int64_t waited = now(task) - task->polled_at;
    if (trouble.culprit)
        return !trouble.unanswered || waited >= POLL_PATIENCE;
    if (trouble.suspect)
        return waited >= POLL_PATIENCE;
    if (task->waited && !trouble.unanswered && !trouble.in_doubt)
        return true;
    if (trouble.errors || task->waited)
        return now(task) >= task->culprits_shown_at &&
               (!trouble.unanswered || waited >= CULPRITS_SHOW_WITHIN);
    task->polled = false;
    return false;
}

void task_report(const struct task *task, struct planner *planner, size_t index)
{
    struct rank_outcome *ranks = list_outcomes(task);
    const struct task_outcome outcome = {task->waited, ranks, task->progress_at - task->started_at,
                                         task->longest_pause, task->cut_short};
    planner_task_ended(planner, index, &outcome);
    free(ranks);
}

double task_fraction(const struct task *task)
{
    double sum = 0;
    for (size_t i = 0; i < task->size; i++) {
        const struct rank_state *state = &task->ranks[i].state;
        if (task->ranks[i].ended)
            sum += 1;
        else if (state->total > 0)
            sum += MIN_OF((double)state->done / (double)state->total, 1);
    }
    return sum / (double)task->size;
}
