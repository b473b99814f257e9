#include <stdlib.h>

#include "daemon/run/session.h"
#include "proto/plan/hostlist.h"
#include "proto/util/log.h"

enum {
    MAX_WATCHER_ID = 64
};

void watcher_messages_disconnect(struct session *session)
{
    struct watcher_link *watcher = session->watcher;
    struct map *watchers = &session->queue->watches.watchers;
    if (!watcher)
        return;
    if (map_get_text(watchers, watcher->id) == watcher)
        map_remove_text(watchers, watcher->id);
    free(watcher->id);
    free(watcher->host);
    free(watcher->pool);
    free(watcher->released);
    free(watcher);
    session->watcher = NULL;
}

int watcher_messages_join(struct session *session, const struct message *message, struct error *err)
{
    struct watches *watches = &session->queue->watches;
    const struct launch_grant *grant = session->limited_to;
    const char *id = json_text(message->body, "watcher", ""),
               *host = json_text(message->body, "host", "");
    const char *pool = json_text(message->body, "pool", "default");
    if (session->worker || session->watcher)
        return error_set(err, "this connection has already joined");
    if (!*id || strlen(id) > MAX_WATCHER_ID)
        return error_set(err, "\"watcher\" must be an id of 1 to %d bytes", MAX_WATCHER_ID);
    if (hostlist_check_name(host, err) < 0 || workers_check_pool(pool, err) < 0)
        return -1;
    if (grant && !watches_of_token(watches, grant->token))
        return error_set(err, "its key is not that of a job which is being watched");

    struct watcher_link *watcher = session->watcher = xcalloc(1, sizeof *watcher);
    /* A launch key must not take another's place by giving its id. */
    *watcher =
        (struct watcher_link){xasprintf("%s/%s", grant ? grant->token : "", id), xstrdup(host),
                              xstrdup(pool), session->peer, watches->env->now};
    map_put_text(&watches->watchers, watcher->id, watcher);
    watches_watcher_joined(watches, watcher);
    message_send(watches->env, session->peer, message_create("welcome"));
    return 0;
}

static struct watched_run *find_or_create(struct session *session, const struct job_report *report,
                                          struct error *err)
{
    struct watches *watches = &session->queue->watches;
    const struct watch_identity identity = {session->watcher->pool, report->job, report->user,
                                            .command = report->command};
    if (session->limited_to)
        return watches_of_token(watches, session->limited_to->token);
    if (!report->ended && watcher_was_released(watches, session->watcher, &identity))
        return NULL;
    struct watched_run *watch = watches_find(watches, &identity);
    if (watch || watcher_was_released(watches, session->watcher, &identity) ||
        job_check_name(report->job, err) < 0)
        return watch;
    return queue_watch(session->queue, &identity, err);
}

/* One job that cannot be watched is no reason to lose the host's others. */
static void on_report(struct session *session, const struct message *message)
{
    static struct log_throttle throttle;
    struct error err = {0};
    struct job_report report = job_report_from_json(message->body);
    if (session->limited_to)
        report.user[0] = '\0';
    struct watched_run *watch = find_or_create(session, &report, &err);
    if (watch)
        watch_take_report(&session->queue->watches, watch, session->watcher, &report);
    else if (err.text[0])
        log_throttled(&throttle, "cannot watch a job on %s: %s", session->watcher->host, err.text);
    job_report_free(&report);
}

void watcher_messages_handle(struct session *session, const struct message *message)
{
    if (streq(message->type, "job"))
        on_report(session, message);
    else if (streq(message->type, "leave"))
        watches_watcher_left(&session->queue->watches, session->watcher);
}
