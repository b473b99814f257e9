#include "daemon/run/scheduler.h"

#include <stdlib.h>

#include "daemon/run/run_tasks.h"
#include "daemon/run/session.h"
#include "daemon/run/skim.h"
#include "proto/util/log.h"

/* Of a longer gap between ticks, the rest was a stall. */
#define LONGEST_TICK MILLISECONDS(250)
/* A write that takes longer has failed, although it has not said so. */
#define LONGEST_COMMIT SECONDS(60)

struct scheduler {
    struct scheduler_env env;
    struct workers workers;
    struct queue queue;
    struct launches launches;
    LIST_HEAD(, session) sessions;
    int64_t last_tick;        /* on the caller's clock */
    int64_t now_at_last_tick; /* on ours */
    struct log_throttle refusals;
    struct skimmer skimmer;
};

struct scheduler *scheduler_create(const struct scheduler_io *io, const struct storage *storage,
                                   int64_t now)
{
    struct scheduler *scheduler = xcalloc(1, sizeof *scheduler);
    scheduler->env = (struct scheduler_env){.io = *io, .storage = *storage, .now = now};
    scheduler->workers.env = &scheduler->env;
    scheduler->queue.env = &scheduler->env;
    scheduler->queue.watches.env = &scheduler->env;
    scheduler->queue.workers = &scheduler->workers;
    scheduler->launches.queue = &scheduler->queue;
    scheduler->last_tick = scheduler->now_at_last_tick = now;
    return scheduler;
}

void scheduler_set_topology(struct scheduler *scheduler, const struct topology *topology)
{
    scheduler->queue.topology = scheduler->queue.watches.topology = topology;
}

static void session_destroy(struct session *session)
{
    struct watched_run *launched = watches_of_run(&session->queue->watches, session->launched);
    if (launched)
        launched->holders--;
    watcher_messages_disconnect(session);
    if (session->announced) {
        session->announced->awaited = false;
        launches_release(session->launches, session->announced);
    }
    if (session->limited_to)
        launches_release(session->launches, session->limited_to);
    cJSON_Delete(session->pending.reply);
    free(session->address);
    free(session);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    queue_clear(&scheduler->queue);
    workers_clear(&scheduler->workers);
    for (struct session *session = LIST_FIRST(&scheduler->sessions), *next; session;
         session = next) {
        next = LIST_NEXT(session, link);
        session_destroy(session);
    }
    free(scheduler->env.storage_error);
    free(scheduler);
}

static void set_clock(struct scheduler *scheduler, int64_t now)
{
    int64_t gap = now - scheduler->last_tick;
    scheduler->env.now =
        MAX_OF(scheduler->env.now, scheduler->now_at_last_tick + MIN_OF(gap, LONGEST_TICK));
    if (gap < SILENT_AFTER)
        return;
    MAP_FOREACH(entry, &scheduler->queue.runs)
        run_stalled(map_value(entry), gap);
}

void scheduler_resume(struct scheduler *scheduler, const struct interrupted_run *saved)
{
    queue_resume(&scheduler->queue, saved);
}

int scheduler_submit_own(struct scheduler *scheduler, const cJSON *request, struct error *err)
{
    MAP_FOREACH(entry, &scheduler->queue.runs) {
        const struct run *run = map_value(entry);
        if (run->submission.own && run->stage < RUN_CONCLUDING) {
            log_info("run %s stands in for the one that --plan asks for", run->name);
            return 0;
        }
    }
    cJSON *marked = json_copy(request);
    json_add_flag(marked, "own", true);
    char name[RUN_NAME_SIZE];
    struct buf text = {0};
    json_print(&text, marked);
    const struct message message = {"submit", marked, text.data, text.length};
    int status = queue_submit(&scheduler->queue, &message, name, err);
    buf_free(&text);
    cJSON_Delete(marked);
    return status;
}

int scheduler_check_launch(const struct scheduler *scheduler, const char *launch, const char *space,
                           struct error *err)
{
    return launches_check(&scheduler->launches, launch, space, err);
}

struct session *scheduler_opened(struct scheduler *scheduler, void *peer, const char *address,
                                 const char *launch)
{
    struct session *session = xcalloc(1, sizeof *session);
    session->queue = &scheduler->queue;
    session->launches = &scheduler->launches;
    session->limited_to = launch ? launches_hold(&scheduler->launches, launch) : NULL;
    session->peer = peer;
    session->address = xstrdup(address);
    LIST_INSERT_HEAD(&scheduler->sessions, session, link);
    return session;
}

static void refuse(struct scheduler *scheduler, struct session *session, bool is_worker,
                   const char *why)
{
    log_throttled(&scheduler->refusals, "refused %s: %s",
                  session->worker ? session->worker->host : session->address, why);
    cJSON *message = message_create(is_worker ? "refused" : "error");
    json_add_text(message, "error", why);
    message_send(&scheduler->env, session->peer, message);
    worker_messages_disconnect(session, why);
    watcher_messages_disconnect(session);
    session->closing = true;
    scheduler->env.io.close(session->peer, why);
}

