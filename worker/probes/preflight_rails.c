#include "worker/probes/preflight_rails.h"

#include <stdlib.h>
#include <unistd.h>

#include "worker/host/network.h"
#include "worker/host/rdma.h"

enum {
    MAX_RAILS = 16
};

struct rail_end {
    char *port; /* "mlx5_0:1" */
    struct interface interface;
    int listener;
};

static bool find_interface(const struct rdma_port *port, struct interface *interface)
{
    struct error none;
    char *selection = xasprintf("=%s", port->netdev);
    bool found = *port->netdev && interface_select(selection, interface, &none) == 0 &&
                 streq(network_address_scope(&interface->socket_address), "routable");
    free(selection);
    return found;
}

static void open_end(struct rail_ends *ends, const struct rdma_port *port, cJSON *rails,
                     const cJSON *host)
{
    struct rail_end end;
    struct error ignored;
    if (!find_interface(port, &end.interface))
        return;
    cJSON *contact = json_object();
    end.listener = reach_listen(&end.interface, contact, &ignored);
    if (end.listener < 0) {
        cJSON_Delete(contact);
        return;
    }
    end.port = xstrdup(port->name);
    json_add_text(contact, "via", end.port);
    json_add_text(contact, "host", json_text(host, "host", ""));
    json_add_integer(contact, "rank", json_int(host, "rank", -1));
    json_add(rails, end.port, contact);
    *ARRAY_PUSH(ends->at, ends->count) = end;
}

struct rail_ends rail_ends_open(const cJSON *settings, const struct interface *skipped,
                                cJSON *contact)
{
    struct rail_ends ends = {0};
    if (rdma_is_turned_off(settings))
        return ends;
    struct rdma_ports ports = rdma_list_ports();
    cJSON *rails = json_add_object(contact, "rails");
    for (size_t i = 0; i < ports.count && ends.count < MAX_RAILS; i++) {
        const struct rdma_port *port = &ports.at[i];
        if (port->up && streq(port->link_layer, "Ethernet") &&
            !streq(port->netdev, skipped->name) &&
            rdma_port_is_selected(port, json_text(settings, "NCCL_IB_HCA", "")))
            open_end(&ends, port, rails, contact);
    }
    rdma_ports_free(&ports);
    return ends;
}

void rail_ends_close(struct rail_ends *ends)
{
    for (size_t i = 0; i < ends->count; i++) {
        close(ends->at[i].listener);
        free(ends->at[i].port);
    }
    free(ends->at);
    *ends = (struct rail_ends){0};
}

void rail_ends_add_calls(const struct rail_ends *ends, const cJSON *peer, struct reach_call **calls,
                         size_t *count)
{
    for (size_t i = 0; i < ends->count; i++) {
        const cJSON *contact = json_get(json_get(peer, "rails"), ends->at[i].port);
        if (contact)
            *ARRAY_PUSH(*calls, *count) =
                (struct reach_call){contact, .by = &ends->at[i].interface};
    }
}
