/* The calls that hosts made to each other. The checks of the network go through them in turn, and
 * each leaves the next only the calls between hosts that no finding explains yet. */
#pragma once

#include "daemon/rules/preflight/facts.h"

struct host_call {
    int from, to;           /* hosts */
    int from_rank, to_rank; /* that spoke for them */
    bool reached;
    const char *route; /* if not by NCCL's interface: the one that it left by, or "none" */
    const cJSON *row;
};

struct host_calls {
    struct facts *facts;
    struct host_call *at;
    size_t count;
    char *interface_advice; /* names a value of NCCL_SOCKET_IFNAME that works */
};

/* The checks, in their order. */
void check_duplicate_addresses(struct host_calls *calls);
void check_unreachable_choices(struct host_calls *calls);
void check_subnets(struct host_calls *calls);
void check_routes(struct host_calls *calls);
void check_unreachable_hosts(struct host_calls *calls);
void check_mtu(struct host_calls *calls);
void check_failed_calls(struct host_calls *calls);

/* Those on NCCL's interface, or those between RoCE ports on interfaces of their own. */
struct host_calls host_calls_read(struct facts *facts, bool on_rails);
void host_calls_free(struct host_calls *calls);
/* Drops the calls from and to the hosts of these ranks. */
void host_calls_explain(struct host_calls *calls, const struct ranks *ranks);
/* Keeps those calls, but forgets by which interface they left. */
void host_calls_explain_routes(struct host_calls *calls, const struct ranks *ranks);

/* For each host, one that stands for all those joined to it by calls that were answered and carried
 * a packet of at least so many bytes. For the caller to free. */
int *host_calls_group(const struct host_calls *calls, int packet_size);
