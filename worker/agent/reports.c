#include "worker/agent/reports.h"

#include <stdlib.h>

#include "proto/model/counters.h"
#include "proto/model/rank_state.h"
#include "proto/util/clock.h"
#include "worker/agent/slot.h"

/* For the monitor. The daemon waits only so long for news of a task in trouble. */
#define PATIENCE_IN_TROUBLE MILLISECONDS(500)

struct reports reports_create(struct outbox *outbox)
{
    return (struct reports){outbox, .held_ends = json_array(), .counters = counter_reader_create()};
}

void reports_free(struct reports *reports)
{
    counter_reader_destroy(reports->counters);
    gpu_monitor_stop(&reports->monitor);
    cJSON_Delete(reports->gpus);
    cJSON_Delete(reports->counter_row);
    cJSON_Delete(reports->last_end);
    cJSON_Delete(reports->held_ends);
}

void reports_begin_run(struct reports *reports)
{
    reports->inventory_sent = false;
    cJSON_Delete(reports->gpus);
    reports->gpus = NULL;
    reports->stopped_task = -1;
    counter_reader_restart(reports->counters);
}

void reports_take_inventory(struct reports *reports, const struct setup *setup)
{
    if (!reports->inventory_sent && !reports->inventory.found)
        inventory_start(&reports->inventory, setup);
    gpu_monitor_start(&reports->monitor, setup, reports->gpus);
}

static bool is_success(const cJSON *message)
{
    const char *status = json_text(message, "status", NULL);
    return streq(status, "ok") || streq(status, "skipped");
}

static int64_t monitor_patience(const struct reports *reports)
{
    return reports->task_timeout ? MIN_OF(GPU_MONITOR_PATIENCE, reports->task_timeout / 2)
                                 : GPU_MONITOR_PATIENCE;
}

/* The inventory gets half of the time after which the daemon would take the wait for a hang. */
void reports_add(struct reports *reports, cJSON *message)
{
    if ((reports->inventory.found || reports->monitor.answer_by) && is_success(message)) {
        inventory_limit(&reports->inventory, clock_now() + reports->task_timeout / 2);
        json_add(reports->held_ends, NULL, message);
    } else {
        outbox_add(reports->outbox, message);
    }
}

static void stop_awaiting_counters(struct reports *reports)
{
    if (reports->last_end)
        reports_add(reports, reports->last_end);
    cJSON_Delete(reports->counter_row);
    reports->counter_row = reports->last_end = NULL;
}

static void read_counters(struct reports *reports, const cJSON *place)
{
    stop_awaiting_counters(reports);
    reports->counter_row = slot_begin_report(place, "row");
    reports->awaits_counters = true;
    counter_reader_request(reports->counters);
}

void reports_read_stuck_task(struct reports *reports, const cJSON *place)
{
    read_counters(reports, place);
    gpu_monitor_request(&reports->monitor, true, false, PATIENCE_IN_TROUBLE);
}

void reports_task_stopped(struct reports *reports, int64_t task, bool idle)
{
    reports->stopped_task = task;
    gpu_monitor_resend(&reports->monitor, task);
    gpu_monitor_request(&reports->monitor, false, idle, monitor_patience(reports));
}

void reports_add_last_end(struct reports *reports, cJSON *end)
{
    read_counters(reports, end);
    gpu_monitor_request(&reports->monitor, !is_success(end), true,
                        is_success(end) ? monitor_patience(reports) : PATIENCE_IN_TROUBLE);
    reports->last_end = end;
}

static void release_held_ends(struct reports *reports)
{
    for (cJSON *end; (end = cJSON_DetachItemFromArray(reports->held_ends, 0));)
        outbox_add(reports->outbox, end);
}

void reports_flush(struct reports *reports)
{
    stop_awaiting_counters(reports);
    inventory_cancel(&reports->inventory);
    gpu_monitor_stop(&reports->monitor);
    release_held_ends(reports);
}

