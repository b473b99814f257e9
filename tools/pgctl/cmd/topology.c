#include <stdlib.h>
#include <unistd.h>

#include "proto/plan/hostlist.h"
#include "proto/plan/ranks.h"
#include "proto/plan/topology.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/table.h"

struct group_totals {
    int tier, adapters;
    struct strings hosts;
};

struct topology_totals {
    struct group_totals *groups;
    int switches[TOPOLOGY_MAX_TIERS];
    int blocks, adapters, unnamed_adapters;
    int64_t uplinks;
    struct host_set hosts; /* each value is a struct ranks of its leaves */
};

static void count_port(struct topology_totals *totals, const struct topology_port *port)
{
    struct group_totals *leaf = &totals->groups[port->group];
    leaf->adapters += port->guid != NULL;
    totals->adapters += port->guid != NULL;
    totals->unnamed_adapters += !port->host;
    if (!port->host)
        return;
    struct host_name *host = host_set_add(&totals->hosts, port->host);
    if (!host->value)
        host->value = xcalloc(1, sizeof(struct ranks));
    ranks_add(host->value, port->group);
    strings_add(&leaf->hosts, port->host);
}

static struct topology_totals count_topology(const struct topology *topology)
{
    struct topology_totals totals = {.groups =
                                         xcalloc(topology->group_count, sizeof *totals.groups)};
    for (size_t i = 0; i < topology->group_count; i++) {
        const struct topology_group *group = &topology->groups[i];
        int tier = totals.groups[i].tier;
        totals.switches[tier] += group->switches;
        totals.blocks += group->block;
        totals.uplinks += group->uplinks;
        if (group->parent != NO_GROUP)
            totals.groups[group->parent].tier = MAX_OF(totals.groups[group->parent].tier, tier + 1);
    }
    for (size_t i = 0; i < topology->port_count; i++)
        count_port(&totals, &topology->ports[i]);
    return totals;
}

static void free_leaves(void *leaves)
{
    ranks_free(leaves);
    free(leaves);
}

static void totals_free(struct topology_totals *totals, size_t group_count)
{
    for (size_t i = 0; i < group_count; i++)
        strings_free(&totals->groups[i].hosts);
    free(totals->groups);
    host_set_free(&totals->hosts, free_leaves);
}

/* For each number, in order, how often it is among `numbers`. 0 is left out. */
static cJSON *tally(const int *numbers, size_t count)
{
    struct ranks distinct = {0};
    for (size_t i = 0; i < count; i++)
        if (numbers[i] > 0)
            ranks_add(&distinct, numbers[i]);
    cJSON *json = json_object();
    for (size_t d = 0; d < distinct.count; d++) {
        int64_t times = 0;
        for (size_t i = 0; i < count; i++)
            times += numbers[i] == distinct.at[d];
        char *key = xasprintf("%d", distinct.at[d]);
        json_add_integer(json, key, times);
        free(key);
    }
    ranks_free(&distinct);
    return json;
}

static void add_tallies(cJSON *json, const struct topology *topology,
                        const struct topology_totals *totals)
{
    int *numbers = xcalloc(topology->port_count + topology->group_count, sizeof *numbers);
    size_t hosts = 0;
    MAP_FOREACH(entry, &totals->hosts.names) {
        const struct host_name *host = map_value(entry);
        numbers[hosts++] = (int)((const struct ranks *)host->value)->count;
    }
    json_add(json, "hosts_by_leaves", tally(numbers, hosts));
    for (size_t i = 0; i < topology->group_count; i++)
        numbers[i] = totals->groups[i].tier == 0 ? topology->groups[i].uplinks : 0;
    json_add(json, "leaves_by_uplinks", tally(numbers, topology->group_count));
    free(numbers);
}

static void describe_group(cJSON *json, const struct topology *topology,
                           const struct topology_totals *totals, size_t index)
{
    const struct topology_group *group = &topology->groups[index];
    const struct group_totals *own = &totals->groups[index];
    json_add_text(json, "name", group->name);
    json_add_integer(json, "tier", own->tier);
    if (group->block)
        json_add_flag(json, "block", true);
    else
        json_add_integer(json, "switches", group->switches);
    if (group->parent != NO_GROUP)
        json_add_text(json, "parent", topology->groups[group->parent].name);
    if (group->uplinks > 0)
        json_add_integer(json, "uplinks", group->uplinks);
    if (own->adapters > 0)
        json_add_integer(json, "adapters", own->adapters);
    if (own->hosts.count > 0)
        hostlist_to_json(json, "hosts", &own->hosts);
}

