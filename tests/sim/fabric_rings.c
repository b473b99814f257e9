/* NCCL groups a task's ranks into nodes: hosts, or NVLink domains unless NCCL_MNNVL_ENABLE is 0.
 * It lays one ring for each NIC that is nearest to one of a node's GPUs, and keeps as many as the
 * node with the fewest has. A ring enters a node by its NIC, passes every GPU, and leaves by the
 * same NIC, so two hosts have flows both ways.
 *
 * Every ring becomes 2 channels (ncclTopoPostset), or 4 where there are at most 4 rings of 25 GB/s
 * or more (ncclTopoDupChannels). A channel has one queue pair for each hop, as
 * NCCL_IB_QPS_PER_CONNECTION is 1, and that is what a switch hashes. So two hosts with 8 NICs of
 * 400 Gb/s send 2 flows from each, and a single rank sends 4.
 *
 * Bus bandwidth is what the channels carry together. Trees, NVLS and latency are left out. */
#include "tests/sim/fabric_rings.h"

#include <stdlib.h>

enum {
    FEW_RINGS = 4,
    FAST_RING = 25,
};

struct ring_member {
    int node, rank;
};

struct ring_node {
    const struct ring_member *members;
    const struct fabric_gpu **heads; /* for each of its NICs, the first GPU that is nearest to it */
    int member_count, head_count;
    bool on_socket[2];
};

struct ring_set {
    struct ring_member *members;
    const struct fabric_gpu **heads;
    struct ring_node *nodes;
    int node_count, rings, channels_per_ring;
};

static int compare_members(const void *left, const void *right)
{
    const struct ring_member *a = left, *b = right;
    return a->node != b->node ? a->node - b->node : a->rank - b->rank;
}

static void join_node(struct ring_node *node, const struct fabric_gpu *gpu)
{
    node->member_count++;
    node->on_socket[gpu->socket] = true;
    for (int i = 0; i < node->head_count; i++)
        if (node->heads[i]->nic == gpu->nic)
            return;
    node->heads[node->head_count++] = gpu;
}

static void find_nodes(const struct fabric *fabric, const struct task_order *task,
                       struct ring_set *set)
{
    bool by_domain = fabric->what.design->nvlink_racks &&
                     !streq(json_text(task->env, "NCCL_MNNVL_ENABLE", NULL), "0");
    for (size_t i = 0; i < task->ranks.count; i++) {
        int rank = task->ranks.at[i];
        const struct fabric_host *host = fabric->gpus[rank].host;
        set->members[i] = (struct ring_member){by_domain ? host->rack : host->number, rank};
    }
    qsort(set->members, task->ranks.count, sizeof *set->members, compare_members);
    set->node_count = 0;
    for (size_t i = 0; i < task->ranks.count; i++) {
        if (i == 0 || set->members[i].node != set->members[i - 1].node)
            set->nodes[set->node_count++] = (struct ring_node){&set->members[i], &set->heads[i]};
        join_node(&set->nodes[set->node_count - 1], &fabric->gpus[set->members[i].rank]);
    }
}

static void count_channels(struct ring_set *set)
{
    bool fast = true;
    set->rings = set->node_count > 1 ? set->nodes[0].head_count : 1;
    for (int i = 0; i < set->node_count; i++) {
        set->rings = MIN_OF(set->rings, set->nodes[i].head_count);
        fast &= set->nodes[i].heads[0]->host->model->port >= FAST_RING;
    }
    set->channels_per_ring = fast && set->rings <= FEW_RINGS ? 4 : 2;
}

static void cross_both_ways(struct fabric *fabric, int cable, int flows)
{
    flows_cross(&fabric->flows, cable + FABRIC_OUT, flows);
    flows_cross(&fabric->flows, cable + FABRIC_IN, flows);
}

