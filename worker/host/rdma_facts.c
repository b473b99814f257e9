#include "worker/host/rdma_facts.h"

#include <stdlib.h>
#include <unistd.h>

#include "worker/host/gids.h"
#include "worker/host/network.h"

/* Where NCCL looks for it. */
static const char *const peer_memory_modules[] = {
    "/sys/module/nvidia_peermem",
    "/sys/kernel/mm/memory_peers/nv_mem",
    "/sys/kernel/mm/memory_peers/nv_mem_nc",
};

static bool has_peer_memory(void)
{
    for (size_t i = 0; i < COUNT_OF(peer_memory_modules); i++)
        if (access(peer_memory_modules[i], F_OK) == 0)
            return true;
    return false;
}

static int faster_first(const void *left, const void *right)
{
    const struct rdma_port *a = left, *b = right;
    return a->rate < b->rate ? 1 : a->rate > b->rate ? -1 : strcmp(a->folder, b->folder);
}

static void describe_rates(const struct rdma_ports *up, cJSON *row)
{
    struct buf text = {0};
    double total = 0;
    for (size_t first = 0, end = 0; first < up->count; first = end) {
        while (end < up->count && !(up->at[end].rate < up->at[first].rate))
            total += up->at[end++].rate;
        buf_printf(&text, "%s%zu x %g Gb/s", first ? ", " : "", end - first, up->at[first].rate);
    }
    json_add_integer(row, "rdma_up", (int64_t)up->count);
    json_add_text(row, "rdma_rates", text.length ? text.data : "none");
    json_add_number(row, "rdma_total", total);
    buf_free(&text);
}

/* A container sees all of its host's ports, but the GIDs only of its own. */
static void describe_gids(const struct rdma_ports *up, const cJSON *settings, cJSON *row)
{
    struct rdma_ports own = {0}; /* borrows their texts */
    struct strings openable = {0};
    bool tried = rdma_list_openable(&openable);
    for (size_t i = 0; i < up->count; i++)
        if (!tried || strings_contain(&openable, up->at[i].device))
            *ARRAY_PUSH(own.at, own.count) = up->at[i];
    if (tried)
        json_add_integer(row, "rdma_openable", (int64_t)own.count);
    gids_describe(&own, (int)strtol(json_text(settings, "NCCL_IB_GID_INDEX", "-1"), NULL, 0), row);
    strings_free(&openable);
    free(own.at);
}

static void describe_selected(const struct rdma_ports *ports, const cJSON *settings, cJSON *row)
{
    struct rdma_ports up = {0}; /* borrows their texts */
    struct buf selected = {0}, down = {0};
    for (size_t i = 0; i < ports->count; i++) {
        const struct rdma_port *port = &ports->at[i];
        if (!rdma_port_is_selected(port, json_text(settings, "NCCL_IB_HCA", "")))
            continue;
        buf_printf(&selected, "%s%s", selected.length ? "," : "", port->name);
        if (port->up)
            *ARRAY_PUSH(up.at, up.count) = *port;
        else
            buf_printf(&down, "%s%s is %s", down.length ? ", " : "", port->name,
                       *port->state ? port->state : "unreadable");
    }
    if (up.at)
        qsort(up.at, up.count, sizeof *up.at, faster_first);
    json_add_text(row, "rdma_selected", buf_text(&selected));
    json_add_text(row, "rdma_down", buf_text(&down));
    describe_rates(&up, row);
    describe_gids(&up, settings, row);
    buf_free(&selected);
    buf_free(&down);
    free(up.at);
}

void rdma_describe(const struct rdma_ports *ports, const cJSON *settings, cJSON *row)
{
    json_add_integer(row, "rdma_ports", (int64_t)ports->count);
    if (rdma_is_turned_off(settings))
        return;
    json_add_flag(row, "peer_memory", has_peer_memory());
    describe_selected(ports, settings, row);
}

static void add_pcie_attribute(const struct rdma_port *port, const char *file, cJSON *row,
                               const char *column)
{
    char text[ATTRIBUTE_SIZE];
    double value = strtod(attribute_read(text, "%s/../../device/%s", port->folder, file), NULL);
    if (value > 0)
        json_add_number(row, column, value);
}

void rdma_describe_port(const struct rdma_port *port, cJSON *row)
{
    json_add_text(row, "port", port->name);
    json_add_text(row, "pci", port->pci);
    json_add_text(row, "state", port->state);
    json_add_flag(row, "up", port->up);
    json_add_text(row, "link_layer", port->link_layer);
    json_add_number(row, "rate", port->rate);
    json_add_text(row, "netdev", port->netdev);
    network_describe_mtu(port->netdev, row);
    add_pcie_attribute(port, "current_link_width", row, "pcie_width");
    add_pcie_attribute(port, "max_link_width", row, "pcie_max_width");
    add_pcie_attribute(port, "current_link_speed", row, "pcie_speed");
}
