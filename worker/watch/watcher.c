/* One thread, whose only wait is for the next tick or for a descriptor. Reports are made only when
 * the daemon can take them, and each is complete, so nothing is queued or sent twice. */
#include "worker/watch/watcher.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/util/descriptors.h"
#include "proto/util/log.h"
#include "worker/watch/command.h"
#include "worker/watch/daemon_link.h"
#include "worker/watch/site.h"

#define TICK MILLISECONDS(100)
#define IDLE_TICK MILLISECONDS(500)
#define GREETING_LIMIT SECONDS(60)
#define RELEASE_LIMIT MILLISECONDS(900)
/* So that a command which ends at once is still heard of. */
#define FIRST_ATTEMPT_LIMIT MILLISECONDS(300)
#define REAPING_LIMIT MILLISECONDS(50)

enum {
    MESSAGES_AT_A_TIME = 64,
    BOARDS_AT_A_TIME = 64,
};

struct job_watcher {
    struct link *parent; /* NULL once it has gone */
    struct setup setup;
    struct daemon_link daemon;
    struct board_listener *listener;
    struct local_jobs jobs;
    struct wrapped_command *command; /* NULL for a standing worker */
    bool quiet;
    char *news; /* the last that was printed, or NULL */

    struct process_tree tree;
    struct host_faults faults;
    struct mask mask;
    int64_t started_at, next_tick, ended_at;
};

static void take_parent_messages(struct job_watcher *watcher, int64_t now)
{
    struct error ignored;
    struct setup keyed;
    cJSON *message;
    enum link_result result = LINK_TIMED_OUT;
    while (watcher->parent &&
           (result = link_receive(watcher->parent, 0, &message, &ignored)) == LINK_OK) {
        const char *type = json_text(message, "type", NULL);
        if (streq(type, "key")) {
            setup_from_json(message, &keyed);
            watcher->setup.key = keyed.key;
            watcher->daemon.has_key = true;
        } else if (streq(type, "signalled") && watcher->command) {
            command_signalled(watcher->command);
        } else if (streq(type, "ended") && watcher->command) {
            command_ended(watcher->command, json_int(message, "exit_status", -1));
        }
        cJSON_Delete(message);
    }
    if (result >= 0)
        return;
    link_close(watcher->parent);
    watcher->parent = NULL;
    if (watcher->command)
        command_lost_wrapper(watcher->command, now);
}

/* Before the first signal, so that the wrapper knows why its command ends. */
static void stop_command(struct job_watcher *watcher, const char *text, int64_t now)
{
    struct error ignored;
    if (!command_may_stop(watcher->command))
        return;
    log_error("stopping the job: %s", streq(text, watcher->news) ? "--on-hang is stop" : text);
    if (watcher->parent) {
        const char line[] = "{\"type\":\"stopping\"}";
        link_queue_line(watcher->parent, line, strlen(line));
        link_flush(watcher->parent, 0, &ignored);
    }
    command_stop(watcher->command, &watcher->tree, now);
}

static void print_news(struct job_watcher *watcher, const struct local_job *job, const char *text)
{
    if (watcher->command)
        log_info("%s", text);
    else
        log_info("job %s of %s: %s", job->heading.job, job->heading.user, text);
    text_replace(&watcher->news, text);
}

/* The oldest of that name, since a later one is not reported until that has been released. */
static struct local_job *job_named_in(const struct job_watcher *watcher, const cJSON *message)
{
    for (size_t i = 0; i < watcher->jobs.count; i++) {
        struct local_job *job = watcher->jobs.at[i];
        if (!job->released && streq(job->heading.job, json_text(message, "job", NULL)) &&
            streq(job->heading.user, json_text(message, "user", "")))
            return job;
    }
    return NULL;
}

static void take_daemon_message(struct job_watcher *watcher, const cJSON *message, int64_t now)
{
    const char *type = json_text(message, "type", NULL), *text = json_text(message, "text", "");
    for (size_t i = 0; streq(type, "welcome") && i < watcher->jobs.count; i++) {
        local_job_take_order(watcher->jobs.at[i], NULL);
        watcher->jobs.at[i]->end_reported = false;
    }
    struct local_job *job = job_named_in(watcher, message);
    if (!job)
        return;
    if (streq(type, "order"))
        local_job_take_order(job, message);
    else if (streq(type, "release"))
        job->released = true;
    else if (streq(type, "stop") && watcher->command)
        stop_command(watcher, text, now);
    else if (streq(type, "news") && !watcher->quiet)
        print_news(watcher, job, text);
}

