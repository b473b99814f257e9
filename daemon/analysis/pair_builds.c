#include "daemon/analysis/pair_builds.h"

int pair_build_shared_domain(const struct cluster *cluster, int rank)
{
    int domain = cluster->ranks[rank].domain;
    const struct ranks *ranks = domain == NO_PART ? NULL : &cluster->parts[domain].ranks;
    for (size_t i = ranks ? ranks->count : 0; i-- > 0;)
        if (cluster->ranks[ranks->at[i]].host != cluster->ranks[rank].host)
            return domain;
    return NO_PART;
}

void pair_build_of_rank(struct buf *out, const struct cluster *cluster, int rank, bool with_nic)
{
    const struct wiring *wiring = &cluster->ranks[rank].wiring;
    buf_puts(out, wiring->model ? wiring->model : "GPU");
    if (with_nic && (wiring->nic_model || wiring->nic_distance))
        buf_printf(out, " with %s at distance %d", wiring->nic_model ? wiring->nic_model : "a NIC",
                   wiring->nic_distance);
}

void pair_build_of_host(struct buf *out, const struct cluster *cluster, const struct ranks *ranks)
{
    bool in_domain = pair_build_shared_domain(cluster, ranks->at[0]) != NO_PART;
    buf_puts(out, in_domain ? "host in a domain" : "host");
    for (size_t i = 0; i < ranks->count; i++) {
        buf_printf(out, ", %d: ", cluster->ranks[ranks->at[i]].rail);
        pair_build_of_rank(out, cluster, ranks->at[i], true);
    }
}