static void assign_gpus(struct reports *reports, const cJSON *inventory)
{
    const cJSON *device;
    cJSON_Delete(reports->gpus);
    reports->gpus = json_array();
    cJSON_ArrayForEach(device, json_get(inventory, "devices"))
        json_add_text(reports->gpus, NULL, json_text(device, "pci", ""));
    gpu_monitor_assign(&reports->monitor, reports->gpus, monitor_patience(reports));
}

int reports_poll_inventory(struct reports *reports, const char *run, struct mask *mask)
{
    cJSON *data = inventory_poll(&reports->inventory, mask);
    if (!data)
        return 0;
    int devices = json_int(data, "device_count", 0);
    assign_gpus(reports, data);
    cJSON *message = json_object();
    json_add_text(message, "type", "inventory");
    json_add_text(message, "run", run);
    json_add(message, "data", data);
    outbox_add(reports->outbox, message);
    reports->inventory_sent = true;
    return devices;
}

/* Takes the data over. */
static void add_row(struct reports *reports, const cJSON *place, const char *table, cJSON *data)
{
    cJSON *row = slot_begin_report(place, "row");
    json_add_text(row, "table", table);
    json_add(row, "data", data);
    outbox_add(reports->outbox, row);
}

static void poll_counters(struct reports *reports)
{
    cJSON *rises = counter_reader_poll(reports->counters);
    if (!rises)
        return;
    for (cJSON *rise; reports->counter_row && (rise = cJSON_DetachItemFromArray(rises, 0));) {
        cJSON_SetNumberValue(cJSON_GetObjectItem(rise, "first_rank"), reports->first_rank);
        add_row(reports, reports->counter_row, COUNTERS_TABLE, rise);
    }
    cJSON_Delete(rises);
    reports->awaits_counters = false;
}

/* Its rows go with a rank of whose end the daemon has yet to hear. */
static void poll_monitor(struct reports *reports, const cJSON *under_way)
{
    const cJSON *row, *place = reports->counter_row;
    if (!place)
        place = cJSON_GetArrayItem(reports->held_ends, cJSON_GetArraySize(reports->held_ends) - 1);
    /* A count of Xids may rise without end. */
    if (!place && reports->inventory_sent && clock_now() >= reports->next_monitor_rows) {
        place = under_way;
        reports->next_monitor_rows = clock_now() + SECONDS(1);
    }
    int64_t task = json_integer(place, "task", reports->stopped_task);
    gpu_monitor_poll(&reports->monitor);
    while (task != reports->stopped_task && (row = gpu_monitor_next_row(&reports->monitor, task)))
        add_row(reports, place, json_text(row, "table", ""), json_copy(json_get(row, "data")));
}

void reports_poll_readings(struct reports *reports, const cJSON *under_way)
{
    poll_counters(reports);
    poll_monitor(reports, under_way);
    bool awaits_monitor = reports->monitor.answer_by != 0;
    if (!reports->awaits_counters && (!awaits_monitor || is_success(reports->last_end)))
        stop_awaiting_counters(reports);
    if (!reports->inventory.found && !awaits_monitor)
        release_held_ends(reports);
}

int64_t reports_watch(const struct reports *reports, struct pollset *pollset)
{
    inventory_watch(&reports->inventory, pollset);
    int64_t monitor_due = gpu_monitor_watch(&reports->monitor, pollset);
    int64_t counters_due = counter_reader_watch(reports->counters, pollset);
    return MIN_OF(monitor_due, counters_due);
}

/* To the daemon the rank is still in its task, and it takes as long as the driver does to start. */
static cJSON *state_while_held(const cJSON *end, bool for_inventory)
{
    struct rank_state state = rank_state_from_json(json_get(end, "state"));
    state.activity = ACTIVITY_STARTING;
    free(state.phase);
    state.phase =
        xstrdup(for_inventory ? "waiting for the host's inventory" : "reading the GPUs' errors");
    cJSON *json = rank_state_to_json(&state);
    rank_state_free(&state);
    return json;
}

void reports_add_held_states(const struct reports *reports, cJSON *states)
{
    const cJSON *end;
    cJSON_ArrayForEach(end, reports->held_ends)
        json_add(states, NULL, state_while_held(end, reports->inventory.found != NULL));
}