static void cross_node(struct fabric *fabric, const struct ring_set *set,
                       const struct ring_node *node)
{
    const struct fabric_host *host = node->heads[0]->host;
    bool nvlink = host->model->nvlink > 0 && node->member_count > 1, leaves = set->node_count > 1;
    int channels = set->rings * set->channels_per_ring;
    for (int i = 0; i < node->member_count; i++) {
        const struct fabric_gpu *gpu = &fabric->gpus[node->members[i].rank];
        cross_both_ways(fabric, nvlink ? gpu->nvlink : gpu->pcie, channels);
    }
    if (host->model->sockets > 0 && node->on_socket[1] && (node->on_socket[0] || leaves))
        cross_both_ways(fabric, host->sockets, channels);
    for (int ring = 0; leaves && ring < set->rings; ring++) {
        if (nvlink)
            cross_both_ways(fabric, node->heads[ring]->pcie, set->channels_per_ring);
        cross_both_ways(fabric, node->heads[ring]->nic->cable, set->channels_per_ring);
    }
}

static void cross_uplinks(struct fabric *fabric, const struct fabric_switch *below,
                          enum fabric_direction direction, int flows)
{
    int first = below->cable + (int)direction;
    if (fabric->what.routing == FABRIC_ADAPTIVE) {
        flows_cross(&fabric->flows, first, flows);
        return;
    }
    for (int i = 0; i < flows; i++)
        flows_cross(&fabric->flows, first + 2 * sim_below(&fabric->sim, below->uplinks), 1);
}

static void cross_switches(struct fabric *fabric, const struct fabric_nic *sender,
                           const struct fabric_nic *receiver, int flows)
{
    const struct fabric_switch *from = &fabric->leaves[sender->leaf];
    const struct fabric_switch *to = &fabric->leaves[receiver->leaf];
    if (from != to) {
        cross_uplinks(fabric, from, FABRIC_OUT, flows);
        cross_uplinks(fabric, to, FABRIC_IN, flows);
    }
    if (from->pod != to->pod) {
        cross_uplinks(fabric, &fabric->pods[from->pod], FABRIC_OUT, flows);
        cross_uplinks(fabric, &fabric->pods[to->pod], FABRIC_IN, flows);
    }
}

/* Returns the number of channels. */
static int add_flows(struct fabric *fabric, const struct task_order *task, struct ring_set *set)
{
    flows_add_task(&fabric->flows);
    if (task->ranks.count < 2)
        return 0;
    find_nodes(fabric, task, set);
    count_channels(set);
    for (int i = 0; i < set->node_count; i++) {
        const struct ring_node *node = &set->nodes[i];
        const struct ring_node *next = &set->nodes[(i + 1) % set->node_count];
        cross_node(fabric, set, node);
        for (int ring = 0; ring < set->rings; ring++)
            cross_switches(fabric, node->heads[ring]->nic, next->heads[ring]->nic,
                           set->channels_per_ring);
    }
    return set->rings * set->channels_per_ring;
}

double *fabric_measure(struct fabric *fabric, const struct task_order *tasks, size_t count)
{
    size_t largest = 1;
    for (size_t i = 0; i < count; i++)
        largest = MAX_OF(largest, tasks[i].ranks.count);
    struct ring_set set = {
        .members = xcalloc(largest, sizeof *set.members),
        .heads = xcalloc(largest, sizeof(const struct fabric_gpu *)),
        .nodes = xcalloc(largest, sizeof *set.nodes),
    };
    double *busbw = xcalloc(count, sizeof *busbw);
    flows_clear_tasks(&fabric->flows);
    for (size_t i = 0; i < count; i++)
        busbw[i] = add_flows(fabric, &tasks[i], &set);
    flows_share(&fabric->flows);
    for (size_t i = 0; i < count; i++)
        busbw[i] *=
            fabric->flows.tasks[i].pace * (1 + fabric->sim.noise * sim_normal(&fabric->sim));
    free(set.members);
    free(set.heads);
    free(set.nodes);
    return busbw;
}
