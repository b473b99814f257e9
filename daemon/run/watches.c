#include "daemon/run/watches.h"

#include <stdlib.h>

#include "daemon/run/watch_orders.h"
#include "proto/model/verdict.h"
#include "proto/util/log.h"

#define ADVANCE_PERIOD MILLISECONDS(100)
#define BEAT_PERIOD SECONDS(1)
#define REPORTS_IN_FLIGHT SECONDS(2)

enum {
    MOST_SUMMARIES = 256
};

static char *key_of(const struct watch_identity *identity)
{
    return xasprintf("%s\n%s\n%s", identity->pool, identity->user, identity->job);
}

struct watched_run *watches_find(const struct watches *watches,
                                 const struct watch_identity *identity)
{
    char *key = key_of(identity);
    struct watched_run *watch = map_get_text(&watches->unfinished, key);
    free(key);
    return watch;
}

struct watched_run *watches_of_token(const struct watches *watches, const char *token)
{
    MAP_FOREACH(entry, &watches->all)
        if (streq(((struct watched_run *)map_value(entry))->token, token))
            return map_value(entry);
    return NULL;
}

struct watched_run *watches_of_run(const struct watches *watches, const char *run)
{
    return map_get_text(&watches->all, run);
}

/* Anybody may give a job of their own the name of another's, and must not stand in for that. */
int watches_of_name(const struct watches *watches, const char *job,
                    const struct watched_run **found, struct error *err)
{
    *found = NULL;
    MAP_FOREACH(entry, &watches->all) {
        const struct watched_run *watch = map_value(entry), *other = *found;
        if (!streq(watch->job_name, job) || (watch->result && other && !other->result))
            continue;
        if (other && !other->result && !streq(other->user, watch->user))
            return error_set(err,
                             "several jobs are called \"%s\": give %s for %s's, or %s for %s's",
                             job, other->name, *other->user ? other->user : "a wrapper",
                             watch->name, *watch->user ? watch->user : "a wrapper");
        *found = watch;
    }
    return *found != NULL;
}

static char *format_time(int64_t wall)
{
    char text[CLOCK_TEXT_SIZE];
    return xstrdup(clock_format(wall, text));
}

static struct result begin_result(const struct watched_run *watch, enum result_state state)
{
    return (struct result){.run = xstrdup(watch->name),
                           .pool = xstrdup(watch->pool),
                           .command = text_dup(watch->command),
                           .job = xstrdup(watch->job_name),
                           .state = state,
                           .started = format_time(watch->started)};
}

static void describe(const struct watched_run *watch, bool brief, struct result *result)
{
    (brief ? job_describe_briefly : job_describe)(watch->job, result);
    result->watch->user = *watch->user ? xstrdup(watch->user) : NULL;
}

static void save(struct watches *watches, const struct watched_run *watch,
                 const struct result *result, struct run_record record)
{
    char *token = xasprintf(JOB_TOKEN_PREFIX "%s", watch->job_name);
    char *summary = message_to_text(result_summary(result));
    record.name = watch->name;
    record.pool = watch->pool;
    record.token = token;
    record.started = watch->started;
    record.summary = summary;
    watches->env->storage.save_run(watches->env->storage.arg, &record);
    free(summary);
    free(token);
}

static uint64_t save_progress(struct watches *watches, const struct watched_run *watch,
                              const char *request)
{
    struct result result = begin_result(watch, RESULT_RUNNING);
    describe(watch, true, &result);
    char *checkpoint = message_to_text(result_to_json(&result));
    save(watches, watch, &result,
         (struct run_record){.request = request, .checkpoint = checkpoint});
    free(checkpoint);
    result_free(&result);
    return scheduler_env_commit(watches->env);
}

static struct watched_run *add_watch(struct watches *watches, const char *name,
                                     const struct watch_identity *identity)
{
    struct watched_run *watch = xcalloc(1, sizeof *watch);
    *watch = (struct watched_run){
        .key = key_of(identity),
        .pool = xstrdup(identity->pool),
        .job_name = xstrdup(identity->job),
        .user = xstrdup(identity->user),
        .token = text_dup(identity->token),
        .command = text_dup(identity->command),
        .job = job_create(watches->topology, watches->env->now),
    };
    text_copy(watch->name, sizeof watch->name, name);
    map_put_text(&watches->all, watch->name, watch);
    map_put_text(&watches->unfinished, watch->key, watch);
    return watch;
}

/* Users need no key to be picked up, and must leave room for each other and for those who have one.
 */
static int check_room(const struct watches *watches, const char *user, struct error *err)
{
    size_t own = 0, most = *user ? MAX_WATCHES - WATCHES_KEPT_FOR_KEYS : MAX_WATCHES;
    if (map_count(&watches->all) >= most)
        return error_set(err, "the daemon already watches its limit of %zu jobs", most);
    MAP_FOREACH(entry, &watches->all)
        own += *user && streq(((const struct watched_run *)map_value(entry))->user, user);
    if (own >= MAX_WATCHES_OF_A_USER)
        return error_set(err, "%s already has the limit of %d watched jobs", user,
                         MAX_WATCHES_OF_A_USER);
    return 0;
}