static void take_boards(struct job_watcher *watcher, int64_t now)
{
    struct handed_board handed;
    for (int i = 0; i < BOARDS_AT_A_TIME && listener_next(watcher->listener, &handed, now); i++)
        if (watcher->command)
            command_take_board(watcher->command, &handed, &watcher->tree, now);
        else
            site_take_board(&watcher->jobs, &handed, watcher->setup.host, &watcher->faults.totals,
                            now);
}

static bool is_next_of_its_name(const struct local_jobs *jobs, size_t index)
{
    const struct job_report *heading = &jobs->at[index]->heading;
    for (size_t i = 0; i < index; i++)
        if (!jobs->at[i]->released && streq(jobs->at[i]->heading.job, heading->job) &&
            streq(jobs->at[i]->heading.user, heading->user))
            return false;
    return true;
}

/* False if there is no job to watch. */
static bool poll_jobs(struct job_watcher *watcher, bool *waiting)
{
    bool any = false;
    for (size_t i = 0; i < watcher->jobs.count; i++) {
        struct local_job *job = watcher->jobs.at[i];
        int64_t now = clock_now();
        local_job_poll(job, &watcher->tree, &watcher->mask, now);
        if (daemon_link_is_ready(&watcher->daemon) && local_job_report_is_due(job, now) &&
            is_next_of_its_name(&watcher->jobs, i))
            daemon_link_send(&watcher->daemon, local_job_report(job, &watcher->faults.totals, now),
                             now);
        any |= !job->released;
        *waiting |= !job->released && job->waiting;
    }
    return any;
}

static void tick(struct job_watcher *watcher, int64_t now)
{
    bool waiting = false;
    if (watcher->command)
        command_poll(watcher->command, &watcher->tree, now);
    else
        site_end_jobs(&watcher->jobs, now);
    if (poll_jobs(watcher, &waiting))
        host_faults_poll(&watcher->faults, watcher->setup.kernel_log, waiting, now);
    else if (watcher->faults.counters)
        host_faults_stop(&watcher->faults);
    child_reap_discarded();
    watcher->next_tick = now + (watcher->jobs.count ? TICK : IDLE_TICK);
}

/* What may not wait for the tick. Each of these comes once, so nobody can make the watcher spin. */
static bool is_urgent(const struct job_watcher *watcher)
{
    for (size_t i = 0; i < watcher->jobs.count; i++) {
        const struct local_job *job = watcher->jobs.at[i];
        if (!job->polled_at || local_job_has_unseen_end(job) ||
            (job->heading.ended && local_job_report_is_due(job, 0) && watcher->command &&
             daemon_link_is_ready(&watcher->daemon)))
            return true;
    }
    return false;
}

static void take_turn(struct job_watcher *watcher)
{
    int64_t now = clock_now();
    cJSON *message;
    take_parent_messages(watcher, now);
    take_boards(watcher, now);
    watcher->daemon.needed |= watcher->jobs.count > 0 || watcher->daemon.leave_pending;
    for (int i = 0; i < MESSAGES_AT_A_TIME && (message = daemon_link_next(&watcher->daemon, now));
         i++) {
        take_daemon_message(watcher, message, now);
        cJSON_Delete(message);
    }
    if (now >= watcher->next_tick || is_urgent(watcher))
        tick(watcher, now);
    daemon_link_flush(&watcher->daemon, now);
}

static bool is_finished(struct job_watcher *watcher)
{
    if (!watcher->command)
        return !watcher->parent || signals_stop_request();
    if (!command_is_over(watcher->command))
        return false;
    int64_t now = clock_now();
    const struct daemon_link *daemon = &watcher->daemon;
    watcher->ended_at = watcher->ended_at ? watcher->ended_at : now;
    bool expected = daemon->uplink.welcomed ||
                    (!daemon->failure_logged && now - watcher->started_at < FIRST_ATTEMPT_LIMIT);
    return watcher->jobs.at[0]->released || !expected || now - watcher->ended_at >= RELEASE_LIMIT;
}

