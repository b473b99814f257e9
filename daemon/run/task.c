/* When one rank fails, every other rank of its task soon fails too, and often says so first. So
 * the first sign of trouble does not end a task: it makes the daemon poll the task's agents, and
 * wait for as long as the evidence needs.
 *
 *     a rank died or is frozen, an agent is lost or silent    until the polls are answered
 *     only errors, or no progress       also until a frozen rank or silent agent would have shown
 *
 * A suspicion that the answers do not bear out is dropped, and the task goes on. */
#include "daemon/run/task.h"

#include <stdlib.h>

/* How long a known culprit's report waits for its victims' agents. */
#define POLL_PATIENCE MILLISECONDS(400)
/* By this long after it last moved, a frozen rank or a silent agent is known for what it is. */
#define CULPRITS_SHOW_WITHIN (SILENT_AFTER + MILLISECONDS(500))

struct task_rank {
    bool ended, frozen;
    enum rank_fate fate; /* once ended */
    char *reason;
    char *last_words; /* its `end` message */
    int64_t at;       /* when it ended or froze */
    double progress, fraction;
};

/* A worker's share of the task: `count` ranks from task rank `first`. */
struct crew {
    struct member *member;
    size_t first, count;
    uint64_t beats_at_poll;
};

struct task {
    struct task_brief brief;
    char *space; /* NULL if the orders never went out */
    struct task_rank *ranks;
    size_t size, ended, succeeded;
    struct crew *crews;
    size_t crew_count;
    int64_t progress_at;
    bool polled;
    int64_t polled_at, culprits_shown_at;
};

static int64_t now(const struct task *task)
{
    return task->brief.context->now;
}

static struct task_rank *active_rank(const struct task *task, int rank)
{
    int position = ranks_find(&task->brief.order->ranks, rank);
    return position < 0 || task->ranks[position].ended ? NULL : &task->ranks[position];
}

static void form_crews(struct task *task)
{
    struct crew *crew = NULL;
    for (size_t i = 0; i < task->size; i++) {
        struct member *member = task->brief.lineup->member_of[task->brief.order->ranks.at[i]];
        if (!crew || crew->member != member) {
            crew = ARRAY_PUSH(task->crews, task->crew_count);
            *crew = (struct crew){.member = member, .first = i};
        }
        crew->count++;
    }
}

static cJSON *task_message(const struct task *task, const char *type)
{
    cJSON *message = message_create(type);
    json_add_text(message, "run", task->brief.run);
    json_add_integer(message, "task", task->brief.record.number);
    return message;
}

static cJSON *common_orders(const struct task *task, size_t host_count)
{
    const struct task_order *order = task->brief.order;
    cJSON *message = task_message(task, "task");
    json_add_text(message, "step", task->brief.record.step);
    json_add_integer(message, "round", task->brief.record.round);
    json_add_integer(message, "attempt", task->brief.record.attempt);
    json_add_text(message, "space", task->space);
    json_add_text(message, "probe", order->probe->name);
    json_add(message, "params", order->params ? json_copy(order->params) : json_object());
    json_add(message, "env", order->env ? json_copy(order->env) : json_object());
    json_add_flag(message, "clean_env", order->clean_env);
    json_add_number(message, "timeout", to_seconds(order->timeout));
    json_add_integer(message, "size", (int64_t)task->size);
    json_add_integer(message, "host_count", (int64_t)host_count);
    return message;
}

static int host_of(const struct task *task, const struct crew *crew)
{
    return task->brief.lineup->world.ranks[crew->member->first_rank].host;
}

static void send_orders(const struct task *task)
{
    struct ranks hosts = {0};
    for (size_t i = 0; i < task->crew_count; i++)
        ranks_add(&hosts, host_of(task, &task->crews[i]));
    for (const struct crew *crew = task->crews; crew < task->crews + task->crew_count; crew++) {
        cJSON *message = common_orders(task, hosts.count);
        json_add_integer(message, "host_index", ranks_find(&hosts, host_of(task, crew)));
        cJSON *ranks = json_add_array(message, "ranks");
        for (size_t i = crew->first; i < crew->first + crew->count; i++) {
            int rank = task->brief.order->ranks.at[i];
            cJSON *entry = json_add_object(ranks, NULL);
            json_add_integer(entry, "local", rank - crew->member->first_rank);
            json_add_integer(entry, "rank", rank);
            json_add_integer(entry, "task_rank", (int64_t)i);
            json_add_integer(entry, "rail", task->brief.lineup->world.ranks[rank].rail);
        }
        worker_send(task->brief.context, crew->member->worker, message);
    }
    ranks_free(&hosts);
}

