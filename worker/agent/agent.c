/* Losing the daemon voids the tasks under way, so their ranks are ended there and then. That frees
 * the GPUs, and leaves nothing to supervise while an attempt to connect blocks. */
#include "worker/agent/agent.h"

#include <sodium.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/slurm_steps.h"
#include "proto/util/units.h"
#include "worker/agent/device_count.h"
#include "worker/agent/reports.h"
#include "worker/agent/slot.h"
#include "worker/agent/uplink.h"
#include "worker/agent/watcher_child.h"

#define BEAT_PERIOD SECONDS(1)
#define TICK MILLISECONDS(100)
#define SLURM_PERIOD_IN_RUN MILLISECONDS(200)
#define CONNECT_TIMEOUT SECONDS(10)
#define EXIT_TIMEOUT SECONDS(10) /* for the last acknowledgement, and for the ranks to go */

struct agent {
    const struct agent_config *config;
    char id[17];
    bool lacks_backend;
    struct uplink uplink;
    struct slot_owner owner;
    struct slot **slots;
    int slot_count; /* 0 while it is starting or unusable */

    struct device_count count;
    bool count_awaited; /* the daemon asked for it */
    int most_devices;   /* that a run's inventory has seen */

    char *run;        /* NULL between runs */
    struct mask mask; /* the latest run's */
    int runs_begun;
    struct reports reports;
    struct watcher_child watcher;
    struct slurm_steps slurm;
    int64_t slurm_checked_at;

    int64_t next_beat;
    bool beat_after_counters; /* the last one said that the counters were being read */
    int64_t waiting_since;
    bool leaving;
    int64_t leave_by;
    int exit_status;
};

static void leave(struct agent *agent, int exit_status)
{
    if (agent->leaving)
        return;
    agent->leaving = true;
    agent->leave_by = clock_now() + EXIT_TIMEOUT;
    agent->exit_status = exit_status;
    device_count_cancel(&agent->count);
    inventory_cancel(&agent->reports.inventory);
    gpu_monitor_stop(&agent->reports.monitor);
    watcher_child_dismiss(&agent->watcher);
    for (int i = 0; i < agent->slot_count; i++)
        slot_release(agent->slots[i]);
}

/* That of any of its ranks, or NULL. */
static const cJSON *task_under_way(const struct agent *agent)
{
    for (int i = 0; i < agent->slot_count; i++)
        if (slot_task(agent->slots[i]))
            return slot_task(agent->slots[i]);
    return NULL;
}

static void on_report(void *arg, cJSON *message)
{
    struct agent *agent = arg;
    if (agent->run && json_get(message, "status") && !task_under_way(agent))
        reports_add_last_end(&agent->reports, message);
    else
        reports_add(&agent->reports, message);
}

static void grow_slots(struct agent *agent, int count)
{
    agent->owner.setup.ranks = count;
    agent->owner.setup.first_local_rank = agent->config->launcher.local_rank * count;
    for (size_t have = (size_t)agent->slot_count; agent->slot_count < count; agent->slot_count++)
        *ARRAY_PUSH(agent->slots, have) = slot_create(&agent->owner, agent->slot_count);
    log_info("this worker has %d %s rank%s", count, agent->config->backend, count == 1 ? "" : "s");
}

static void describe_devices(const struct agent *agent, cJSON *message)
{
    json_add_integer(message, "ranks", agent->slot_count);
    if (agent->count.unusable.text[0]) {
        json_add_text(message, "error", agent->count.unusable.text);
        json_add_text(message, "code", error_code_names[agent->count.unusable.code]);
        json_add(message, "gpu_rows", json_copy(agent->count.gpu_rows));
    } else if (agent->slot_count == 0) {
        json_add_flag(message, "starting", true);
    }
}

static void send_devices(struct agent *agent)
{
    cJSON *message = json_object();
    json_add_text(message, "type", "devices");
    describe_devices(agent, message);
    uplink_send(&agent->uplink, message);
    agent->count_awaited = false;
}