static void wait_for_work(const struct job_watcher *watcher)
{
    struct pollset pollset = {0};
    if (watcher->parent)
        pollset_add(&pollset, link_fd(watcher->parent), POLLIN);
    daemon_link_watch(&watcher->daemon, &pollset);
    listener_watch(watcher->listener, &pollset, clock_now());
    for (size_t i = 0; i < watcher->jobs.count; i++)
        for (size_t k = 0; k < watcher->jobs.at[i]->process_count; k++)
            life_watch(&watcher->jobs.at[i]->processes[k]->life, &pollset);
    signals_wait(&pollset, watcher->next_tick);
}

/* In a session of its own, what is sent to the command's process group passes it by. */
static void watch_command(struct job_watcher *watcher, const cJSON *orders)
{
    setsid();
    log_init("pgworker", false);
    watcher->listener = listener_create(descriptors_keep(CHILD_BOARD_FD), true);
    watcher->quiet = json_flag(orders, "quiet");
    watcher->daemon.key_file = json_text(orders, "key_file", NULL);
    watcher->daemon.loads_key = json_flag(orders, "loads_key");
    struct local_job *job = local_job_create(json_text(orders, "job", ""), geteuid());
    *ARRAY_PUSH(watcher->jobs.at, watcher->jobs.count) = job;
    watcher->command = command_create(job, orders);
}

static bool watch_site(struct job_watcher *watcher)
{
    struct error err;
    char *name;
    int socket = site_listen(&name, &err);
    if (socket < 0) {
        log_info("jobs are not watched by this worker: %s", err.text);
        return false;
    }
    log_info("watching the jobs that report to %s", name);
    watcher->listener = listener_create(socket, *name == '@');
    site_adopt_boards(&watcher->jobs, name, watcher->setup.host, clock_now());
    free(name);
    return true;
}

static void serve(struct job_watcher *watcher)
{
    watcher->started_at = clock_now();
    for (take_turn(watcher); !is_finished(watcher); take_turn(watcher))
        wait_for_work(watcher);
    listener_destroy(watcher->listener);
    daemon_link_close(&watcher->daemon, !watcher->command);
    command_destroy(watcher->command);
    for (size_t i = 0; i < watcher->jobs.count; i++)
        local_job_destroy(watcher->jobs.at[i]);
    free(watcher->jobs.at);
    free(watcher->news);
    host_faults_stop(&watcher->faults);
    process_tree_free(&watcher->tree);
    for (int64_t end = clock_now() + REAPING_LIMIT; child_reap_discarded() && clock_now() < end;)
        clock_sleep(MILLISECONDS(1));
}

int watcher_main(void)
{
    struct job_watcher watcher = {0};
    struct error err;
    cJSON *orders = NULL;
    signals_install();
    prctl(PR_SET_PDEATHSIG, 0); /* it must still tell the daemon, or watch its command */
    descriptors_close_from(CHILD_BOARD_FD + 1);
    descriptors_raise_limit();
    cJSON *greeting = setup_receive(&watcher.parent, &watcher.setup);
    if (!greeting)
        return EXIT_USAGE;
    int status = EXIT_USAGE;
    mask_init(&watcher.mask, NULL);
    if (link_receive(watcher.parent, clock_now() + GREETING_LIMIT, &orders, &err) == LINK_OK) {
        watcher.daemon = (struct daemon_link){.setup = &watcher.setup,
                                              .id = json_text(orders, "id", ""),
                                              .pool = json_text(orders, "pool", "")};
        watcher.daemon.leave_pending = json_flag(orders, "again");
        if (streq(json_text(orders, "type", NULL), "command"))
            watch_command(&watcher, orders);
        if (watcher.command || watch_site(&watcher)) {
            serve(&watcher);
            status = EXIT_PASS;
        }
    }
    mask_free(&watcher.mask);
    link_close(watcher.parent);
    cJSON_Delete(orders);
    cJSON_Delete(greeting);
    return status;
}
