#include "proto/model/wiring.h"

#include <stdlib.h>

#include "proto/util/speed.h"
#include "proto/util/text.h"

static const double MAX_RATE = 1e5;

static const char *const distance_names[] = {"unknown", "switch", "host_bridge", "sockets", NULL};

struct wiring wiring_copy(const struct wiring *wiring)
{
    struct wiring copy = *wiring;
    copy.model = text_dup(wiring->model);
    copy.domain = text_dup(wiring->domain);
    copy.cpus = text_dup(wiring->cpus);
    copy.nic = text_dup(wiring->nic);
    copy.nic_guid = text_dup(wiring->nic_guid);
    copy.nic_model = text_dup(wiring->nic_model);
    copy.near_nics = text_dup(wiring->near_nics);
    return copy;
}

void wiring_free(struct wiring *wiring)
{
    free(wiring->model);
    free(wiring->domain);
    free(wiring->cpus);
    free(wiring->nic);
    free(wiring->nic_guid);
    free(wiring->nic_model);
    free(wiring->near_nics);
    *wiring = (struct wiring){0};
}

cJSON *wiring_to_json(const struct wiring *wiring)
{
    cJSON *json = json_object();
    json_add_known_text(json, "model", wiring->model);
    speed_add_positive(json, "slot", wiring->slot);
    speed_add_positive(json, "slot_count", wiring->slot_count);
    json_add_known_text(json, "domain", wiring->domain);
    json_add_known_text(json, "cpus", wiring->cpus);
    speed_add_positive(json, "nvlink_group", wiring->nvlink_group);
    speed_add_positive(json, "pci_switch", wiring->pci_switch);
    speed_add_positive(json, "socket", wiring->socket);
    speed_add_positive(json, "nvlink_peers", wiring->nvlink_peers);
    speed_add_positive(json, "nvlink_rate", wiring->nvlink_rate);
    speed_add_positive(json, "pcie_rate", wiring->pcie_rate);
    json_add_known_text(json, "nic", wiring->nic);
    json_add_known_text(json, "nic_guid", wiring->nic_guid);
    json_add_known_text(json, "nic_model", wiring->nic_model);
    if (wiring->nic_distance != PCI_UNKNOWN)
        json_add_text(json, "nic_distance", distance_names[wiring->nic_distance]);
    speed_add_positive(json, "nic_rate", wiring->nic_rate);
    json_add_known_text(json, "near_nics", wiring->near_nics);
    speed_add_positive(json, "built_nic_rate", wiring->built_nic_rate);
    return json;
}

static char *read_text(const cJSON *json, const char *key)
{
    const char *text = json_text(json, key, "");
    return *text && strlen(text) <= WIRING_MAX_TEXT ? (char *)text : NULL;
}

static int read_number(const cJSON *json, const char *key)
{
    int number = json_int(json, key, 0);
    return number > 0 && number <= WIRING_MAX_NUMBER ? number : 0;
}

static double read_rate(const cJSON *json, const char *key)
{
    double rate = json_number(json, key, 0);
    return rate > 0 && rate <= MAX_RATE ? rate : 0;
}

struct wiring wiring_from_json(const cJSON *json)
{
    return (struct wiring){
        .model = read_text(json, "model"),
        .slot = read_number(json, "slot"),
        .slot_count = read_number(json, "slot_count"),
        .domain = read_text(json, "domain"),
        .cpus = read_text(json, "cpus"),
        .nvlink_group = read_number(json, "nvlink_group"),
        .pci_switch = read_number(json, "pci_switch"),
        .socket = read_number(json, "socket"),
        .nvlink_peers = read_number(json, "nvlink_peers"),
        .nvlink_rate = read_rate(json, "nvlink_rate"),
        .pcie_rate = read_rate(json, "pcie_rate"),
        .nic = read_text(json, "nic"),
        .nic_guid = read_text(json, "nic_guid"),
        .nic_model = read_text(json, "nic_model"),
        .nic_distance = json_choice(json, "nic_distance", distance_names, PCI_UNKNOWN),
        .nic_rate = read_rate(json, "nic_rate"),
        .near_nics = read_text(json, "near_nics"),
        .built_nic_rate = read_rate(json, "built_nic_rate"),
    };
}
