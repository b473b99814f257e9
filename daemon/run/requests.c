#include "daemon/run/session.h"

#include <inttypes.h>
#include <limits.h>

#include "proto/util/log.h"
#include "proto/util/text.h"

enum {
    MAX_HOLD_SECONDS = 3600,
    DEFAULT_RUNS_LISTED = 50,
    MAX_RUNS_LISTED = 10000,
    MAX_REASON_LENGTH = 500,
    MAX_USER_LENGTH = 256,
};

static struct scheduler_env *env_of(const struct session *session)
{
    return session->queue->env;
}

static void reply(struct session *session, cJSON *message)
{
    message_send(env_of(session), session->peer, message);
}

static void reply_text(struct session *session, const struct buf *text)
{
    env_of(session)->io.send(session->peer, text->data, text->length);
}

void requests_reply_error(struct session *session, const char *why)
{
    cJSON *message = message_create("error");
    json_add_text(message, "error", why);
    reply(session, message);
}

/* For a reply that promises a change: the promise must outlive a crash. */
static void reply_after_commit(struct session *session, cJSON *message)
{
    struct scheduler_env *env = env_of(session);
    session->pending = (struct pending){
        .kind = PENDING_COMMIT,
        .ticket = scheduler_env_commit(env),
        .reply = message,
    };
    env->io.pause(session->peer, true);
}

static void reply_with_run(struct session *session, const char *run)
{
    cJSON *message = message_create("reply");
    json_add_text(message, "run", run);
    reply_after_commit(session, message);
}

static int reply_status(struct session *session, const struct run_query *query, bool brief,
                        struct error *err)
{
    struct buf text = {0};
    buf_puts(&text, "{\"type\":\"reply\",\"result\":");
    int status = queue_status(session->queue, query, brief, &text, err);
    buf_puts(&text, "}");
    if (status == 0)
        reply_text(session, &text);
    buf_free(&text);
    return status;
}

/* The run that the request names, or else its pool's latest. */
static struct run_query query_of(const cJSON *request)
{
    const char *name = json_text(request, "run", NULL);
    return (struct run_query){.name = name,
                              .pool = name ? NULL : json_text(request, "pool", "default")};
}

static int find_run(const struct session *session, const cJSON *request, struct found_run *found,
                    struct error *err)
{
    struct run_query query = query_of(request);
    int count = queue_find(session->queue, &query, found, err);
    if (count == 0 && query.name)
        return error_set(err, "there is no run \"%s\"; `pgctl runs` lists them", query.name);
    if (count == 0)
        return error_set(err, "pool \"%s\" has had no run", query.pool);
    return MIN_OF(count, 0);
}

static int on_submit(struct session *session, const struct message *request, struct error *err)
{
    char name[RUN_NAME_SIZE];
    if (queue_submit(session->queue, request, name, err) < 0)
        return -1;
    /* Now, since its workers may report before the next tick. */
    launches_advance(session->launches);
    reply_with_run(session, name);
    text_copy(session->pending.run, sizeof session->pending.run, name);
    return 0;
}

static int on_launch(struct session *session, const struct message *request, struct error *err)
{
    const char *token = json_text(request->body, "token", NULL);
    if (!token || strlen(token) > MAX_TOKEN_LENGTH || session->announced)
        return error_set(err, "a connection may announce one launch, by its \"token\"");
    session->announced = launches_announce(session->launches, token,
                                           json_text(request->body, "pool", "default"), err);
    if (!session->announced)
        return -1;
    reply(session, message_create("reply"));
    return 0;
}

static int on_watch(struct session *session, const struct message *request, struct error *err)
{
    struct queue *queue = session->queue;
    const cJSON *body = request->body;
    const struct watch_identity identity = {
        json_text(body, "pool", "default"), json_text(body, "job", ""), "",
        json_text(body, "token", NULL), json_text(body, "command", NULL)};
    if (job_check_name(identity.job, err) < 0 || workers_check_pool(identity.pool, err) < 0)
        return -1;
    if (*session->launched || (identity.token && strlen(identity.token) > MAX_TOKEN_LENGTH))
        return error_set(err, "a connection may watch one job, with a \"token\" of up to %d bytes",
                         MAX_TOKEN_LENGTH);
    struct watched_run *watch = watches_of_token(&queue->watches, identity.token);
    const struct watched_run *namesake = watch ? NULL : watches_find(&queue->watches, &identity);
    if (namesake)
        return error_set(
            err, "job \"%s\" is still being watched, as run %s; choose another name with --job",
            identity.job, namesake->name);
    if (!watch && !(watch = queue_watch(queue, &identity, err)))
        return -1;
    watch->holders++;
    text_copy(session->launched, sizeof session->launched, watch->name);
    reply_with_run(session, watch->name);
    return 0;
}

