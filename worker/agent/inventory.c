#include "worker/agent/inventory.h"

#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/agent/environment.h"

/* Without persistence mode, the driver of a large host takes tens of seconds to start. */
#define INVENTORY_TIMEOUT SECONDS(60)

void inventory_start(struct inventory *inventory, const struct setup *setup)
{
    struct env_request request = {
        .share_gpu = setup->share_gpu && backend_on_gpus(setup->backend),
    };
    struct strings environment = {0};
    struct error err;
    inventory_cancel(inventory);
    inventory->found = json_object();
    inventory->deadline = clock_now() + INVENTORY_TIMEOUT;
    if (environment_build(&request, &environment, &err) < 0 ||
        child_start(&inventory->child, ROLE_INVENTORY, setup, &environment, -1, &err) < 0)
        json_add_text(inventory->found, "error", err.text);
    strings_free(&environment);
}

void inventory_limit(struct inventory *inventory, int64_t deadline)
{
    inventory->deadline = MIN_OF(inventory->deadline, deadline);
}

void inventory_watch(const struct inventory *inventory, struct pollset *pollset)
{
    if (inventory->child.link)
        pollset_add(pollset, link_fd(inventory->child.link), POLLIN);
}

static void take_messages(struct inventory *inventory)
{
    struct buf output = {0};
    if (child_read_output(&inventory->child, &output))
        for (char *rest = output.data, *line; (line = strsep(&rest, "\n"));)
            if (*line)
                log_info("inventory: %s", line);
    buf_free(&output);
    for (cJSON *message, *field; (message = child_receive(&inventory->child));) {
        cJSON_ArrayForEach(field, message)
            json_set(inventory->found, field->string, json_copy(field));
        cJSON_Delete(message);
    }
}

cJSON *inventory_poll(struct inventory *inventory)
{
    cJSON *found = inventory->found;
    struct error how;
    if (!found)
        return NULL;
    bool gone = child_reap(&inventory->child);
    take_messages(inventory);
    if (!json_get(found, "device_count") && !json_get(found, "error")) {
        child_explain_end(&inventory->child, &how);
        if (gone)
            json_add_textf(found, "error", "the process that asks the driver for its GPUs %s",
                           how.text);
        else if (clock_now() >= inventory->deadline)
            json_add_text(found, "error", "the driver did not list its GPUs in time");
        else
            return NULL;
    }
    inventory->found = NULL;
    child_discard(&inventory->child);
    return found;
}

void inventory_cancel(struct inventory *inventory)
{
    child_discard(&inventory->child);
    cJSON_Delete(inventory->found);
    inventory->found = NULL;
}

int inventory_count_devices(const struct setup *setup, struct error *err)
{
    struct inventory inventory = {0};
    cJSON *found;
    inventory_start(&inventory, setup);
    while (!(found = inventory_poll(&inventory)) && !signals_stop_request()) {
        struct pollset pollset = {0};
        inventory_watch(&inventory, &pollset);
        signals_wait(&pollset, clock_now() + MILLISECONDS(100));
    }
    int count = json_int(found, "device_count", -1);
    if (count < 0)
        error_set(err, "%s", json_text(found, "error", "interrupted"));
    cJSON_Delete(found);
    inventory_cancel(&inventory);
    return count;
}
