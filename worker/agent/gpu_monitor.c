#include "worker/agent/gpu_monitor.h"

#include <stdlib.h>

#include "proto/model/gpu_state.h"
#include "proto/plan/catalog.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/agent/environment.h"

enum {
    MOST_UNANSWERED = 64 /* then it is stuck, and is sent no more */
};

struct kept_row {
    cJSON *message;
    bool sent;
    int64_t task; /* with which it was */
};

static void free_row(void *value)
{
    struct kept_row *row = value;
    if (row)
        cJSON_Delete(row->message);
    free(row);
}

static bool listens(const struct gpu_monitor *monitor)
{
    return monitor->child.link && monitor->unanswered < MOST_UNANSWERED;
}

/* Takes the message over. */
static void tell(struct gpu_monitor *monitor, const char *type, cJSON *message)
{
    if (listens(monitor))
        child_tell(&monitor->child, type, message);
    else
        cJSON_Delete(message);
}

static void tell_gpus(struct gpu_monitor *monitor, const cJSON *gpus)
{
    cJSON *message = json_object();
    json_add(message, "gpus", json_copy(gpus));
    tell(monitor, "own", message);
}

void gpu_monitor_start(struct gpu_monitor *monitor, const struct setup *setup, const cJSON *gpus)
{
    const struct setup keyless = {.kernel_log = setup->kernel_log};
    struct strings environment = {0};
    struct error err;
    if (monitor->started)
        return;
    monitor->started = true;
    if (environment_build(&(struct env_request){0}, &environment, &err) < 0 ||
        child_start(&monitor->child, ROLE_MONITOR, &keyless, &environment, -1, &err) < 0)
        log_warn("the GPUs' errors go unwatched: %s", err.text);
    strings_free(&environment);
    if (gpus)
        tell_gpus(monitor, gpus);
}

void gpu_monitor_stop(struct gpu_monitor *monitor)
{
    child_discard(&monitor->child);
    map_clear(&monitor->rows, free_row);
    *monitor = (struct gpu_monitor){0};
}

void gpu_monitor_begin_task(struct gpu_monitor *monitor, const cJSON *task)
{
    const struct probe_spec *probe = catalog_find(json_text(task, "probe", ""));
    const cJSON *place;
    cJSON *message = json_object(), *local = json_add_array(message, "local");
    json_add_text(message, "step", json_text(task, "step", ""));
    cJSON_ArrayForEach(place, json_get(task, "ranks"))
        if (probe && !probe->without_device)
            json_add_integer(local, NULL, json_int(place, "local", -1));
    tell(monitor, "work", message);
}

void gpu_monitor_request(struct gpu_monitor *monitor, bool trouble, bool idle, int64_t patience)
{
    if (!listens(monitor))
        return;
    cJSON *message = json_object();
    json_add_flag(message, "trouble", trouble);
    json_add_flag(message, "idle", idle);
    tell(monitor, "read", message);
    if (monitor->unanswered == 0)
        monitor->asked_at = clock_now();
    int64_t deadline = clock_now() + patience;
    if (monitor->unanswered++ == 0 || deadline < monitor->answer_by)
        monitor->answer_by = deadline;
}

void gpu_monitor_assign(struct gpu_monitor *monitor, const cJSON *gpus, int64_t patience)
{
    tell_gpus(monitor, gpus);
    gpu_monitor_request(monitor, false, false, patience);
    if (listens(monitor)) /* however late it is, since the driver has only now started */
        monitor->answer_by = clock_now() + patience;
}

static void keep_row(struct gpu_monitor *monitor, const char *key, cJSON *message)
{
    struct kept_row *row = xcalloc(1, sizeof *row);
    row->message = message;
    free_row(map_put_text(&monitor->rows, key, row));
    monitor->has_unsent = true;
}

/* Without the monitor, that no error was seen proves nothing. */
static void set_unwatched(struct gpu_monitor *monitor, bool unwatched)
{
    if (unwatched == monitor->unwatched)
        return;
    monitor->unwatched = unwatched;
    cJSON *message = json_object();
    json_add_text(message, "table", GPU_STATES_TABLE);
    json_add_flag(json_add_object(message, "data"), "unwatched", unwatched);
    keep_row(monitor, "unwatched", message);
}

static void take_message(struct gpu_monitor *monitor, cJSON *message)
{
    const char *key = json_text(message, "key", NULL);
    if (!key) {
        monitor->unanswered--;
        monitor->asked_at = clock_now();
        set_unwatched(monitor, false);
        cJSON_Delete(message);
        return;
    }
    keep_row(monitor, key, message);
}

void gpu_monitor_poll(struct gpu_monitor *monitor)
{
    struct buf output = {0};
    struct error how;
    if (!monitor->child.pid)
        return;
    bool gone = child_reap(&monitor->child);
    if (child_read_output(&monitor->child, &output))
        log_info("monitor: %s", text_trim(output.data));
    buf_free(&output);
    for (cJSON *message; (message = child_receive(&monitor->child));)
        take_message(monitor, message);
    if (gone) {
        child_explain_end(&monitor->child, &how);
        if (monitor->child.status != 0)
            log_warn("the GPUs' errors go unwatched: their monitor %s", how.text);
        set_unwatched(monitor, monitor->child.status != 0);
        child_discard(&monitor->child);
    }
    if (monitor->child.link && monitor->unanswered > 0 &&
        clock_now() - monitor->asked_at >= GPU_MONITOR_PATIENCE)
        set_unwatched(monitor, true);
    if (monitor->unanswered <= 0 || !monitor->child.link) {
        monitor->answer_by = 0;
    } else if (monitor->answer_by && clock_now() >= monitor->answer_by) {
        log_warn("the driver is slow to tell of the GPUs' errors, and is not waited for");
        monitor->answer_by = 0;
    }
}

int64_t gpu_monitor_watch(const struct gpu_monitor *monitor, struct pollset *pollset)
{
    pollset_add_link(pollset, monitor->child.link);
    return monitor->answer_by ? monitor->answer_by : INT64_MAX;
}

const cJSON *gpu_monitor_next_row(struct gpu_monitor *monitor, int64_t task)
{
    if (!monitor->has_unsent)
        return NULL;
    MAP_FOREACH(entry, &monitor->rows) {
        struct kept_row *row = map_value(entry);
        if (row->sent)
            continue;
        row->sent = true;
        row->task = task;
        return row->message;
    }
    monitor->has_unsent = false;
    return NULL;
}

void gpu_monitor_resend(struct gpu_monitor *monitor, int64_t task)
{
    MAP_FOREACH(entry, &monitor->rows) {
        struct kept_row *row = map_value(entry);
        row->sent &= row->task != task;
        monitor->has_unsent |= !row->sent;
    }
}