struct task *task_start(const struct task_brief *brief)
{
    struct task *task = xcalloc(1, sizeof *task);
    task->brief = *brief;
    task->size = brief->order->ranks.count;
    task->ranks = xcalloc(task->size + 1, sizeof *task->ranks);
    task->progress_at = now(task);
    form_crews(task);
    for (size_t i = 0; i < task->crew_count; i++) {
        if (task->crews[i].member->worker->presence != WORKER_PRESENT)
            return task;
    }
    task->space = xasprintf("%s/%d", brief->run, brief->record.number);
    brief->context->ops.open_space(brief->context->ops.arg, task->space);
    send_orders(task);
    return task;
}

void task_destroy(struct task *task)
{
    if (!task)
        return;
    const struct context *context = task->brief.context;
    if (task->space) {
        for (size_t i = 0; task->succeeded < task->size && i < task->crew_count; i++)
            worker_send(context, task->crews[i].member->worker, task_message(task, "stop"));
        context->ops.drop_space(context->ops.arg, task->space);
    }
    for (size_t i = 0; i < task->size; i++) {
        free(task->ranks[i].reason);
        free(task->ranks[i].last_words);
    }
    free(task->ranks);
    free(task->crews);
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
    for (struct crew *crew = task->crews; crew < task->crews + task->crew_count; crew++) {
        crew->beats_at_poll = crew->member->worker->beats;
        worker_send(task->brief.context, crew->member->worker, message_create("poll"));
    }
}

void task_progressed(struct task *task)
{
    task->progress_at = now(task);
}

bool task_rank_active(const struct task *task, int rank)
{
    return active_rank(task, rank) != NULL;
}

void task_rank_state(struct task *task, int rank, const cJSON *state)
{
    struct task_rank *entry = active_rank(task, rank);
    if (!entry)
        return;
    double progress = json_number(state, "progress", 0);
    if (progress != entry->progress)
        task_progressed(task);
    entry->progress = progress;
    double done = json_number(state, "done", 0), total = json_number(state, "total", 0);
    entry->fraction = done > 0 && total > 0 ? MIN_OF(done / total, 1) : 0;

    bool frozen = json_flag(state, "frozen");
    if (frozen && !entry->frozen) {
        entry->at = now(task);
        task_alert(task);
    }
    entry->frozen = frozen;
}