static cJSON *describe(const struct topology *topology)
{
    struct topology_totals totals = count_topology(topology);
    cJSON *json = json_object(), *switches = json_add_array(json, "switches");
    for (int tier = 0; tier < TOPOLOGY_MAX_TIERS && totals.switches[tier] > 0; tier++)
        json_add_integer(switches, NULL, totals.switches[tier]);
    json_add_integer(json, "blocks", totals.blocks);
    json_add_integer(json, "hosts", (int64_t)map_count(&totals.hosts.names));
    json_add_integer(json, "adapters", totals.adapters);
    json_add_integer(json, "unnamed_adapters", totals.unnamed_adapters);
    json_add_integer(json, "links", totals.adapters + totals.uplinks);
    add_tallies(json, topology, &totals);
    cJSON *groups = json_add_array(json, "groups");
    for (size_t i = 0; i < topology->group_count; i++)
        describe_group(json_add_object(groups, NULL), topology, &totals, i);
    totals_free(&totals, topology->group_count);
    return json;
}

static void add_count(struct grid *facts, const char *name, int64_t count)
{
    if (count == 0)
        return;
    grid_add(facts, name);
    grid_add_count(facts, count);
}

/* "17 (1 leaf), 18 (30 leaves)" */
static void add_tally(struct grid *facts, const char *name, const cJSON *counts, const char *one,
                      const char *many)
{
    struct buf text = {0};
    const cJSON *count;
    cJSON_ArrayForEach(count, counts)
        buf_printf(&text, "%s%s (%d %s)", text.length ? ", " : "", count->string, count->valueint,
                   count->valueint == 1 ? one : many);
    grid_take_fact(facts, name, &text);
}

static void draw_counts(struct terminal *terminal, const cJSON *json)
{
    struct grid facts = {0};
    struct buf text = {0};
    grid_begin_facts(&facts);
    int tier = 0;
    const cJSON *count;
    cJSON_ArrayForEach(count, json_get(json, "switches"))
        buf_printf(&text, "%s%d in tier %d", text.length ? ", " : "", count->valueint, tier++);
    if (tier == 0)
        buf_puts(&text, "none");
    grid_take_fact(&facts, "switches", &text);
    add_count(&facts, "blocks", json_integer(json, "blocks", 0));
    add_count(&facts, "hosts", json_integer(json, "hosts", 0));
    add_count(&facts, "adapters", json_integer(json, "adapters", 0));
    add_count(&facts, "without a host name", json_integer(json, "unnamed_adapters", 0));
    add_count(&facts, "links", json_integer(json, "links", 0));
    if (json_flag(json, "adapters"))
        add_tally(&facts, "leaves per host", json_get(json, "hosts_by_leaves"), "host", "hosts");
    add_tally(&facts, "uplinks per leaf", json_get(json, "leaves_by_uplinks"), "leaf", "leaves");
    table_draw_facts(terminal, &facts, 0);
    grid_free(&facts);
}

static void draw_groups(struct terminal *terminal, const cJSON *groups)
{
    static const struct grid_column columns[] = {
        {"name"},   {"tier", .numeric = true},     {"uplinks", .numeric = true},
        {"parent"}, {"adapters", .numeric = true}, {"hosts"},
    };
    struct grid grid = {0};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        grid_add_column(&grid, columns[i].name, NULL, columns[i].numeric);
    const cJSON *group;
    cJSON_ArrayForEach(group, groups) {
        for (size_t i = 0; i < COUNT_OF(columns); i++) {
            struct buf text = {0};
            grid_format_value(&text, json_get(group, columns[i].name), NULL);
            grid_take(&grid, &text);
        }
    }
    grid_drop_empty_columns(&grid);
    terminal_newline(terminal);
    table_draw(terminal, &grid, GRID_WHOLE);
    grid_free(&grid);
}

static void print(const cJSON *json)
{
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    draw_counts(&terminal, json);
    if (json_get(json, "groups")->child)
        draw_groups(&terminal, json_get(json, "groups"));
    cli_print(&terminal.text);
}

int topology_command(int argc, char **argv)
{
    static const struct option_spec specs[] = {
        {"json", .kind = OPTION_FLAG, .help = "print it as JSON"},
        {0},
    };
    bool as_json = false;
    const struct command_line line = {
        .usage = "pgctl topology FILE [--json]",
        .summary = "Checks a file for --topology, and shows the switches and hosts that it holds.",
        .groups = (const struct option_group[]){{"Options", specs, &as_json}, {0}},
        .min_operands = 1,
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct topology topology;
    struct error err;
    if (topology_load(operands.at[0], &topology, &err) < 0) {
        status = cli_fail(EXIT_USAGE, &err);
    } else {
        cJSON *json = describe(&topology);
        (as_json ? cli_print_json : print)(json);
        cJSON_Delete(json);
    }
    topology_free(&topology);
    strings_free(&operands);
    return status;
}