/* Goes on beside joining, so that a driver that is slow to start does not make the host absent. */
static void count_devices(struct agent *agent)
{
    if (agent->slot_count > 0 || agent->leaving)
        return;
    enum count_result result =
        device_count_poll(&agent->count, &agent->owner.setup, &agent->mask, agent->count_awaited);
    if (result == COUNT_PENDING)
        return;
    if (agent->count.devices > 0)
        grow_slots(agent, agent->count.devices);
    if (result == COUNT_CHANGED || agent->count_awaited)
        send_devices(agent);
}

/* The daemon hears of a change at once, and takes the worker out of its run. */
static void look_for_slurm_job(struct agent *agent)
{
    int64_t now = clock_now(), period = agent->run ? SLURM_PERIOD_IN_RUN : BEAT_PERIOD / 2;
    if (!agent->config->yields_to_slurm || now - agent->slurm_checked_at < period)
        return;
    bool had_one = agent->slurm.job[0];
    agent->slurm_checked_at = now;
    if (slurm_steps_find(&agent->slurm, NULL) != had_one)
        agent->next_beat = 0;
}

static void send_beat(struct agent *agent)
{
    cJSON *beat = json_object(), *state;
    json_add_text(beat, "type", "beat");
    cJSON *ranks = json_add_array(beat, "ranks");
    for (int i = 0; i < agent->slot_count; i++)
        if ((state = slot_state(agent->slots[i])))
            json_add(ranks, NULL, state);
    reports_add_held_states(&agent->reports, ranks);
    agent->beat_after_counters = agent->reports.counter_row != NULL;
    if (agent->beat_after_counters)
        json_add_flag(beat, "reading", true);
    if (agent->slurm.job[0])
        json_add_text(beat, "slurm_job", agent->slurm.job);
    uplink_send(&agent->uplink, beat);
    agent->next_beat = clock_now() + BEAT_PERIOD;
}

static void send_join(struct agent *agent)
{
    const struct agent_config *config = agent->config;
    cJSON *join = json_object();
    json_add_text(join, "type", "join");
    json_add_text(join, "worker", agent->id);
    json_add_text(join, "host", config->name);
    json_add_text(join, "pool", config->pool);
    json_add_text(join, "version", PGSTORE_VERSION);
    json_add_text(join, "backend", config->backend);
    describe_devices(agent, join);
    json_add_flag(join, "recounts", !config->ranks);
    json_add_flag(join, "begins", true);
    json_add_flag(join, "lacks_backend", agent->lacks_backend);
    json_add_flag(join, "share_gpu", config->share_gpu);
    json_add_flag(join, "once", config->once);
    if (config->inject)
        json_add_text(join, "inject", config->inject);
    if (agent->run)
        json_add_text(join, "run", agent->run);
    if (agent->slurm.job[0])
        json_add_text(join, "slurm_job", agent->slurm.job);
    if (config->launcher.slurm_gpus)
        json_add_integer(join, "slurm_gpus", config->launcher.slurm_gpus);
    json_add_flag(join, "ranks_given", config->ranks_given);
    launcher_describe(&config->launcher, join);
    launcher_describe_switches(join);
    uplink_send(&agent->uplink, join);
}

static void abandon_tasks(struct agent *agent)
{
    reports_flush(&agent->reports);
    for (int i = 0; i < agent->slot_count; i++)
        slot_release(agent->slots[i]);
}

static void end_run(struct agent *agent)
{
    abandon_tasks(agent);
    free(agent->run);
    agent->run = NULL;
}

static void begin_run(struct agent *agent, const char *run, const char *mask_key)
{
    end_run(agent);
    agent->run = xstrdup(run);
    reports_begin_run(&agent->reports);
    mask_free(&agent->mask);
    mask_init(&agent->mask, mask_key);
    bool rehearsing = agent->runs_begun++ < agent->config->inject_runs;
    agent->owner.setup.inject = rehearsing ? agent->config->inject : NULL;
    log_info("run %s begins", run);
}

