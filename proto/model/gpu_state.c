#include "proto/model/gpu_state.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/model/counters.h"
#include "proto/util/text.h"

enum {
    LARGEST_NUMBER = 1024 /* of links or GPUs */
};

static const char *const presence_names[] = {"unseen",  "hidden", "unlisted", "driverless",
                                             "present", "lost",   NULL};
const char *const gpu_recovery_names[] = {
    "unknown",         "none",         "reset",     "reboot",        "drain_p2p",
    "drain_and_reset", "recover_imex", "bus_reset", "system_reboot", NULL};
const char *const gpu_fabric_names[] = {"none",    "healthy",      "degraded", "unhealthy",
                                        "refused", "unregistered", NULL};
const char *const gpu_counter_names[] = {"corrected_ecc",
                                         "pcie_replays",
                                         "pcie_rollovers",
                                         "pcie_fatal_errors",
                                         "nvlink_replays",
                                         "nvlink_bad_packets",
                                         "nvlink_recoveries",
                                         "nvlink_failed_recoveries",
                                         NULL};

bool gpu_address_parse(const char *text, char address[GPU_ADDRESS_SIZE])
{
    static const size_t most_digits[] = {8, 2, 2};
    unsigned parts[COUNT_OF(most_digits)];
    address[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        size_t digits = text ? strspn(text, "0123456789abcdefABCDEF") : 0;
        if (digits == 0 || digits > most_digits[i] ||
            (i + 1 < COUNT_OF(parts) && text[digits] != ':'))
            return false;
        parts[i] = (unsigned)strtoul(text, NULL, 16);
        text += digits + 1;
    }
    snprintf(address, GPU_ADDRESS_SIZE, "%04x:%02x:%02x", parts[0], parts[1] & 0xff,
             parts[2] & 0xff);
    return true;
}

bool gpu_state_is_faulty(const struct gpu_state *state)
{
    return state->presence == GPU_UNLISTED || state->presence == GPU_DRIVERLESS ||
           state->presence == GPU_LOST || state->recovery > RECOVERY_NONE ||
           state->uncorrected_ecc > 0 || state->remap_pending || state->remap_failed;
}

static void write_text(cJSON *json, const char *name, const char *text)
{
    json_add_known_text(json, name, *text ? text : NULL);
}

static void write_count(cJSON *json, const char *name, int64_t count)
{
    if (count > 0)
        json_add_integer(json, name, count);
}

cJSON *gpu_state_to_json(const struct gpu_state *state)
{
    cJSON *json = json_object();
    write_text(json, "pci", state->pci);
    write_text(json, "model", state->model);
    write_text(json, "serial", state->serial);
    json_add_text(json, "presence", presence_names[state->presence]);
    json_add_if_true(json, "unallocated", state->unallocated);
    json_add_if_true(json, "mig", state->mig);
    write_text(json, "recovery_action", state->recovery ? gpu_recovery_names[state->recovery] : "");
    if (state->has_ecc)
        json_add_integer(json, "uncorrected_ecc", state->uncorrected_ecc);
    json_add_if_true(json, "remap_pending", state->remap_pending);
    json_add_if_true(json, "remap_failed", state->remap_failed);
    write_count(json, "nvlinks", state->nvlinks);
    if (state->links_read)
        json_add_integer(json, "nvlinks_up", state->nvlinks_up);
    json_add_if_true(json, "nvswitch", state->nvswitch);
    write_text(json, "nvlink_fabric", state->fabric ? gpu_fabric_names[state->fabric] : "");
    for (int i = 0; i < GPU_COUNTER_COUNT; i++)
        write_count(json, gpu_counter_names[i], state->rises[i]);
    write_count(json, "seconds", (int64_t)state->seconds);
    write_count(json, "host_gpus", state->host_gpus);
    json_add_if_true(json, "bus_hidden", state->bus_hidden);
    write_text(json, "machine", state->machine);
    json_add_if_true(json, "kernel_log", state->kernel_log);
    return json;
}

static int64_t read_count(const cJSON *json, const char *name, int64_t most)
{
    int64_t count = json_integer(json, name, 0);
    return count < 0 ? 0 : MIN_OF(count, most);
}

struct gpu_state gpu_state_from_json(const cJSON *json)
{
    struct gpu_state state = {
        .presence = json_choice(json, "presence", presence_names, GPU_UNSEEN),
        .unallocated = json_flag(json, "unallocated"),
        .mig = json_flag(json, "mig"),
        .recovery = json_choice(json, "recovery_action", gpu_recovery_names, RECOVERY_UNKNOWN),
        .has_ecc = cJSON_IsNumber(json_get(json, "uncorrected_ecc")),
        .uncorrected_ecc = read_count(json, "uncorrected_ecc", LARGEST_COUNT),
        .remap_pending = json_flag(json, "remap_pending"),
        .remap_failed = json_flag(json, "remap_failed"),
        .links_read = cJSON_IsNumber(json_get(json, "nvlinks_up")),
        .nvlinks = (int)read_count(json, "nvlinks", LARGEST_NUMBER),
        .nvlinks_up = (int)read_count(json, "nvlinks_up", LARGEST_NUMBER),
        .nvswitch = json_flag(json, "nvswitch"),
        .fabric = json_choice(json, "nvlink_fabric", gpu_fabric_names, FABRIC_NONE),
        .seconds = (double)read_count(json, "seconds", LARGEST_COUNT),
        .host_gpus = (int)read_count(json, "host_gpus", LARGEST_NUMBER),
        .bus_hidden = json_flag(json, "bus_hidden"),
        .kernel_log = json_flag(json, "kernel_log"),
    };
    gpu_address_parse(json_text(json, "pci", NULL), state.pci);
    text_copy(state.model, sizeof state.model, json_text(json, "model", ""));
    text_copy(state.serial, sizeof state.serial, json_text(json, "serial", ""));
    text_copy(state.machine, sizeof state.machine, json_text(json, "machine", ""));
    for (int i = 0; i < GPU_COUNTER_COUNT; i++)
        state.rises[i] = read_count(json, gpu_counter_names[i], LARGEST_COUNT);
    return state;
}

cJSON *gpu_state_load_row(const struct gpu_state *state, const struct gpu_load *load)
{
    cJSON *row = json_object();
    json_add_text(row, "pci", state->pci);
    gpu_load_to_json(load, row);
    return row;
}
