#include "worker/agent/watcher_child.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"

#define FIRST_PAUSE SECONDS(1)
#define LONGEST_PAUSE SECONDS(60)

static struct setup setup_of(const struct uplink *uplink)
{
    const struct agent_config *config = uplink->config;
    return (struct setup){config->server, uplink->key, config->name,
                          .kernel_log = config->kernel_log};
}

static void back_off(struct watcher_child *watcher, const char *what, const char *why)
{
    int64_t now = clock_now();
    if (now - watcher->started_at > LONGEST_PAUSE)
        watcher->pause = 0;
    watcher->pause = CLAMP(2 * watcher->pause, FIRST_PAUSE, LONGEST_PAUSE);
    watcher->next_start = now + watcher->pause;
    log_warn("jobs go unwatched for %.0f s: %s%s", to_seconds(watcher->pause), what, why);
}

static void start(struct watcher_child *watcher, const struct uplink *uplink)
{
    struct setup setup = setup_of(uplink);
    struct error err;
    watcher->started_at = clock_now();
    watcher->has_key = false;
    if (child_start(&watcher->child, ROLE_WATCHER, &setup, &(struct strings){environ}, -1, &err) <
        0) {
        back_off(watcher, "", err.text);
        return;
    }
    cJSON *orders = json_object();
    json_add_text(orders, "id", watcher->id);
    json_add_text(orders, "pool", uplink->config->pool);
    json_add_flag(orders, "again", watcher->pause > 0);
    child_tell(&watcher->child, "site", orders);
}

void watcher_child_poll(struct watcher_child *watcher, const struct uplink *uplink)
{
    struct child *child = &watcher->child;
    if (!child->pid && !watcher->unwanted && clock_now() >= watcher->next_start)
        start(watcher, uplink);
    if (!child->pid)
        return;
    if (uplink->has_key && !watcher->has_key) {
        struct setup setup = setup_of(uplink);
        child_tell(&watcher->child, "key", setup_to_json(&setup));
        watcher->has_key = true;
    }
    bool gone = child_reap(child);
    struct buf lines = {0}; /* of its log, which are in the form of ours */
    if (child_read_output(child, &lines))
        fputs(lines.data, stderr);
    buf_free(&lines);
    if (!gone)
        return;
    struct error how;
    child_explain_end(child, &how);
    watcher->unwanted |= WIFEXITED(child->status) && WEXITSTATUS(child->status) == EXIT_USAGE;
    if (!watcher->unwanted)
        back_off(watcher, "their watcher ", how.text);
    child_discard(child);
}

void watcher_child_watch(const struct watcher_child *watcher, struct pollset *pollset)
{
    if (watcher->child.pid)
        pollset_add(pollset, watcher->child.output, POLLIN);
}

void watcher_child_dismiss(struct watcher_child *watcher)
{
    watcher->unwanted = true;
    child_hang_up(&watcher->child);
    if (watcher->child.pid)
        kill(watcher->child.pid, SIGCONT); /* a signal may have stopped it */
}