struct watched_run *watches_create(struct watches *watches, const char *name,
                                   const struct watch_identity *identity, struct error *err)
{
    if (check_room(watches, identity->user, err) < 0)
        return NULL;
    struct watched_run *watch = add_watch(watches, name, identity);
    watch->started = watches->env->io.wall_clock(watches->env->io.arg);
    cJSON *request = message_create("watch");
    json_add_text(request, "job", identity->job);
    json_add_text(request, "pool", identity->pool);
    json_add_text(request, "user", identity->user);
    json_add_known_text(request, "token", identity->token);
    json_add_known_text(request, "command", identity->command);
    char *text = message_to_text(request);
    watch->saved_ticket = save_progress(watches, watch, text);
    free(text);
    log_info("run %s: watching job %s", name, identity->job);
    return watch;
}

bool watches_resume(struct watches *watches, const struct interrupted_run *saved)
{
    cJSON *request = json_parse_stored(saved->record.request);
    if (!streq(json_text(request, "type", NULL), "watch")) {
        cJSON_Delete(request);
        return false;
    }
    cJSON *checkpoint = json_parse_stored(saved->record.checkpoint);
    const struct watch_identity identity = {
        json_text(request, "pool", "default"), json_text(request, "job", "?"),
        json_text(request, "user", ""), json_text(request, "token", NULL),
        json_text(request, "command", NULL)};
    struct watched_run *watch = add_watch(watches, saved->record.name, &identity);
    struct result result = result_from_json(checkpoint);
    watch->started = saved->record.started;
    job_restore(watch->job, &result);
    log_info("run %s: watching job %s again", watch->name, watch->job_name);
    result_free(&result);
    cJSON_Delete(request);
    cJSON_Delete(checkpoint);
    return true;
}

static void destroy_watch(void *value)
{
    struct watched_run *watch = value;
    job_destroy(watch->job);
    map_clear(&watch->shares, free);
    strings_free(&watch->told);
    char *texts[] = {watch->key,   watch->pool,    watch->job_name, watch->user,
                     watch->token, watch->command, watch->result,   watch->last_watcher};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    free(watch);
}

void watches_clear(struct watches *watches)
{
    map_clear(&watches->unfinished, NULL);
    map_clear(&watches->watchers, NULL);
    map_clear(&watches->all, destroy_watch);
}

bool watcher_was_released(const struct watches *watches, const struct watcher_link *watcher,
                          const struct watch_identity *identity)
{
    if (!watcher->released || watches->env->now - watcher->released_at >= REPORTS_IN_FLIGHT)
        return false;
    char *key = key_of(identity);
    bool same = streq(key, watcher->released);
    free(key);
    return same;
}

void watch_take_report(struct watches *watches, struct watched_run *watch,
                       struct watcher_link *watcher, struct job_report *report)
{
    struct job_part *part =
        watch->result ? NULL : job_part(watch->job, watcher->id, watcher->host, watches->env->now);
    if (!part) {
        watch_orders_release(watches, watch, watcher);
        return;
    }
    struct watch_share *share = map_ensure_text(&watch->shares, watcher->id, sizeof *share);
    *share =
        (struct watch_share){part, !*report->user, report->stops, share->stopped, report->ended};
    if (!watch->command)
        watch->command = text_dup(report->command);
    job_take_report(watch->job, part, report, watches->env->now);
    if (!share->released)
        return;
    /* The last wrapper waits for the commit, so that the run is done when it exits. */
    if (share->wraps && watch->holders == 0 && job_is_over(watch->job, watches->env->now)) {
        watch->last_watcher = xstrdup(watcher->id);
        watch_conclude(watches, watch, NULL, -1);
    } else {
        watch_orders_release(watches, watch, watcher);
    }
}

void watches_watcher_joined(struct watches *watches, const struct watcher_link *watcher)
{
    MAP_FOREACH(entry, &watches->unfinished) {
        struct watch_share *share =
            map_get_text(&((struct watched_run *)map_value(entry))->shares, watcher->id);
        if (share) {
            job_forget_order(share->part);
            share->stopped = false;
        }
    }
}

void watches_watcher_left(struct watches *watches, const struct watcher_link *watcher)
{
    MAP_FOREACH(entry, &watches->unfinished) {
        struct watched_run *watch = map_value(entry);
        struct watch_share *share = map_get_text(&watch->shares, watcher->id);
        if (share)
            job_part_left(watch->job, share->part);
    }
}