static int on_status(struct session *session, const struct message *request, struct error *err)
{
    struct run_query query = query_of(request->body);
    struct found_run found;
    bool brief = json_flag(request->body, "brief");
    double hold = json_number(request->body, "hold", 0);
    if (hold > 0 && queue_find(session->queue, &query, &found, err) > 0 && !found.done) {
        session->pending = (struct pending){
            .kind = PENDING_STATUS,
            .brief = brief,
            .deadline = env_of(session)->now + from_seconds(MIN_OF(hold, MAX_HOLD_SECONDS)),
        };
        text_copy(session->pending.run, sizeof session->pending.run, found.name);
        return 0;
    }
    return reply_status(session, &query, brief, err);
}

static int on_cancel(struct session *session, const struct message *request, struct error *err)
{
    struct found_run found;
    if (find_run(session, request->body, &found, err) < 0)
        return -1;
    struct run *run = queue_live(session->queue, found.name);
    if (run)
        run_abandon(run, "cancelled");
    struct watched_run *watch = watches_of_run(&session->queue->watches, found.name);
    int exit_status = json_int(request->body, "exit_status", -1);
    if (watch)
        watch_conclude(&session->queue->watches, watch, exit_status < 0 ? "cancelled" : NULL,
                       exit_status);
    reply_with_run(session, found.name);
    return 0;
}

static int on_runs(struct session *session, const struct message *request, struct error *err)
{
    const struct storage *storage = &env_of(session)->storage;
    struct history_query query = {
        .pool = json_text(request->body, "pool", NULL),
        .host = json_text(request->body, "host", NULL),
        .gpu = json_text(request->body, "gpu", NULL),
        .limit = json_int(request->body, "limit", DEFAULT_RUNS_LISTED),
        .before = json_integer(request->body, "before", INT64_MAX),
    };
    if (query.limit < 1 || query.limit > MAX_RUNS_LISTED)
        return error_set(err, "\"limit\" must be from 1 to %d", MAX_RUNS_LISTED);
    cJSON *message = message_create("reply");
    if (storage->list_runs(storage->arg, &query, message, err) < 0) {
        cJSON_Delete(message);
        return -1;
    }
    reply(session, message);
    return 0;
}

static int on_hosts(struct session *session, const struct message *request, struct error *err)
{
    const struct storage *storage = &env_of(session)->storage;
    const char *names = json_text(request->body, "host", NULL);
    struct hostlist wanted = {0};
    if (names && hostlist_parse(names, &wanted, err) < 0)
        return error_wrap(err, "\"host\"");
    cJSON *message = message_create("reply");
    storage->list_hosts(storage->arg, names ? &wanted : NULL, message);
    hostlist_free(&wanted);
    reply(session, message);
    return 0;
}

static int on_clear(struct session *session, const struct message *request, struct error *err)
{
    const struct scheduler_env *env = env_of(session);
    const char *reason = json_text(request->body, "reason", "");
    const char *user = json_text(request->body, "user", "an operator");
    if (!reason[strspn(reason, " \t\r\n")] || strlen(reason) > MAX_REASON_LENGTH)
        return error_set(err, "give a reason, of at most %d bytes", MAX_REASON_LENGTH);
    if (strlen(user) > MAX_USER_LENGTH)
        return error_set(err, "\"user\" may have at most %d bytes", MAX_USER_LENGTH);
    if (env->storage_error)
        return error_set(err, "%s", env->storage_error);
    struct hostlist names;
    if (hostlist_parse(json_text(request->body, "host", ""), &names, err) < 0)
        return error_wrap(err, "\"host\"");

    char now[CLOCK_TEXT_SIZE];
    clock_format(env->io.wall_clock(env->io.arg), now);
    const struct clearance word = {now, (char *)user, (char *)reason};
    bool forget = json_flag(request->body, "forget");
    struct strings closed = {0};
    int status = env->storage.clear_hosts(env->storage.arg, &names, &word, forget, &closed, err);
    if (status == 0) {
        cJSON *message = message_create("reply");
        hostlist_to_json(message, "cleared", &closed);
        if (closed.count > 0)
            log_info("%s %s %s: %s", user, forget ? "removed" : "cleared",
                     json_text(message, "cleared", ""), reason);
        reply_after_commit(session, message);
    }
    strings_free(&closed);
    hostlist_free(&names);
    return status;
}

