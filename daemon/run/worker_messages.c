#include "daemon/run/session.h"

#include "daemon/run/run_tasks.h"
#include "proto/util/log.h"

void worker_messages_disconnect(struct session *session, const char *why)
{
    static struct log_throttle throttle;
    struct worker *worker = session->worker;
    if (!worker)
        return;
    session->worker = NULL;
    if (!worker->retired)
        log_throttled(&throttle, "lost the worker on %s: %s", worker->host, why);
    workers_detach(session->queue->workers, worker);
    if (worker->run)
        run_member_lost(worker->run, worker->member, why);
}

/* A worker may have missed the end of its run, and with --once it needs the exit status. */
static void welcome(struct session *session, const char *its_run)
{
    const struct scheduler_env *env = session->queue->env;
    struct worker *worker = session->worker;
    struct found_run found;
    struct error ignored;
    bool missed_end =
        its_run && !worker->run && !session->limited_to &&
        queue_find(session->queue, &(struct run_query){.name = its_run}, &found, &ignored) > 0 &&
        found.done;

    cJSON *message = message_create("welcome");
    if (worker->run || missed_end)
        json_add_text(message, "run", missed_end ? its_run : worker->run->name);
    worker_send(env, worker, message);
    worker_acknowledge(env, worker);
    if (missed_end)
        worker_release(env, worker, its_run, found.exit_status);
}

static void log_devices(const struct worker *worker)
{
    static struct log_throttle throttle;
    if (worker->error)
        log_throttled(&throttle, "%s cannot run anything: %s", worker->host, worker->error);
    else if (!worker->starting)
        log_info("%s has %d %s rank%s", worker->host, worker->rank_count, worker->backend,
                 worker->rank_count == 1 ? "" : "s");
}

/* A worker's id is no secret, so a launch key must not take another's place by giving it. */
static int check_launched(const struct session *session, const cJSON *join, struct error *err)
{
    const struct launch_grant *grant = session->limited_to;
    const struct storage *storage = &session->queue->env->storage;
    const char *id = json_text(join, "worker", "");
    const struct worker *known = workers_find(session->queue->workers, id);
    bool is_its_own = known ? streq(known->launch, grant->token) ||
                                  (known->run && streq(known->run->submission.token, grant->token))
                            : storage->stored_seq(storage->arg, id, err) == 0;
    if (grant->ended || !is_its_own || !streq(json_text(join, "pool", "default"), grant->pool))
        return error_set(err, "its key is for the workers of one run, in pool %s", grant->pool);
    return 0;
}

int worker_messages_join(struct session *session, const struct message *message, struct error *err)
{
    if (session->worker)
        return error_set(err, "this connection has already joined");
    if (session->limited_to && check_launched(session, message->body, err) < 0)
        return -1;
    struct worker *worker = workers_register(session->queue->workers, message->body, err);
    if (!worker || worker_take_devices(session->queue->env, worker, message->body, err) < 0)
        return -1;
    if (worker->session) {
        /* It gave up on a connection whose end has not reached us. */
        static const char why[] = "it had to connect again";
        struct session *stale = worker->session;
        worker_messages_disconnect(stale, why);
        stale->closing = true;
        session->queue->env->io.close(stale->peer, why);
    }
    session->worker = worker;
    worker_take_slurm_job(worker, message->body);
    text_replace(&worker->launch, session->limited_to ? session->limited_to->token : NULL);
    workers_attach(session->queue->workers, worker, session, session->peer, session->address);
    log_info("%s joined pool %s from %s", worker->host, worker->pool, worker->address);
    log_devices(worker);
    queue_worker_joined(session->queue, worker);
    welcome(session, json_text(message->body, "run", NULL));
    if (worker->run)
        run_member_back(worker->run, worker->member);
    return 0;
}

static int on_devices(struct session *session, const struct message *message, struct error *err)
{
    if (worker_take_devices(session->queue->env, session->worker, message->body, err) < 0)
        return -1;
    log_devices(session->worker);
    session->queue->stale = true;
    return 0;
}