static void on_welcome(struct agent *agent, const cJSON *message)
{
    char server[ADDRESS_TEXT_SIZE];
    const struct agent_config *config = agent->config;
    agent->uplink.welcomed = true;
    agent->waiting_since = clock_now();
    log_info("joined %s as %s, in pool %s", address_format(&config->server, server), config->name,
             config->pool);
    if (!agent->run || streq(agent->run, json_text(message, "run", NULL)))
        return;
    log_warn("run %s went on without this worker", agent->run);
    end_run(agent);
    if (config->once)
        leave(agent, EXIT_INCONCLUSIVE);
}

static void on_refused(struct agent *agent, const cJSON *message)
{
    log_error("the daemon refused this worker: %s", json_text(message, "error", "no reason given"));
    leave(agent, EXIT_USAGE);
}

/* The daemon polls before it gives up a task, whose ranks then never send an "end". */
static void on_poll(struct agent *agent, const cJSON *message)
{
    if (task_under_way(agent))
        reports_read_stuck_task(&agent->reports, task_under_way(agent));
    agent->next_beat = 0;
}

static void on_count(struct agent *agent, const cJSON *message)
{
    agent->count_awaited = true;
    if (agent->slot_count > 0)
        send_devices(agent);
}

/* False if the worker cannot serve the message's run. */
static bool enter_run(struct agent *agent, const cJSON *message)
{
    const char *run = json_text(message, "run", NULL);
    if (!run || agent->leaving)
        return false;
    if (!streq(agent->run, run))
        begin_run(agent, run, json_text(message, "mask_key", NULL));
    return true;
}

static void take_inventory_once(struct agent *agent)
{
    if (agent->slot_count > 0)
        reports_take_inventory(&agent->reports, &agent->owner.setup);
}

static void on_begin(struct agent *agent, const cJSON *message)
{
    if (enter_run(agent, message))
        take_inventory_once(agent);
}

static void on_task(struct agent *agent, const cJSON *task)
{
    if (!enter_run(agent, task))
        return;
    agent->reports.task_timeout = from_seconds(json_number(task, "timeout", 0));
    if (!task_under_way(agent))
        counter_reader_restart_tcp(agent->reports.counters);
    const cJSON *place;
    cJSON_ArrayForEach(place, json_get(task, "ranks")) {
        int index = json_int(place, "local", -1);
        if (index >= 0 && index < agent->slot_count) {
            agent->reports.first_rank = json_int(place, "rank", 0) - index;
            slot_assign(agent->slots[index], task, place);
            slot_poll(agent->slots[index]);
        } else {
            log_warn("the daemon has a task for local rank %d, which this worker lacks", index);
        }
    }
    take_inventory_once(agent);
    if (task_under_way(agent))
        gpu_monitor_begin_task(&agent->reports.monitor, task);
}

static void on_stop(struct agent *agent, const cJSON *message)
{
    for (int i = 0; i < agent->slot_count; i++)
        if (slot_had_task(agent->slots[i], json_text(message, "run", NULL),
                          json_integer(message, "task", -1)))
            slot_stop(agent->slots[i]);
    reports_task_stopped(&agent->reports, json_integer(message, "task", -1),
                         !task_under_way(agent));
}

static void on_ack(struct agent *agent, const cJSON *message)
{
    outbox_acknowledge(&agent->uplink.outbox, json_integer(message, "seq", 0));
}

static void on_release(struct agent *agent, const cJSON *message)
{
    const char *run = json_text(message, "run", "");
    int exit_status = json_int(message, "exit_status", EXIT_INCONCLUSIVE);
    if (agent->run && !streq(agent->run, run))
        return;
    log_info("run %s is over, with exit status %d", run, exit_status);
    end_run(agent);
    if (agent->config->once) {
        leave(agent, exit_status);
    } else if (!agent->config->ranks && agent->most_devices > agent->slot_count) {
        /* Never fewer: a GPU that has gone must fail the next run, not drop out of it. */
        grow_slots(agent, agent->most_devices);
        send_devices(agent);
    }
}

