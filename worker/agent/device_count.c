#include "worker/agent/device_count.h"

#include "proto/util/clock.h"

void device_count_start(struct device_count *count, const struct setup *setup)
{
    inventory_start(&count->inventory, setup);
}

void device_count_watch(const struct device_count *count, struct pollset *pollset)
{
    inventory_watch(&count->inventory, pollset);
    gpu_monitor_watch(&count->monitor, pollset);
}

/* If the driver hangs, the kernel's log has still been heard. */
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

cJSON *device_count_poll(struct device_count *count, const struct setup *setup, struct mask *mask)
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

void device_count_cancel(struct device_count *count)
{
    inventory_cancel(&count->inventory);
    gpu_monitor_stop(&count->monitor);
    cJSON_Delete(count->failure);
    count->failure = NULL;
}
