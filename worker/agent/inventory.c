#include "worker/agent/inventory.h"

#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/agent/environment.h"
#include "worker/host/settings.h"

/* Without persistence mode, the driver of a large host takes tens of seconds to start. */
#define INVENTORY_TIMEOUT SECONDS(60)
/* The count may be the first to wake it, and a host that fails it is left out. */
#define COUNT_TIMEOUT SECONDS(120)

static void add_error(cJSON *found, const struct error *err)
{
    json_add_text(found, "error", err->text);
    json_add_text(found, "code", error_code_names[err->code]);
}

void inventory_start(struct inventory *inventory, const struct setup *setup)
{
    struct env_request request = {
        .share_gpu = setup->share_gpu && backend_on_gpus(setup->backend),
    };
    struct strings environment = {0};
    struct error err;
    inventory_cancel(inventory);
    inventory->found = json_object();
    inventory->deadline = clock_now() + (setup->ranks ? INVENTORY_TIMEOUT : COUNT_TIMEOUT);
    if (environment_build(&request, &environment, &err) < 0 ||
        child_start(&inventory->child, ROLE_INVENTORY, setup, &environment, -1, &err) < 0)
        add_error(inventory->found, &err);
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

static void log_output(struct inventory *inventory, struct mask *mask)
{
    struct buf output = {0}, masked = {0};
    if (child_read_output(&inventory->child, &output))
        mask_output(mask, output.data, output.length, &masked);
    for (char *rest = masked.data, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            log_info("inventory: %s", line);
    buf_free(&output);
    buf_free(&masked);
}

static void mask_found(cJSON *found, struct mask *mask)
{
    const cJSON *settings = json_get(found, "settings");
    if (settings)
        json_set(found, "settings", settings_mask_values(settings, mask));
    mask_field(mask, found, "error");
}

static void take_messages(struct inventory *inventory)
{
    for (cJSON *message, *field; (message = child_receive(&inventory->child));) {
        cJSON_ArrayForEach(field, message)
            json_set(inventory->found, field->string, json_copy(field));
        cJSON_Delete(message);
    }
}

cJSON *inventory_poll(struct inventory *inventory, struct mask *mask)
{
    cJSON *found = inventory->found;
    struct error how;
    if (!found)
        return NULL;
    bool gone = child_reap(&inventory->child);
    log_output(inventory, mask);
    take_messages(inventory);
    if (!json_get(found, "device_count") && !json_get(found, "error")) {
        child_explain_end(&inventory->child, &how);
        if (gone)
            error_wrap(&how, "the process that asks the driver for its GPUs");
        else if (clock_now() >= inventory->deadline)
            error_coded(&how, ERROR_TIMEOUT, "the driver did not list its GPUs in time");
        else
            return NULL;
        add_error(found, &how);
    }
    inventory->found = NULL;
    child_discard(&inventory->child);
    mask_found(found, mask);
    return found;
}

void inventory_cancel(struct inventory *inventory)
{
    child_discard(&inventory->child);
    cJSON_Delete(inventory->found);
    inventory->found = NULL;
}
