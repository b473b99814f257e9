/* Finds each rank's leaf in the topology: by its NIC's GUID, else by its host's and NIC's names,
 * else by its host alone. A wrong leaf could get a healthy switch blamed, so there is no guessing.
 */
#include <stdlib.h>

#include "proto/model/cluster.h"
#include "proto/plan/host_names.h"

struct host_ports {
    const struct topology_port *first;
    bool on_several_leaves;
    struct map by_device;
};

struct port_index {
    struct map by_guid;
    struct host_set hosts; /* each value is a struct host_ports */
    struct host_set ours;  /* the cluster's */
};

static void index_port(struct port_index *index, struct topology_port *port)
{
    if (port->guid && !map_get_text(&index->by_guid, port->guid))
        map_put_text(&index->by_guid, port->guid, port);
    if (!port->host)
        return;
    struct host_name *host = host_set_add(&index->hosts, port->host);
    struct host_ports *ports = host->value;
    if (!ports) {
        host->value = ports = xcalloc(1, sizeof *ports);
        ports->first = port;
    }
    ports->on_several_leaves |= port->group != ports->first->group;
    if (port->device && !map_get_text(&ports->by_device, port->device))
        map_put_text(&ports->by_device, port->device, port);
}

static void free_host_ports(void *arg)
{
    struct host_ports *ports = arg;
    map_clear(&ports->by_device, NULL);
    free(ports);
}

static const struct topology_port *find_port(const struct port_index *index,
                                             const struct cluster_rank *own)
{
    const struct wiring *wiring = &own->wiring;
    const struct topology_port *port =
        wiring->nic_guid ? map_get_text(&index->by_guid, wiring->nic_guid) : NULL;
    if (port)
        return port;
    const struct host_name *host =
        host_set_match(&index->hosts, own->endpoint.host, &index->ours).host;
    if (!host)
        return NULL;
    const struct host_ports *ports = host->value;
    if (wiring->nic && (port = map_get_text(&ports->by_device, wiring->nic)))
        return port;
    bool another_nic = wiring->nic_guid && ports->first->guid;
    return ports->on_several_leaves || another_nic ? NULL : ports->first;
}

int *cluster_find_leaves(const struct cluster *cluster)
{
    const struct topology *topology = &cluster->topology;
    struct port_index index = {0};
    for (size_t i = 0; i < topology->port_count; i++)
        index_port(&index, &topology->ports[i]);
    for (size_t i = 0; topology->port_count > 0 && i < cluster->host_count; i++)
        host_set_add(&index.ours, cluster->parts[i].name);

    int *groups = xcalloc(cluster->size, sizeof *groups);
    for (size_t rank = 0; rank < cluster->size; rank++) {
        const struct topology_port *port =
            topology->port_count > 0 ? find_port(&index, &cluster->ranks[rank]) : NULL;
        groups[rank] = port ? port->group : NO_GROUP;
    }
    map_clear(&index.by_guid, NULL);
    host_set_free(&index.hosts, free_host_ports);
    host_set_free(&index.ours, NULL);
    return groups;
}
