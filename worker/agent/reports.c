#include "worker/agent/reports.h"

#include <stdlib.h>

#include "proto/model/counters.h"
#include "proto/model/rank_state.h"
#include "proto/util/clock.h"
#include "worker/agent/slot.h"

struct reports reports_create(struct outbox *outbox)
{
    return (struct reports){outbox, .held_ends = json_array(), .counters = counter_reader_create()};
}

void reports_free(struct reports *reports)
{
    counter_reader_destroy(reports->counters);
    cJSON_Delete(reports->counter_row);
    cJSON_Delete(reports->last_end);
    cJSON_Delete(reports->held_ends);
}

void reports_begin_run(struct reports *reports)
{
    reports->inventory_sent = false;
    counter_reader_restart(reports->counters);
}

void reports_take_inventory(struct reports *reports, const struct setup *setup)
{
    if (!reports->inventory_sent && !reports->inventory.found)
        inventory_start(&reports->inventory, setup);
}

/* The inventory gets half of the time after which the daemon would take the wait for a hang. */
void reports_add(struct reports *reports, cJSON *message)
{
    const char *status = json_text(message, "status", NULL);
    if (reports->inventory.found && (streq(status, "ok") || streq(status, "skipped"))) {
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

void reports_read_counters(struct reports *reports, const cJSON *place)
{
    stop_awaiting_counters(reports);
    reports->counter_row = slot_begin_report(place, "row");
    json_add_text(reports->counter_row, "table", COUNTERS_TABLE);
    counter_reader_request(reports->counters);
}

void reports_add_last_end(struct reports *reports, cJSON *end)
{
    reports_read_counters(reports, end);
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
    release_held_ends(reports);
}

int reports_poll_inventory(struct reports *reports, const char *run, struct mask *mask)
{
    cJSON *data = inventory_poll(&reports->inventory, mask);
    if (!data)
        return 0;
    int devices = json_int(data, "device_count", 0);
    cJSON *message = json_object();
    json_add_text(message, "type", "inventory");
    json_add_text(message, "run", run);
    json_add(message, "data", data);
    outbox_add(reports->outbox, message);
    release_held_ends(reports);
    reports->inventory_sent = true;
    return devices;
}

void reports_poll_counters(struct reports *reports)
{
    cJSON *rises = counter_reader_poll(reports->counters);
    if (!rises)
        return;
    for (cJSON *rise; reports->counter_row && (rise = cJSON_DetachItemFromArray(rises, 0));) {
        cJSON *row = json_copy(reports->counter_row);
        cJSON_SetNumberValue(cJSON_GetObjectItem(rise, "first_rank"), reports->first_rank);
        json_add(row, "data", rise);
        outbox_add(reports->outbox, row);
    }
    cJSON_Delete(rises);
    stop_awaiting_counters(reports);
}

int64_t reports_watch(const struct reports *reports, struct pollset *pollset)
{
    inventory_watch(&reports->inventory, pollset);
    return counter_reader_watch(reports->counters, pollset);
}

/* To the daemon the rank is still in its task, and it takes as long as the driver does to start. */
static cJSON *state_while_held(const cJSON *end)
{
    struct rank_state state = rank_state_from_json(json_get(end, "state"));
    state.activity = ACTIVITY_STARTING;
    free(state.phase);
    state.phase = xstrdup("waiting for the host's inventory");
    cJSON *json = rank_state_to_json(&state);
    rank_state_free(&state);
    return json;
}

void reports_add_held_states(const struct reports *reports, cJSON *states)
{
    const cJSON *end;
    cJSON_ArrayForEach(end, reports->held_ends)
        json_add(states, NULL, state_while_held(end));
}
