/* {"groups": [{"name": "leaf1", "parent": 2, "hosts": "gpu[01-16]"}, ...]}
 *
 * Ports that have a GUID are one text too, as `adapters`: "GUID HOST DEVICE,GUID HOST,GUID". */
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/plan/topology.h"

enum {
    GUID_DIGITS = 16,
    LONGEST_NAME = 2 * HOST_NAME_SIZE,
};

struct group_ports {
    struct strings hosts;
    struct buf adapters;
};

static void append_port(struct group_ports *ports, const struct topology_port *port)
{
    if (!port->guid) {
        strings_add(&ports->hosts, port->host);
        return;
    }
    buf_printf(&ports->adapters, "%s%s", ports->adapters.length ? "," : "", port->guid);
    if (port->host)
        buf_printf(&ports->adapters, " %s", port->host);
    if (port->host && port->device)
        buf_printf(&ports->adapters, " %s", port->device);
}

static void write_group(cJSON *json, const struct topology_group *group,
                        const struct group_ports *ports)
{
    json_add_text(json, "name", group->name);
    if (group->parent != NO_GROUP)
        json_add_integer(json, "parent", group->parent);
    if (group->block)
        json_add_flag(json, "block", true);
    else if (group->switches != 1)
        json_add_integer(json, "switches", group->switches);
    if (group->uplinks > 0)
        json_add_integer(json, "uplinks", group->uplinks);
    if (ports->hosts.count > 0)
        hostlist_to_json(json, "hosts", &ports->hosts);
    json_add_known_text(json, "adapters", ports->adapters.data);
}

cJSON *topology_to_json(const struct topology *topology)
{
    struct group_ports *ports = xcalloc(topology->group_count, sizeof *ports);
    for (size_t i = 0; i < topology->port_count; i++)
        append_port(&ports[topology->ports[i].group], &topology->ports[i]);
    cJSON *json = json_object(), *groups = json_add_array(json, "groups");
    for (size_t i = 0; i < topology->group_count; i++) {
        write_group(json_add_object(groups, NULL), &topology->groups[i], &ports[i]);
        strings_free(&ports[i].hosts);
        buf_free(&ports[i].adapters);
    }
    free(ports);
    return json;
}

static int add_port(struct topology *topology, struct topology_port port, struct error *err)
{
    if (topology->port_count == TOPOLOGY_MAX_PORTS)
        return error_set(err, "more than %d hosts or adapters", TOPOLOGY_MAX_PORTS);
    topology_add_port(topology, port);
    return 0;
}

static int read_hosts(struct topology *topology, const char *list, int group, struct error *err)
{
    struct hostlist hosts = {0};
    int status = hostlist_parse(list, &hosts, err);
    for (size_t i = 0; status == 0 && i < hosts.count; i++)
        status = add_port(topology, (struct topology_port){hosts.at[i].name, .group = group}, err);
    hostlist_free(&hosts);
    return status;
}

static int read_adapter(struct topology *topology, char *words, int group, struct error *err)
{
    char *guid = strsep(&words, " "), *host = strsep(&words, " "), *device = words;
    if (strlen(guid) != GUID_DIGITS || strspn(guid, "0123456789abcdef") != GUID_DIGITS)
        return error_set(err, "a GUID has %d small hexadecimal digits", GUID_DIGITS);
    if ((host && hostlist_check_name(host, err) < 0) ||
        (device && hostlist_check_name(device, err) < 0))
        return -1;
    return add_port(topology, (struct topology_port){host, device, guid, group}, err);
}

static int read_adapters(struct topology *topology, const char *list, int group, struct error *err)
{
    char *copy = xstrdup(list), *rest = copy;
    int status = 0;
    while (status == 0 && rest)
        status = read_adapter(topology, strsep(&rest, ","), group, err);
    free(copy);
    return status;
}

/* `tiers` has one for each of the `count` groups, and its children come before each. */
static int read_group(struct topology *topology, const cJSON *json, int *tiers, int count,
                      struct error *err)
{
    int index = (int)topology->group_count;
    struct topology_group group = {
        .name = (char *)json_text(json, "name", ""),
        .parent = json_get(json, "parent") ? json_int(json, "parent", index) : NO_GROUP,
        .block = json_flag(json, "block"),
        .uplinks = json_int(json, "uplinks", 0),
        .switches = json_int(json, "switches", !json_flag(json, "block")),
    };
    const char *hosts = json_text(json, "hosts", NULL);
    const char *adapters = json_text(json, "adapters", NULL);
    if (!*group.name || strlen(group.name) > LONGEST_NAME)
        return error_set(err, "\"name\" must be text of 1 to %d bytes", LONGEST_NAME);
    if (group.parent != NO_GROUP && (group.parent <= index || group.parent >= count))
        return error_set(err, "\"parent\" must be the index of a later group");
    if (group.uplinks < 0 || group.switches < 0)
        return error_set(err, "a count is below 0");
    if (tiers[index] >= TOPOLOGY_MAX_TIERS)
        return error_set(err, "more than %d tiers", TOPOLOGY_MAX_TIERS);
    if (tiers[index] > 0 && (hosts || adapters))
        return error_set(err, "only a leaf has hosts");
    if (group.parent != NO_GROUP)
        tiers[group.parent] = MAX_OF(tiers[group.parent], tiers[index] + 1);
    topology_add_group(topology, group);
    if (hosts && read_hosts(topology, hosts, index, err) < 0)
        return -1;
    return adapters ? read_adapters(topology, adapters, index, err) : 0;
}

int topology_from_json(const cJSON *json, struct topology *topology, struct error *err)
{
    const cJSON *groups = json_get(json, "groups");
    int count = cJSON_GetArraySize(groups), status = 0;
    *topology = (struct topology){0};
    if (!cJSON_IsArray(groups) || count > TOPOLOGY_MAX_SWITCHES)
        return error_set(err, "\"groups\" must be an array of at most %d", TOPOLOGY_MAX_SWITCHES);
    int *tiers = xcalloc((size_t)count, sizeof *tiers);
    const cJSON *group = groups->child;
    for (int i = 0; status == 0 && i < count; i++, group = group->next)
        if (read_group(topology, group, tiers, count, err) < 0)
            status = error_wrap(err, "group %d", i);
    free(tiers);
    if (status < 0)
        topology_free(topology);
    return status;
}