static void on_beat(struct worker *worker, const struct message *message)
{
    worker->beats += !json_flag(message->body, "reading"); /* else it has more to tell a poll */
    worker_take_slurm_job(worker, message->body);
    if (!worker->run)
        return;
    run_note_slurm_job(worker->run, worker->member);
    const cJSON *first = cJSON_GetArrayItem(json_get(message->body, "ranks"), 0);
    const char *phase = json_text(first, "phase", NULL);
    cJSON_Delete(worker->phase);
    worker->phase = phase ? cJSON_CreateString(phase) : NULL;
    run_beat(worker->run, worker->member, message->body);
}

static void on_row(struct worker *worker, const struct message *message)
{
    run_row(worker->run, worker->member, message->body);
}

static void on_end(struct worker *worker, const struct message *message)
{
    run_rank_ended(worker->run, worker->member, message->body);
    /* The next round need not wait for a tick. */
    if (worker->run->tasks_left == 0)
        run_advance(worker->run);
}

static void on_inventory(struct worker *worker, const struct message *message)
{
    members_take_inventory(worker->run->members, worker->member, message->line, message->length);
}

/* The messages that carry a `seq`. */
static const struct numbered_message {
    const char *type;
    enum delivery_kind kind;
    void (*handle)(struct worker *worker, const struct message *message);
} numbered_messages[] = {
    {"row", DELIVERY_ROW, on_row},
    {"end", DELIVERY_OTHER, on_end},
    {"inventory", DELIVERY_INVENTORY, on_inventory},
};

static int check_delivery(const struct delivery *delivery, const cJSON *body, struct error *err)
{
    if (delivery->seq < 1 || !delivery->run)
        return error_set(err, "it needs a \"run\", and a \"seq\" above 0");
    if (delivery->kind != DELIVERY_OTHER && !cJSON_IsObject(json_get(body, "data")))
        return error_set(err, "\"data\" must be an object");
    if (delivery->kind == DELIVERY_ROW &&
        (delivery->task < 0 || delivery->rank < 0 || !json_text(body, "table", NULL)))
        return error_set(err, "it needs a \"task\", a \"rank\" and a \"table\"");
    return 0;
}

static int receive(struct session *session, const struct numbered_message *kind,
                   const struct message *message, struct error *err)
{
    struct scheduler_env *env = session->queue->env;
    struct worker *worker = session->worker;
    struct delivery delivery = {
        .worker = worker->id,
        .host = worker->host,
        .run = json_text(message->body, "run", NULL),
        .seq = json_integer(message->body, "seq", 0),
        .kind = kind->kind,
        .task = json_int(message->body, "task", -1),
        .rank = json_int(message->body, "rank", -1),
        .line = message->line,
        .length = message->length,
    };
    if (check_delivery(&delivery, message->body, err) < 0)
        return -1;
    if (session->limited_to && !streq(delivery.run, session->limited_to->run))
        return error_set(err, "its key is for another run");
    if (delivery.seq <= worker->received_seq)
        return 0;
    worker->received_seq = delivery.seq;
    if (!env->storage.deliver(env->storage.arg, &delivery)) {
        scheduler_env_commit(env);
        worker->paused = true;
        env->io.pause(session->peer, true);
    }
    if (worker->run && streq(worker->run->name, delivery.run))
        kind->handle(worker, message);
    return 0;
}

int worker_messages_handle(struct session *session, const struct message *message,
                           struct error *err)
{
    worker_heard(session->queue->env, session->worker);
    if (message->length > MAX_REPORT_BYTES)
        return error_set(err, "%zu bytes are more than the limit of %d", message->length,
                         MAX_REPORT_BYTES);
    for (size_t i = 0; i < COUNT_OF(numbered_messages); i++) {
        if (streq(message->type, numbered_messages[i].type))
            return receive(session, &numbered_messages[i], message, err);
    }
    if (streq(message->type, "devices"))
        return on_devices(session, message, err);
    if (streq(message->type, "beat"))
        on_beat(session->worker, message);
    /* Any other type comes from a newer worker. */
    return 0;
}