static void end_rank(struct task *task, struct task_rank *entry, enum rank_fate fate,
                     const char *reason)
{
    entry->ended = true;
    entry->fate = fate;
    entry->reason = reason ? xstrdup(reason) : NULL;
    entry->at = now(task);
    entry->fraction = 1;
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

void task_rank_ended(struct task *task, int rank, const cJSON *end, const char *line, size_t length)
{
    struct task_rank *entry = active_rank(task, rank);
    if (!entry)
        return;
    entry->last_words = xstrndup(line, length);
    end_rank(task, entry, fate_of_status(json_text(end, "status", NULL)),
             json_text(end, "reason", NULL));
}

void task_rank_lost(struct task *task, int rank, const char *why)
{
    struct task_rank *entry = active_rank(task, rank);
    if (entry)
        end_rank(task, entry, FATE_LOST, why);
}

bool task_all_ended(const struct task *task)
{
    return task->ended == task->size;
}

static enum rank_fate current_fate(const struct task_rank *entry, const struct worker *worker)
{
    if (entry->ended)
        return entry->fate;
    if (worker->presence != WORKER_PRESENT)
        return worker->presence == WORKER_LOST ? FATE_LOST : FATE_SILENT;
    return entry->frozen ? FATE_FROZEN : FATE_UNFINISHED;
}

static bool timed_out(const struct task *task)
{
    return now(task) - task->progress_at >= task->brief.order->timeout;
}

struct evidence {
    bool culprit;  /* some rank's fate explains a failure */
    bool doubtful; /* or would, if its agent's answer does not take it back */
    bool errors;
    bool unanswered; /* an agent that is not yet silent owes an answer */
};

static struct evidence weigh(const struct task *task)
{
    struct evidence evidence = {0};
    for (const struct crew *crew = task->crews; crew < task->crews + task->crew_count; crew++) {
        const struct worker *worker = crew->member->worker;
        for (size_t i = crew->first; i < crew->first + crew->count; i++) {
            enum rank_fate fate = current_fate(&task->ranks[i], worker);
            evidence.culprit |= fate == FATE_DIED || fate == FATE_LOST;
            evidence.doubtful |= fate == FATE_FROZEN || fate == FATE_SILENT;
            evidence.errors |= fate == FATE_ERROR;
            evidence.unanswered |= fate == FATE_UNFINISHED && worker->beats == crew->beats_at_poll;
        }
    }
    return evidence;
}

bool task_review(struct task *task)
{
    if (!task->space || task_all_ended(task))
        return true;
    if (timed_out(task))
        task_alert(task);
    if (!task->polled)
        return false;

    struct evidence evidence = weigh(task);
    int64_t waited = now(task) - task->polled_at;
    if (evidence.culprit)
        return !evidence.unanswered || waited >= POLL_PATIENCE;
    if (evidence.doubtful)
        return waited >= POLL_PATIENCE;
    if (evidence.errors || timed_out(task))
        return now(task) >= task->culprits_shown_at &&
               (!evidence.unanswered || waited >= CULPRITS_SHOW_WITHIN);
    task->polled = false;
    return false;
}

/* Parses the text, and leaves the tree to `keep`. */
static cJSON *revive(const char *text, cJSON *keep)
{
    struct error ignored;
    cJSON *message = text ? json_parse(text, strlen(text), &ignored) : NULL;
    return message ? json_add(keep, NULL, message) : NULL;
}

static const cJSON *state_in_beat(const struct task *task, const cJSON *beat, int rank)
{
    const cJSON *state;
    cJSON_ArrayForEach(state, json_get(beat, "ranks")) {
        if (json_int(state, "rank", -1) == rank &&
            json_int(state, "task", -1) == task->brief.record.number)
            return state;
    }
    return NULL;
}

static void describe_crew(const struct task *task, const struct crew *crew,
                          struct rank_outcome *outcomes, cJSON *keep)
{
    const struct worker *worker = crew->member->worker;
    /* States explain failures. At 16,384 ranks they are too dear to parse for nothing. */
    bool failed = task->succeeded < task->size;
    const cJSON *beat = failed ? revive(worker->last_beat.data, keep) : NULL;
    for (size_t i = crew->first; i < crew->first + crew->count; i++) {
        const struct task_rank *entry = &task->ranks[i];
        const cJSON *state = failed ? json_get(revive(entry->last_words, keep), "state") : NULL;
        outcomes[i] = (struct rank_outcome){
            .fate = current_fate(entry, worker),
            .reason = entry->reason,
            .state = cJSON_IsObject(state)
                         ? state
                         : state_in_beat(task, beat, task->brief.order->ranks.at[i]),
            .at = entry->ended || entry->frozen ? entry->at : now(task),
        };
    }
}

void task_report(const struct task *task, struct inquiry *inquiry, size_t index)
{
    struct rank_outcome *ranks = xcalloc(task->size + 1, sizeof *ranks);
    cJSON *keep = json_array();
    for (size_t i = 0; i < task->crew_count; i++)
        describe_crew(task, &task->crews[i], ranks, keep);
    struct task_outcome outcome = {.timed_out = timed_out(task), .ranks = ranks};
    inquiry_task_ended(inquiry, index, &outcome);
    cJSON_Delete(keep);
    free(ranks);
}

double task_fraction(const struct task *task)
{
    double sum = 0;
    for (size_t i = 0; i < task->size; i++)
        sum += task->ranks[i].fraction;
    return task->size ? sum / (double)task->size : 1;
}
