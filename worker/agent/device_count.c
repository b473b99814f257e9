#include "worker/agent/device_count.h"

#include "proto/util/clock.h"
#include "proto/util/log.h"

/* Between counts. It doubles each time. */
#define FIRST_PAUSE SECONDS(5)
#define LONGEST_PAUSE SECONDS(60)

void device_count_watch(const struct device_count *count, struct pollset *pollset)
{
    inventory_watch(&count->inventory, pollset);
    gpu_monitor_watch(&count->monitor, pollset);
}

/* If the driver hangs, the kernel's log has still been read. */
static cJSON *await_monitor(struct device_count *count)
{
    gpu_monitor_poll(&count->monitor);
    if (count->monitor.answer_by)
        return NULL;
    cJSON *failure = count->failure, *rows = json_add_array(failure, "gpu_rows");
    for (const cJSON *row; (row = gpu_monitor_next_row(&count->monitor, 0));)
        json_add(rows, NULL, json_copy(row));
    gpu_monitor_stop(&count->monitor);
    count->failure = NULL;
    return failure;
}

/* As inventory_poll. An "error" comes with "gpu_rows". */
static cJSON *poll_outcome(struct device_count *count, const struct setup *setup, struct mask *mask)
{
    if (!count->failure) {
        cJSON *found = inventory_poll(&count->inventory, mask);
        if (!found || json_int(found, "device_count", 0) > 0)
            return found;
        count->failure = found;
        gpu_monitor_start(&count->monitor, setup, NULL);
        gpu_monitor_request(&count->monitor, false, false, GPU_MONITOR_PATIENCE);
    }
    return await_monitor(count);
}

/* Returns whether it differs from the last. */
static bool keep_outcome(struct device_count *count, const cJSON *found)
{
    struct error before = count->unusable;
    count->devices = json_int(found, "device_count", 0);
    count->unusable = (struct error){0};
    if (count->devices <= 0)
        error_coded(&count->unusable, json_choice(found, "code", error_code_names, ERROR_OTHER),
                    "%s", json_text(found, "error", "no usable GPU"));
    bool changed = !streq(before.text, count->unusable.text);
    if (count->devices <= 0 && changed)
        log_error("%s", count->unusable.text);

    const cJSON *rows = json_get(found, "gpu_rows");
    changed |= cJSON_GetArraySize(rows) != cJSON_GetArraySize(count->gpu_rows);
    cJSON_Delete(count->gpu_rows);
    count->gpu_rows = rows ? json_copy(rows) : NULL;
    return changed || count->devices > 0;
}

enum count_result device_count_poll(struct device_count *count, const struct setup *setup,
                                    struct mask *mask, bool at_once)
{
    /* A process that is stuck in the driver outlives its kill, and they must not pile up. */
    bool due = clock_now() >= count->next_start && child_reap_discarded() == 0;
    if (!device_count_under_way(count) && (due || at_once))
        inventory_start(&count->inventory, setup);
    cJSON *found = poll_outcome(count, setup, mask);
    if (!found)
        return COUNT_PENDING;

    bool changed = keep_outcome(count, found);
    cJSON_Delete(found);
    count->pause = CLAMP(2 * count->pause, FIRST_PAUSE, LONGEST_PAUSE);
    count->next_start = clock_now() + count->pause;
    return changed ? COUNT_CHANGED : COUNT_UNCHANGED;
}

void device_count_cancel(struct device_count *count)
{
    inventory_cancel(&count->inventory);
    gpu_monitor_stop(&count->monitor);
    cJSON_Delete(count->failure);
    count->failure = NULL;
}

void device_count_free(struct device_count *count)
{
    device_count_cancel(count);
    cJSON_Delete(count->gpu_rows);
}
