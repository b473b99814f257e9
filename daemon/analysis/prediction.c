/* A ring's bus bandwidth is the one-way rate of its narrowest hop, less what the protocol takes.
 * Inside a host the hop is a GPU's NVLinks, or else its PCIe link. Between hosts it is NVLink again
 * if all are in one domain, and otherwise the sum of the NICs of a host's ranks, since NCCL runs a
 * ring through each.
 *
 * The rates are the hardware's, and not those of what NCCL chose, or the prediction would fall with
 * the fault. The shares below are at the low end of what healthy systems are known to reach; the
 * unit test holds them against those systems. */
#include "daemon/analysis/prediction.h"

#include <math.h>

static const double NVLINK_SHARE = 0.78;
static const double PCIE_SWITCH_SHARE = 0.76;
static const double PCIE_CPU_SHARE = 0.4;
static const double RDMA_SHARE = 0.92;
/* Of each step around the ring, in seconds. From 4 to 15 us have been measured. */
static const double STEP_LATENCY = 15e-6;

static struct prediction narrower(struct prediction a, struct prediction b)
{
    struct prediction narrowest = b.busbw < a.busbw ? b : a;
    narrowest.firm = a.firm && b.firm;
    narrowest.idle = narrowest.busbw - fmin(a.busbw - a.idle, b.busbw - b.idle);
    return narrowest;
}

/* Without a switch, only the links to the ring's other GPUs carry data, and which those are is not
 * known. */
static struct prediction over_nvlink(const struct wiring *own, size_t gpus)
{
    double used = own->nvlink_peers ? fmin((double)(gpus - 1) / own->nvlink_peers, 1) : 1;
    return (struct prediction){own->nvlink_rate * used * NVLINK_SHARE, RING_NVLINK,
                               !own->nvlink_peers || gpus == (size_t)own->nvlink_peers + 1};
}

static struct prediction inside_host(const struct cluster *cluster, const struct ranks *ranks)
{
    const struct wiring *first = &cluster->ranks[ranks->at[0]].wiring;
    bool one_group = first->nvlink_group > 0, one_switch = first->pci_switch > 0;
    for (size_t i = 1; i < ranks->count; i++) {
        const struct wiring *own = &cluster->ranks[ranks->at[i]].wiring;
        one_group &= own->nvlink_group == first->nvlink_group;
        one_switch &= own->pci_switch == first->pci_switch;
    }
    struct prediction ring = {INFINITY, .firm = true};
    for (size_t i = 0; i < ranks->count; i++) {
        const struct wiring *own = &cluster->ranks[ranks->at[i]].wiring;
        double pcie = own->pcie_rate * (one_switch ? PCIE_SWITCH_SHARE : PCIE_CPU_SHARE);
        ring = narrower(ring, one_group ? over_nvlink(own, ranks->count)
                                        : (struct prediction){pcie, RING_PCIE});
    }
    return ring;
}

/* Beyond a PCIe switch, NCCL may rightly pass the data through the host's memory. */
static struct prediction leaving_host(const struct cluster *cluster, const struct ranks *ranks)
{
    struct prediction nics = {0, RING_RDMA, true};
    for (size_t i = 0; i < ranks->count; i++) {
        const struct wiring *own = &cluster->ranks[ranks->at[i]].wiring;
        double link = own->pcie_rate > 0 ? own->pcie_rate : INFINITY;
        double rate = fmin(own->nic_rate, link);
        double built = fmax(rate, fmin(own->built_nic_rate, link));
        nics.busbw += built * RDMA_SHARE;
        nics.idle += (built - rate) * RDMA_SHARE;
        nics.firm &= rate == 0 || own->nic_distance == PCI_SWITCH;
    }
    return nics;
}

static bool share_a_domain(const struct cluster *cluster, const struct ranks *ranks)
{
    const char *domain = cluster->ranks[ranks->at[0]].wiring.domain;
    for (size_t i = 0; i < ranks->count; i++)
        if (!streq(cluster->ranks[ranks->at[i]].wiring.domain, domain))
            return false;
    return true;
}

struct prediction prediction_for(const struct cluster *cluster, const struct ranks *ranks,
                                 bool by_nics)
{
    if (!cluster->on_gpus || ranks->count < 2 || cluster_time_slices(cluster, ranks))
        return (struct prediction){0};
    struct ranks hosts = {0};
    cluster_hosts_of(cluster, ranks, &hosts);
    bool in_domain = !by_nics && share_a_domain(cluster, ranks);
    struct prediction ring = {INFINITY, .firm = true};
    for (size_t i = 0; i < hosts.count; i++) {
        struct ranks own = {0};
        cluster_ranks_on(cluster, hosts.at[i], ranks, &own);
        if (own.count > 1)
            ring = narrower(ring, inside_host(cluster, &own));
        if (hosts.count > 1)
            ring = narrower(ring, in_domain
                                      ? over_nvlink(&cluster->ranks[own.at[0]].wiring, ranks->count)
                                      : leaving_host(cluster, &own));
        ranks_free(&own);
    }
    /* Hosts are built with the two about equal, and it is the network that goes wrong. */
    if (hosts.count > 1 && !in_domain && ring.narrowest == RING_NVLINK)
        ring.narrowest = RING_RDMA;
    ranks_free(&hosts);
    return ring;
}

double prediction_latency(size_t ranks)
{
    return 2 * (double)(ranks - 1) * STEP_LATENCY;
}

/* Each step moves one rank's part of the buffer. */
double prediction_share_at(const struct prediction *prediction, size_t ranks, double bytes)
{
    double moving = bytes / (double)ranks / (prediction->busbw * 1e9);
    return moving / (moving + STEP_LATENCY);
}