static const struct {
    const char *type;
    void (*handle)(struct agent *agent, const cJSON *message);
} handlers[] = {
    {"ack", on_ack},         {"task", on_task},       {"poll", on_poll},
    {"stop", on_stop},       {"release", on_release}, {"welcome", on_welcome},
    {"refused", on_refused}, {"count", on_count},     {"begin", on_begin},
};

static void on_daemon_lost(struct agent *agent, const struct error *err)
{
    if (!agent->leaving)
        log_warn("lost the daemon: %s", err->text);
    if (agent->uplink.welcomed)
        agent->waiting_since = clock_now();
    uplink_disconnect(&agent->uplink);
    abandon_tasks(agent);
}

static void take_messages(struct agent *agent)
{
    struct error err;
    cJSON *message;
    enum link_result result;
    while ((result = uplink_receive(&agent->uplink, &message, &err)) == LINK_OK) {
        for (size_t i = 0; i < COUNT_OF(handlers); i++)
            if (streq(handlers[i].type, json_text(message, "type", NULL)))
                handlers[i].handle(agent, message);
        cJSON_Delete(message);
    }
    if (result == LINK_FAILED)
        on_daemon_lost(agent, &err);
}

static bool has_children(const struct agent *agent)
{
    for (int i = 0; i < agent->slot_count; i++)
        if (slot_has_process(agent->slots[i]))
            return true;
    return agent->reports.inventory.found != NULL;
}

/* When the worker gives up waiting, or INT64_MAX if it is not waiting. */
static int64_t wait_ends(const struct agent *agent)
{
    bool waiting = !agent->uplink.welcomed || (agent->config->once && !agent->run);
    return waiting && agent->config->wait ? agent->waiting_since + agent->config->wait : INT64_MAX;
}

static void reconnect(struct agent *agent)
{
    struct error err;
    int64_t now = clock_now();
    if (agent->leaving || now < agent->uplink.next_attempt || has_children(agent))
        return;
    int64_t deadline = MIN_OF(now + CONNECT_TIMEOUT, MAX_OF(wait_ends(agent), now + SECONDS(1)));
    enum link_result result = uplink_connect(&agent->uplink, deadline, &err);
    if (result == LINK_OK) {
        agent->owner.setup.server = agent->uplink.peer;
        agent->owner.setup.key = agent->uplink.key;
        send_join(agent);
    } else if (result == LINK_REFUSED) {
        log_error("%s", err.text);
        leave(agent, EXIT_USAGE);
    }
}

static void consider_leaving(struct agent *agent)
{
    char server[ADDRESS_TEXT_SIZE], wait[UNITS_TEXT_SIZE];
    if (agent->leaving)
        return;
    if (signals_stop_request()) {
        log_info("stopping: %s", strsignal(signals_stop_request()));
        leave(agent, 128 + signals_stop_request());
    } else if (clock_now() >= wait_ends(agent)) {
        log_error("no %s %s within %s (see --wait)",
                  agent->uplink.welcomed ? "run came from" : "daemon answered at",
                  address_format(&agent->config->server, server),
                  units_format_duration(agent->config->wait, wait));
        leave(agent, EXIT_INCONCLUSIVE);
    }
}

