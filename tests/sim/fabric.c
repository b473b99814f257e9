#include "tests/sim/fabric.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    POD_HOSTS = 256,
    PARTIAL_HOSTS_ONE_IN = 8,
};

static const double TASK_NOISE = 0.02, NIC_SPREAD = 0.01;

/* Published ring speeds over NVLink, and ports at 95% of 400 or 200 Gb/s. */
static const struct fabric_model h100 = {"NVIDIA H100 80GB HBM3", "MT4129", 370, 52, 47.5, 0, 8};
static const struct fabric_model a100 = {"NVIDIA A100-SXM4-80GB", "MT4123", 233, 26, 23.75, 0, 8};
static const struct fabric_model gb200 = {"NVIDIA GB200", "MT4129", 680, 52, 47.5, 0, 8};
static const struct fabric_model l40s = {"NVIDIA L40S", "MT4123", 0, 24, 23.75, 16.6, 2};

const struct fabric_design fabric_designs[] = {
    {"fat-tree", &h100, NULL, 8, 1, .takes_faults = true},
    {"2:1", &h100, NULL, 8, 2, .takes_faults = true},
    {"4:1", &h100, NULL, 8, 4},
    {"rail", &h100, NULL, 16, 1, .by_rail = true, .takes_faults = true},
    {"nvl72", &gb200, NULL, 9, 1, .by_rail = true, .nvlink_racks = true},
    {"nvl72+1", &gb200, NULL, 9, 1, .by_rail = true, .nvlink_racks = true, .lone_host = true},
    {"pcie", &l40s, NULL, 16, 1},
    {"mixed", &h100, &a100, 8, 1},
    {"partial", &h100, NULL, 8, 2, .partial = true},
    {NULL},
};

const struct fabric_design *fabric_find_design(const char *name)
{
    for (const struct fabric_design *design = fabric_designs; design->name; design++)
        if (streq(design->name, name))
            return design;
    return NULL;
}

/* The hardware */

static int leaves_per_rack(const struct fabric_design *design)
{
    return design->by_rail ? design->model->nics : 1;
}

static int leaf_uplinks(const struct fabric_design *design)
{
    int ports = design->rack_hosts * design->model->nics / leaves_per_rack(design);
    return ports / design->oversubscription;
}

static int add_cables(struct fabric *fabric, int count, double capacity)
{
    return flows_add_links(&fabric->flows, 2 * count, capacity);
}

static struct fabric_switch make_switch(struct fabric *fabric, int uplinks, int pod)
{
    double port = fabric->what.design->model->port;
    int cable = fabric->what.routing == FABRIC_HASHED ? add_cables(fabric, uplinks, port)
                                                      : add_cables(fabric, 1, uplinks * port);
    return (struct fabric_switch){cable, uplinks, pod};
}

static void add_leaves_and_pod(struct fabric *fabric, int rack)
{
    const struct fabric_design *design = fabric->what.design;
    int pod_racks = POD_HOSTS / design->rack_hosts, pod = rack / pod_racks;
    if (rack % pod_racks == 0)
        *ARRAY_PUSH(fabric->pods, fabric->pod_count) =
            make_switch(fabric, pod_racks * leaves_per_rack(design) * leaf_uplinks(design), pod);
    for (int i = 0; i < leaves_per_rack(design); i++)
        *ARRAY_PUSH(fabric->leaves, fabric->leaf_count) =
            make_switch(fabric, leaf_uplinks(design), pod);
}

static void add_host(struct fabric *fabric, const struct fabric_model *model, int rack,
                     unsigned slots)
{
    const struct fabric_design *design = fabric->what.design;
    struct fabric_host *host = ARRAY_PUSH(fabric->hosts, fabric->host_count);
    *host = (struct fabric_host){model, .rack = rack, .slots = slots};
    host->sockets = add_cables(fabric, 1, model->sockets);
    for (int i = 0; i < model->nics; i++) {
        double spread = fabric->what.noiseless ? 0 : NIC_SPREAD * sim_normal(&fabric->sim);
        host->nics[i].cable = add_cables(fabric, 1, model->port * (1 + spread));
        host->nics[i].leaf = rack * leaves_per_rack(design) + (design->by_rail ? i : 0);
    }
}

static unsigned draw_slots(struct fabric *fabric)
{
    const int all = (1 << FABRIC_GPUS) - 1;
    bool some = fabric->what.design->partial && sim_below(&fabric->sim, PARTIAL_HOSTS_ONE_IN) == 0;
    return (unsigned)(some ? 1 + sim_below(&fabric->sim, all) : all);
}

