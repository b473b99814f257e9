#include "daemon/run/watch_orders.h"

#include <stdlib.h>

#include "proto/util/log.h"

/* NULL unless it is connected, and still reports on the job. */
static struct watcher_link *watcher_of(const struct watches *watches, const struct map_entry *share)
{
    return ((const struct watch_share *)map_value(share))->released
               ? NULL
               : map_get_text(&watches->watchers, map_key(share, NULL));
}

/* Takes `fields` over. */
static void tell(const struct watches *watches, const struct watched_run *watch,
                 const struct watcher_link *watcher, const char *type, cJSON *fields)
{
    json_add_text(fields, "type", type);
    json_add_text(fields, "job", watch->job_name);
    json_add_known_text(fields, "user", *watch->user ? watch->user : NULL);
    json_add_text(fields, "run", watch->name);
    message_send(watches->env, watcher->peer, fields);
}

void watch_orders_release(const struct watches *watches, const struct watched_run *watch,
                          struct watcher_link *watcher)
{
    tell(watches, watch, watcher, "release", json_object());
    text_replace(&watcher->released, watch->key);
    watcher->released_at = watches->env->now;
}

void watch_orders_release_all(const struct watches *watches, const struct watched_run *watch)
{
    MAP_FOREACH(entry, &watch->shares)
        if (watcher_of(watches, entry))
            watch_orders_release(watches, watch, watcher_of(watches, entry));
}

static void add_finding_line(struct buf *out, const struct finding *finding)
{
    buf_printf(out, "%s%s: %s", out->length ? "; " : "", finding_kind_name(finding),
               finding->evidence);
}

static cJSON *with_text(const char *text)
{
    cJSON *fields = json_object();
    json_add_text(fields, "text", text);
    return fields;
}

static void send_news(const struct watches *watches, const struct watched_run *watch,
                      const char *text)
{
    log_info("run %s: job %s: %s", watch->name, watch->job_name, text);
    MAP_FOREACH(entry, &watch->shares) {
        if (watcher_of(watches, entry) && ((const struct watch_share *)map_value(entry))->wraps) {
            tell(watches, watch, watcher_of(watches, entry), "news", with_text(text));
            return;
        }
    }
}

void watch_orders_tell_findings(const struct watches *watches, struct watched_run *watch)
{
    const struct findings *findings = job_findings(watch->job);
    struct strings told = {0};
    for (const struct finding *finding = findings->at; finding < findings->at + findings->count;
         finding++) {
        struct buf title = {0}, line = {0};
        buf_printf(&title, "%s%s", finding_kind_name(finding), finding->ranks.count ? " " : "");
        if (finding->ranks.count)
            ranks_name(&title, &finding->ranks);
        add_finding_line(&line, finding);
        if (finding->severity != SEVERITY_NOTE && !strings_contain(&watch->told, title.data))
            send_news(watches, watch, line.data);
        if (finding->severity != SEVERITY_NOTE)
            strings_add(&told, title.data);
        buf_free(&title);
        buf_free(&line);
    }
    strings_remove_all(&watch->told, &told);
    for (size_t i = 0; i < watch->told.count; i++) {
        char *text = xasprintf("withdrawn: %s", watch->told.at[i]);
        send_news(watches, watch, text);
        free(text);
    }
    strings_free(&watch->told);
    watch->told = told;
}

static void send_stop(const struct watches *watches, const struct watched_run *watch,
                      const struct watcher_link *watcher)
{
    const struct findings *findings = job_findings(watch->job);
    struct buf text = {0};
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].severity == SEVERITY_FAIL)
            add_finding_line(&text, &findings->at[i]);
    tell(watches, watch, watcher, "stop", with_text(buf_text(&text)));
    buf_free(&text);
}

void watch_orders_send(const struct watches *watches, const struct watched_run *watch, bool stop)
{
    MAP_FOREACH(entry, &watch->shares) {
        struct watch_share *share = map_value(entry);
        const struct watcher_link *watcher = watcher_of(watches, entry);
        cJSON *order = watcher ? job_take_order(watch->job, share->part) : NULL;
        if (order)
            tell(watches, watch, watcher, "order", order);
        if (watcher && stop && share->stops && !share->stopped) {
            send_stop(watches, watch, watcher);
            share->stopped = true;
            job_stopped(watch->job);
        }
    }
}