static void dispatch(struct scheduler *scheduler, struct session *session,
                     const struct message *message)
{
    struct error err;
    int status = 0;
    if (streq(message->type, "watcher"))
        status = watcher_messages_join(session, message, &err);
    else if (session->watcher)
        watcher_messages_handle(session, message);
    else if (streq(message->type, "join"))
        status = worker_messages_join(session, message, &err);
    else if (session->worker)
        status = worker_messages_handle(session, message, &err);
    else if (session->limited_to)
        requests_reply_error(session, "this key only lets workers serve one run");
    else
        requests_handle(session, message);
    if (status < 0) {
        error_wrap(&err, "bad \"%s\" message", message->type);
        refuse(scheduler, session, true, err.text);
    }
}

void scheduler_line(struct scheduler *scheduler, struct session *session, const char *line,
                    size_t length, int64_t now)
{
    if (session->closing)
        return;
    set_clock(scheduler, now);
    struct error err;
    cJSON *parsed = NULL;
    const cJSON *body = skim(&scheduler->skimmer, line, length);
    if (!body)
        body = parsed = json_parse_limited(line, length, MAX_MESSAGE_VALUES, &err);
    struct message message = {json_text(body, "type", NULL), body, line, length};
    if (message.type) {
        dispatch(scheduler, session, &message);
    } else {
        if (body)
            error_set(&err, "it must be an object with a \"type\"");
        error_wrap(&err, "bad message");
        refuse(scheduler, session, session->worker || session->watcher, err.text);
    }
    cJSON_Delete(parsed);
}

void scheduler_closed(struct scheduler *scheduler, struct session *session, const char *why,
                      int64_t now)
{
    set_clock(scheduler, now);
    worker_messages_disconnect(session, why);
    LIST_REMOVE(session, link);
    session_destroy(session);
}

void scheduler_damaged(struct scheduler *scheduler, struct session *session, const char *space,
                       int64_t now)
{
    set_clock(scheduler, now);
    struct run *run = !session          ? queue_run_of_space(&scheduler->queue, space)
                      : session->worker ? session->worker->run
                                        : NULL;
    if (run)
        run_connection_damaged(run);
}

static void advance(struct scheduler *scheduler)
{
    launches_advance(&scheduler->launches);
    queue_advance(&scheduler->queue);
    struct session *session;
    LIST_FOREACH(session, &scheduler->sessions, link) {
        if (session->pending.kind != PENDING_NOTHING)
            requests_settle(session);
        if (session->limited_to && !session->closing &&
            launch_grant_expired(session->limited_to, scheduler->env.now))
            refuse(scheduler, session, true, "its key was for one run, which is over");
    }
}

static void on_unheard(struct worker *worker)
{
    if (worker->run)
        run_member_unheard(worker->run, worker->member);
}

void scheduler_tick(struct scheduler *scheduler, int64_t now)
{
    set_clock(scheduler, now);
    scheduler->last_tick = now;
    scheduler->now_at_last_tick = scheduler->env.now;
    workers_tick(&scheduler->workers, on_unheard);
    queue_admit(&scheduler->queue);

    const struct scheduler_env *env = &scheduler->env;
    if (!env->storage_error && env->committed < env->awaited &&
        env->now - env->awaited_since >= LONGEST_COMMIT)
        scheduler_storage_failed(scheduler, "a write to the database hangs; check its disk", now);
    advance(scheduler);
}

void scheduler_stored(struct scheduler *scheduler, const char *id, int64_t seq)
{
    struct worker *worker = workers_find(&scheduler->workers, id);
    if (!worker)
        return;
    worker->stored_seq = seq;
    worker_acknowledge(&scheduler->env, worker);
}

void scheduler_committed(struct scheduler *scheduler, uint64_t ticket, int64_t now)
{
    struct scheduler_env *env = &scheduler->env;
    set_clock(scheduler, now);
    env->committed = ticket;
    env->awaited_since = env->now;
    if (env->storage_error)
        log_info("the database can be written again, and nothing was lost");
    free(env->storage_error);
    env->storage_error = NULL;
    workers_resume_paused(&scheduler->workers);
    advance(scheduler);
}

void scheduler_storage_failed(struct scheduler *scheduler, const char *why, int64_t now)
{
    struct scheduler_env *env = &scheduler->env;
    set_clock(scheduler, now);
    if (!env->storage_error) {
        log_error("%s", why);
        env->storage_failed_at = env->now;
    }
    free(env->storage_error);
    env->storage_error = xstrdup(why);
    advance(scheduler);
}

int scheduler_status(struct scheduler *scheduler, const char *run, const char *pool,
                     struct buf *out, struct error *err)
{
    struct run_query query = {.name = run, .pool = run ? NULL : pool};
    return queue_status(&scheduler->queue, &query, false, out, err);
}

void scheduler_jobs(struct scheduler *scheduler, struct buf *out)
{
    watches_print_results(&scheduler->queue.watches, out);
}