void watch_conclude(struct watches *watches, struct watched_run *watch, const char *reason,
                    int exit_status)
{
    const struct scheduler_env *env = watches->env;
    if (watch->result)
        return;
    job_conclude(watch->job, exit_status, env->now);
    struct result result = begin_result(watch, RESULT_DONE);
    result.ended = format_time(env->io.wall_clock(env->io.arg));
    result.reason = text_dup(reason);
    describe(watch, false, &result);
    log_info("run %s: job %s: %s", watch->name, watch->job_name, verdict_names[result.verdict]);
    watch->exit_status = verdict_exit_status(&result, false);
    watch->result = message_to_text(result_to_json(&result));
    for (size_t i = 0; i < result.tested.count; i++)
        env->storage.add_part(env->storage.arg, watch->name, result.tested.at[i], NULL);
    save(watches, watch, &result,
         (struct run_record){
             .result = watch->result, .exit_status = watch->exit_status, .outcome = &result});
    result_free(&result);
    watch->result_ticket = scheduler_env_commit(watches->env);
    map_remove_text(&watches->unfinished, watch->key);
    watch_orders_release_all(watches, watch);
}

/* A job is stopped only once storage has the evidence, or cannot take it. */
static bool may_stop(struct watches *watches, struct watched_run *watch)
{
    if (!job_must_stop(watch->job)) {
        watch->stop_ticket = 0;
        return false;
    }
    if (!watch->stop_ticket)
        watch->stop_ticket = save_progress(watches, watch, NULL);
    return watches->env->committed >= watch->stop_ticket || watches->env->storage_error;
}

static void advance(struct watches *watches, struct watched_run *watch)
{
    int64_t now = watches->env->now;
    if (job_review(watch->job, now)) {
        save_progress(watches, watch, NULL);
        watch_orders_tell_findings(watches, watch);
    }
    watch_orders_send(watches, watch, may_stop(watches, watch));
    /* Whoever launched it knows best when it has ended, and with what status. */
    if (watch->holders == 0 && job_is_over(watch->job, now))
        watch_conclude(watches, watch, NULL, -1);
}

bool watch_is_done(const struct watches *watches, const struct watched_run *watch)
{
    return watch->result &&
           (watches->env->committed >= watch->result_ticket || watches->env->storage_error);
}

static void let_go(struct watches *watches, struct watched_run *watch)
{
    struct watcher_link *last =
        watch->last_watcher ? map_get_text(&watches->watchers, watch->last_watcher) : NULL;
    if (last)
        watch_orders_release(watches, watch, last);
    destroy_watch(map_remove_text(&watches->all, watch->name));
}

void watches_advance(struct watches *watches)
{
    const struct scheduler_env *env = watches->env;
    bool due = env->now - watches->advanced_at >= ADVANCE_PERIOD;
    if (!due && map_count(&watches->all) == map_count(&watches->unfinished))
        return;
    watches->advanced_at = due ? env->now : watches->advanced_at;
    MAP_FOREACH(entry, &watches->all) {
        struct watched_run *watch = map_value(entry);
        if (watch->result && env->committed >= watch->result_ticket)
            let_go(watches, watch);
        else if (!watch->result && due)
            advance(watches, watch);
    }
    if (!due)
        return;
    MAP_FOREACH(entry, &watches->watchers) {
        struct watcher_link *watcher = map_value(entry);
        if (env->now - watcher->greeted_at >= BEAT_PERIOD) {
            watcher->greeted_at = env->now;
            message_send(env, watcher->peer, message_create("beat"));
        }
    }
}

void watch_print(const struct watches *watches, struct watched_run *watch, bool brief,
                 struct buf *out)
{
    if (watch_is_done(watches, watch)) {
        buf_puts(out, watch->result);
        return;
    }
    struct result result = begin_result(watch, RESULT_RUNNING);
    describe(watch, brief, &result);
    cJSON *json = result_to_json(&result);
    json_print(out, json);
    cJSON_Delete(json);
    result_free(&result);
}

void watches_print_results(const struct watches *watches, struct buf *out)
{
    size_t count = 0;
    buf_puts(out, "[");
    MAP_FOREACH(entry, &watches->unfinished) {
        buf_puts(out, count++ ? "," : "");
        watch_print(watches, map_value(entry), false, out);
    }
    buf_puts(out, "]");
}

void watches_print_summaries(const struct watches *watches, const char *pool, struct buf *out)
{
    cJSON *list = json_array();
    size_t count = 0;
    MAP_FOREACH(entry, &watches->unfinished) {
        const struct watched_run *watch = map_value(entry);
        if ((pool && !streq(watch->pool, pool)) || count++ >= MOST_SUMMARIES)
            continue;
        struct result result = begin_result(watch, RESULT_RUNNING);
        describe(watch, true, &result);
        json_add_text(json_add(list, NULL, result_summary(&result)), "waiting",
                      result.watch->waiting);
        result_free(&result);
    }
    json_print(out, list);
    cJSON_Delete(list);
}
