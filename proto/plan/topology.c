#include "proto/plan/topology.h"

#include <stdlib.h>

#include "proto/util/text.h"

int topology_add_group(struct topology *topology, struct topology_group group)
{
    group.name = xstrdup(group.name);
    *ARRAY_PUSH(topology->groups, topology->group_count) = group;
    return (int)topology->group_count - 1;
}

void topology_add_port(struct topology *topology, struct topology_port port)
{
    *ARRAY_PUSH(topology->ports, topology->port_count) = (struct topology_port){
        text_dup(port.host), text_dup(port.device), text_dup(port.guid), port.group};
}

struct topology topology_copy(const struct topology *topology)
{
    struct topology copy = {0};
    for (size_t i = 0; i < topology->group_count; i++)
        topology_add_group(&copy, topology->groups[i]);
    for (size_t i = 0; i < topology->port_count; i++)
        topology_add_port(&copy, topology->ports[i]);
    return copy;
}

void topology_free(struct topology *topology)
{
    for (size_t i = 0; i < topology->group_count; i++)
        free(topology->groups[i].name);
    for (size_t i = 0; i < topology->port_count; i++) {
        free(topology->ports[i].host);
        free(topology->ports[i].device);
        free(topology->ports[i].guid);
    }
    free(topology->groups);
    free(topology->ports);
    *topology = (struct topology){0};
}
