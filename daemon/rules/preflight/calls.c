#include "daemon/rules/preflight/calls.h"

#include <stdlib.h>

#include "daemon/analysis/disjoint_sets.h"

struct host_calls host_calls_read(struct facts *facts, bool on_rails)
{
    const struct cluster *cluster = facts->cluster;
    struct host_calls calls = {facts};
    const cJSON *row;
    cJSON_ArrayForEach(row, facts->paths) {
        int from = json_int(row, "from_rank", 0), to = json_int(row, "to_rank", -1);
        if ((json_text(row, "via", NULL) != NULL) == on_rails && to >= 0 && to < (int)cluster->size)
            *ARRAY_PUSH(calls.at, calls.count) = (struct host_call){
                cluster->ranks[from].host, cluster->ranks[to].host,       from, to,
                json_flag(row, "reached"), json_text(row, "route", NULL), row};
    }
    return calls;
}

void host_calls_free(struct host_calls *calls)
{
    free(calls->at);
    free(calls->interface_advice);
}

void host_calls_explain(struct host_calls *calls, const struct ranks *ranks)
{
    struct ranks hosts = {0};
    size_t kept = 0;
    cluster_hosts_of(calls->facts->cluster, ranks, &hosts);
    for (size_t i = 0; i < calls->count; i++)
        if (!ranks_contain(&hosts, calls->at[i].from) && !ranks_contain(&hosts, calls->at[i].to))
            calls->at[kept++] = calls->at[i];
    calls->count = kept;
    ranks_free(&hosts);
}

void host_calls_explain_routes(struct host_calls *calls, const struct ranks *ranks)
{
    for (size_t i = 0; i < calls->count; i++)
        if (ranks_contain(ranks, calls->at[i].from_rank) ||
            ranks_contain(ranks, calls->at[i].to_rank))
            calls->at[i].route = NULL;
}

int *host_calls_group(const struct host_calls *calls, int packet_size)
{
    int hosts = (int)calls->facts->cluster->host_count;
    int *groups = disjoint_sets_create(hosts);
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        if (call->reached && json_int(call->row, "packet_passed", 0) >= packet_size) {
            int from = disjoint_sets_root(groups, call->from),
                to = disjoint_sets_root(groups, call->to);
            groups[from] = to;
        }
    }
    for (int host = 0; host < hosts; host++)
        groups[host] = disjoint_sets_root(groups, host);
    return groups;
}