static void add_racks(struct fabric *fabric)
{
    const struct fabric_design *design = fabric->what.design;
    int wanted = fabric->what.hosts, size = design->rack_hosts;
    if (design->nvlink_racks)
        wanted = MAX_OF((wanted + size / 2) / size, 1) * size + design->lone_host;
    int older = design->older ? wanted / 3 + sim_below(&fabric->sim, wanted / 3 + 1) : 0;
    for (int rack = 0, taken = 0; taken < wanted; rack++) {
        add_leaves_and_pod(fabric, rack);
        int share = design->partial ? sim_below(&fabric->sim, size + 1) : size;
        for (int i = 0; i < size; i++) {
            bool ours = i < share && taken < wanted;
            unsigned slots = ours ? draw_slots(fabric) : 0;
            if (fabric->what.subset && (taken >= 64 || !(fabric->what.subset >> taken & 1)))
                slots = 0;
            add_host(fabric, taken < older ? design->older : design->model, rack, slots);
            taken += ours;
        }
    }
}

/* What the daemon is told */

struct nic_names {
    char host[16], device[16], guid[24];
};

static struct nic_names name_nic(const struct fabric_host *host, int nic)
{
    struct nic_names names;
    snprintf(names.host, sizeof names.host, "n%d", host->number);
    snprintf(names.device, sizeof names.device, "mlx5_%d", nic);
    snprintf(names.guid, sizeof names.guid, "a088c203%06x%02x", host->number, nic);
    return names;
}

static void add_rank(struct fabric *fabric, const struct fabric_host *host, int slot)
{
    const struct fabric_model *model = host->model;
    bool shared = model->nics < FABRIC_GPUS;
    int pci_switch = shared ? slot / 2 : slot, nic = pci_switch % model->nics;
    struct fabric_gpu *gpu = ARRAY_PUSH(fabric->gpus, fabric->gpu_count);
    *gpu = (struct fabric_gpu){host, &host->nics[nic], slot / (FABRIC_GPUS / 2)};
    gpu->nvlink = add_cables(fabric, 1, model->nvlink);
    gpu->pcie = add_cables(fabric, 1, model->pcie);

    struct nic_names names = name_nic(host, nic);
    char domain[32];
    snprintf(domain, sizeof domain, "clique%d", host->rack);
    const struct wiring wiring = {
        .model = (char *)model->gpu,
        .slot = slot + 1,
        .domain = fabric->what.design->nvlink_racks ? domain : NULL,
        .nvlink_group = model->nvlink > 0,
        .pci_switch = pci_switch + 1,
        .socket = gpu->socket + 1,
        .nic = names.device,
        .nic_guid = names.guid,
        .nic_model = (char *)model->nic,
        .nic_distance = shared && gpu->socket > 0 ? PCI_SOCKETS : PCI_SWITCH,
    };
    cluster_add_rank(&fabric->sim.cluster, names.host, false);
    cluster_learn_wiring(&fabric->sim.cluster, (int)fabric->gpu_count - 1, &wiring);
}

/* Ranks follow the names, as a run's do. */
static void name_hosts_and_add_ranks(struct fabric *fabric)
{
    int count = (int)fabric->host_count, *named = xcalloc(fabric->host_count, sizeof *named);
    for (int i = 0; i < count; i++) {
        int other = fabric->what.names_in_order ? i : sim_below(&fabric->sim, i + 1);
        named[i] = named[other];
        named[other] = i;
    }
    for (int number = 0; number < count; number++) {
        struct fabric_host *host = &fabric->hosts[named[number]];
        host->number = number;
        for (int slot = 0; slot < FABRIC_GPUS; slot++)
            if (host->slots & 1U << slot)
                add_rank(fabric, host, slot);
    }
    free(named);
}

static int leaves_per_group(const struct fabric *fabric)
{
    return fabric->what.topology == FABRIC_BY_HOST ? leaves_per_rack(fabric->what.design) : 1;
}

char *fabric_leaf_name(const struct fabric *fabric, int leaf)
{
    return xasprintf("leaf%d", leaf / leaves_per_group(fabric));
}

/* Takes the name over. */
static void tell_group(struct fabric *fabric, char *name, int parent, bool block, int uplinks)
{
    bool counted = fabric->what.topology == FABRIC_BY_NIC && parent != NO_GROUP;
    topology_add_group(&fabric->sim.cluster.topology,
                       (struct topology_group){name, parent, block, counted ? uplinks : 0});
    free(name);
}