static void take_turn(struct agent *agent)
{
    struct error err;
    consider_leaving(agent);
    if (agent->uplink.link)
        take_messages(agent);
    watcher_child_poll(&agent->watcher, &agent->uplink);
    look_for_slurm_job(agent);
    count_devices(agent);
    int devices = reports_poll_inventory(&agent->reports, agent->run, &agent->mask);
    agent->most_devices = MAX_OF(agent->most_devices, devices);
    for (int i = 0; i < agent->slot_count; i++)
        if (slot_poll(agent->slots[i]))
            agent->next_beat = 0;
    reports_poll_readings(&agent->reports, task_under_way(agent));
    if (agent->beat_after_counters && !agent->reports.counter_row)
        agent->next_beat = 0;
    if (!agent->uplink.link)
        reconnect(agent);
    if (agent->uplink.welcomed && clock_now() >= agent->next_beat)
        send_beat(agent);
    if (agent->uplink.link && uplink_flush(&agent->uplink, &err) != LINK_OK) {
        take_messages(agent); /* its last message may be the release */
        if (agent->uplink.link)
            on_daemon_lost(agent, &err);
    }
}

/* An agent that was told to stop goes at once, since the daemon is waiting to hear of it. */
static bool is_finished(const struct agent *agent)
{
    bool children_left =
        child_reap_discarded() > 0 || has_children(agent) || agent->watcher.child.pid;
    bool rows_left = agent->uplink.welcomed &&
                     (agent->uplink.outbox.first || agent->reports.last_end) &&
                     !signals_stop_request();
    return agent->leaving && (clock_now() >= agent->leave_by || (!children_left && !rows_left));
}

static void wait_for_work(const struct agent *agent)
{
    struct pollset pollset = {0};
    int64_t deadline =
        clock_now() +
        (has_children(agent) || device_count_under_way(&agent->count) ? TICK : BEAT_PERIOD);
    if (agent->uplink.welcomed)
        deadline = MIN_OF(deadline, agent->next_beat);
    if (!agent->leaving)
        deadline = MIN_OF(deadline, wait_ends(agent));
    if (!agent->leaving && !agent->uplink.link && !has_children(agent))
        deadline = MIN_OF(deadline, agent->uplink.next_attempt);
    int64_t reports_due = reports_watch(&agent->reports, &pollset);
    deadline = MIN_OF(deadline, reports_due);
    uplink_watch(&agent->uplink, &pollset);
    watcher_child_watch(&agent->watcher, &pollset);
    device_count_watch(&agent->count, &pollset);
    for (int i = 0; i < agent->slot_count; i++)
        slot_watch(agent->slots[i], &pollset);
    signals_wait(&pollset, deadline);
}

int agent_run(const struct agent_config *config, bool lacks_backend)
{
    struct agent agent = {
        .config = config, .lacks_backend = lacks_backend, .uplink.config = config};
    agent.watcher = (struct watcher_child){agent.id, .unwanted = config->once || config->no_watch};
    agent.reports = reports_create(&agent.uplink.outbox);
    unsigned char id[sizeof agent.id / 2];
    randombytes_buf(id, sizeof id);
    sodium_bin2hex(agent.id, sizeof agent.id, id, sizeof id);
    mask_init(&agent.mask, NULL);
    agent.owner = (struct slot_owner){.worker_id = agent.id,
                                      .mask = &agent.mask,
                                      .outbox = &agent.uplink.outbox,
                                      .report = on_report,
                                      .arg = &agent};
    agent.owner.setup = (struct setup){
        .host = config->name,
        .backend = config->backend,
        .nccl = config->nccl,
        .kernel_log = config->kernel_log,
        .share_gpu = config->share_gpu,
    };

    signals_install();
    if (config->ranks)
        grow_slots(&agent, config->ranks);
    agent.waiting_since = clock_now();
    for (take_turn(&agent); !is_finished(&agent); take_turn(&agent))
        wait_for_work(&agent);

    for (int i = 0; i < agent.slot_count; i++)
        slot_destroy(agent.slots[i]);
    free(agent.slots);
    child_discard(&agent.watcher.child);
    free(agent.run);
    device_count_free(&agent.count);
    reports_free(&agent.reports);
    mask_free(&agent.mask);
    uplink_free(&agent.uplink);
    return agent.exit_status;
}