static int on_rows(struct session *session, const struct message *request, struct error *err)
{
    const struct storage *storage = &env_of(session)->storage;
    struct found_run found;
    if (find_run(session, request->body, &found, err) < 0)
        return -1;
    struct buf text = {0};
    buf_puts(&text, "{\"type\":\"reply\",\"rows\":");
    int64_t next =
        storage->read_rows(storage->arg, found.name, json_text(request->body, "step", NULL),
                           json_integer(request->body, "after", 0), &text, err);
    if (next > 0)
        buf_printf(&text, ",\"next\":%" PRId64, next);
    buf_puts(&text, "}");
    if (next >= 0)
        reply_text(session, &text);
    buf_free(&text);
    return next < 0 ? -1 : 0;
}

static int on_prune(struct session *session, const struct message *request, struct error *err)
{
    const struct scheduler_env *env = env_of(session);
    bool by_count = json_get(request->body, "keep"), by_age = json_get(request->body, "older_than");
    int keep = by_count ? json_int(request->body, "keep", -1) : 0;
    double age = by_age ? json_number(request->body, "older_than", -1) : 0;
    if ((!by_count && !by_age) || keep < 0 || !(age >= 0))
        return error_set(err, "give \"keep\" (a count) or \"older_than\" (seconds), not below 0");
    if (env->storage_error)
        return error_set(err, "%s", env->storage_error);
    int64_t wall = env->io.wall_clock(env->io.arg);
    int64_t before = by_age ? wall - from_seconds(MIN_OF(age, to_seconds(wall))) : INT64_MAX;
    cJSON *message = message_create("reply"), *runs = json_add_array(message, "runs");
    int removed = env->storage.prune(env->storage.arg, keep, before, runs, err);
    if (removed < 0) {
        cJSON_Delete(message);
        return -1;
    }
    json_add_integer(message, "removed", removed);
    reply_after_commit(session, message);
    return 0;
}

static int on_store(struct session *session, const struct message *request, struct error *err)
{
    const struct scheduler_io *io = &env_of(session)->io;
    cJSON *message = io->store_request(io->arg, request->body, err);
    if (!message)
        return -1;
    if (!json_get(message, "type"))
        json_add_text(message, "type", "reply");
    reply(session, message);
    return 0;
}

static const struct request {
    const char *type;
    int (*handle)(struct session *session, const struct message *request, struct error *err);
} requests[] = {
    {"submit", on_submit}, {"status", on_status}, {"cancel", on_cancel}, {"runs", on_runs},
    {"rows", on_rows},     {"prune", on_prune},   {"store", on_store},   {"launch", on_launch},
    {"watch", on_watch},   {"hosts", on_hosts},   {"clear", on_clear},   {0},
};

static void settle_status(struct session *session)
{
    struct error err;
    session->pending.kind = PENDING_NOTHING;
    if (reply_status(session, &(struct run_query){.name = session->pending.run},
                     session->pending.brief, &err) < 0)
        requests_reply_error(session, err.text);
}

static void settle_commit(struct session *session)
{
    const struct scheduler_env *env = env_of(session);
    struct pending *pending = &session->pending;
    if (env->committed >= pending->ticket) {
        reply(session, pending->reply);
    } else {
        /* Whoever submitted it is told that it failed, so it must not start later. */
        struct run *run = queue_live(session->queue, pending->run);
        if (run && run->saved_ticket > env->committed)
            run_abandon(run, env->storage_error);
        requests_reply_error(session, env->storage_error);
        cJSON_Delete(pending->reply);
    }
    *pending = (struct pending){0};
    env->io.pause(session->peer, false);
}

/* Whoever launched a job holds a status only for its wrappers' last reports. */
static bool has_heard_all(const struct session *session)
{
    const struct watched_run *watch = watches_of_run(&session->queue->watches, session->launched);
    return watch && streq(session->launched, session->pending.run) &&
           job_is_over(watch->job, env_of(session)->now);
}

void requests_settle(struct session *session)
{
    const struct scheduler_env *env = env_of(session);
    const struct pending *pending = &session->pending;
    if (pending->kind == PENDING_STATUS) {
        if (queue_is_done(session->queue, pending->run) || has_heard_all(session) ||
            env->now >= pending->deadline)
            settle_status(session);
    } else if (pending->kind == PENDING_COMMIT) {
        if (env->committed >= pending->ticket || env->storage_error)
            settle_commit(session);
    }
}

void requests_handle(struct session *session, const struct message *message)
{
    /* A further request cuts a hold short, so that a `cancel` need not wait for it. */
    if (session->pending.kind == PENDING_STATUS)
        settle_status(session);

    const struct request *request = requests;
    while (request->type && !streq(request->type, message->type))
        request++;
    struct error err;
    int status = request->type
                     ? request->handle(session, message, &err)
                     : error_unknown(&err, "request", message->type, requests, sizeof requests[0]);
    if (status < 0)
        requests_reply_error(session, err.text);
}