static void tell_switches(struct fabric *fabric)
{
    bool blocks = fabric->what.topology == FABRIC_BY_HOST && fabric->what.design->nvlink_racks;
    int leaves = (int)fabric->leaf_count, pods = (int)fabric->pod_count;
    int spines = leaves / leaves_per_group(fabric), core = pods > 1 ? spines + pods : NO_GROUP;
    for (int i = 0; i < leaves; i += leaves_per_group(fabric))
        tell_group(fabric, fabric_leaf_name(fabric, i),
                   blocks ? NO_GROUP : spines + fabric->leaves[i].pod, blocks,
                   fabric->leaves[i].uplinks);
    if (blocks)
        return;
    for (int i = 0; i < pods; i++)
        tell_group(fabric, xasprintf("spine%d", i), core, false, fabric->pods[i].uplinks);
    if (core != NO_GROUP)
        tell_group(fabric, xstrdup("core"), NO_GROUP, false, 0);
}

static void tell_ports(struct fabric *fabric, const struct fabric_host *host)
{
    bool by_nic = fabric->what.topology == FABRIC_BY_NIC;
    for (int nic = 0; nic < (by_nic ? host->model->nics : 1); nic++) {
        struct nic_names names = name_nic(host, nic);
        struct topology_port port = {names.host, names.device, names.guid, host->nics[nic].leaf};
        if (!by_nic)
            port = (struct topology_port){names.host, .group = host->rack};
        topology_add_port(&fabric->sim.cluster.topology, port);
    }
}

/* Faults */

static void slow_cables(struct fabric *fabric, int first, int count, double speed)
{
    for (int link = first; link < first + 2 * count; link++)
        fabric->flows.links[link].capacity *= speed;
}

static bool is_slowed(const struct fabric *fabric, const struct fabric_host *host, int nic)
{
    const struct fabric_gpu *at = &fabric->gpus[fabric->planted.rank];
    switch (fabric->what.fault) {
    case FABRIC_BAD_HOST:
        return host == at->host;
    case FABRIC_BAD_NIC:
        return &host->nics[nic] == at->nic;
    case FABRIC_BAD_RAIL:
        return nic == at->nic - at->host->nics;
    case FABRIC_BAD_LEAF:
        return host->nics[nic].leaf == at->nic->leaf;
    default:
        return false;
    }
}

static void plant_fault(struct fabric *fabric)
{
    struct fabric_planted *planted = &fabric->planted;
    planted->rank = sim_below(&fabric->sim, (int)fabric->gpu_count);
    planted->speed = 0.3 + sim_below(&fabric->sim, 301) / 1000.0;
    for (const struct fabric_host *host = fabric->hosts; host < fabric->hosts + fabric->host_count;
         host++)
        for (int nic = 0; nic < host->model->nics; nic++)
            if (is_slowed(fabric, host, nic))
                slow_cables(fabric, host->nics[nic].cable, 1, planted->speed);

    if (fabric->what.fault == FABRIC_BAD_NVLINK)
        slow_cables(fabric, fabric->gpus[planted->rank].nvlink, 1, planted->speed);

    struct fabric_switch *leaf = &fabric->leaves[fabric->gpus[planted->rank].nic->leaf];
    bool hashed = fabric->what.routing == FABRIC_HASHED;
    if (fabric->what.fault == FABRIC_BAD_LEAF)
        slow_cables(fabric, leaf->cable, hashed ? leaf->uplinks : 1, planted->speed);
    if (fabric->what.fault == FABRIC_LOST_UPLINKS) {
        int alive = leaf->uplinks / 2;
        planted->speed = (double)alive / leaf->uplinks;
        leaf->uplinks = alive;
        if (!hashed)
            slow_cables(fabric, leaf->cable, 1, planted->speed);
    }
}

struct fabric *fabric_create(const struct fabric_case *what, uint64_t seed)
{
    struct fabric *fabric = xcalloc(1, sizeof *fabric);
    fabric->what = *what;
    fabric->sim.random = seed;
    fabric->sim.noise = what->noiseless ? 0 : TASK_NOISE;
    fabric->sim.cluster.on_gpus = true;
    add_racks(fabric);
    name_hosts_and_add_ranks(fabric);
    if (what->topology != FABRIC_UNTOLD) {
        tell_switches(fabric);
        for (size_t i = 0; i < fabric->host_count; i++)
            tell_ports(fabric, &fabric->hosts[i]);
    }
    cluster_finish(&fabric->sim.cluster);
    /* Last, so that the topology does not give lost uplinks away. */
    if (what->fault != FABRIC_HEALTHY)
        plant_fault(fabric);
    return fabric;
}

void fabric_destroy(struct fabric *fabric)
{
    cluster_free(&fabric->sim.cluster);
    flows_free(&fabric->flows);
    free(fabric->hosts);
    free(fabric->gpus);
    free(fabric->leaves);
    free(fabric->pods);
    free(fabric);
}
