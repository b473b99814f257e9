#include "worker/inventory/gpu_links.h"

#include <sodium.h>
#include <stdlib.h>

#include "proto/model/gpu_load.h"
#include "proto/plan/ranks.h"

/* Where a GPU's active links lead. */
struct nvlinks {
    int to_switches, to_gpus;
    struct ranks peers; /* the slots of those GPUs */
};

static bool is_off(const cJSON *settings, const char *name)
{
    return strtol(json_text(settings, name, "1"), NULL, 0) == 0;
}

/* As for NCCL: one cluster and one clique. Hosts with no NVLink to others give a UUID of zeros. */
static char *domain_of(const struct nvml *nvml, struct nvml_device *device, const cJSON *settings)
{
    struct nvml_fabric fabric = {NVML_FABRIC_VERSION};
    char uuid[2 * sizeof fabric.cluster_uuid + 1];
    if (is_off(settings, "NCCL_MNNVL_ENABLE") || is_off(settings, "NCCL_CUMEM_ENABLE") ||
        nvml->fabric(device, &fabric) != NVML_OK || fabric.state != NVML_FABRIC_COMPLETED ||
        fabric.status != NVML_OK || sodium_is_zero(fabric.cluster_uuid, sizeof fabric.cluster_uuid))
        return NULL;
    sodium_bin2hex(uuid, sizeof uuid, fabric.cluster_uuid, sizeof fabric.cluster_uuid);
    /* As nvidia-smi prints the two, and as Kubernetes joins them. */
    return xasprintf("%.8s-%.4s-%.4s-%.4s-%.12s.%u", uuid, uuid + 8, uuid + 12, uuid + 16,
                     uuid + 20, fabric.clique);
}

static struct nvlinks follow_links(const struct nvml *nvml, const struct pci_tree *tree,
                                   struct nvml_device *device)
{
    struct nvlinks links = {0};
    for (unsigned link = 0; link < NVML_MAX_NVLINKS; link++) {
        unsigned active = 0;
        int type, slot;
        struct nvml_pci remote = {0};
        if (nvml_nvlink_up(nvml, device, link, &active) != NVML_OK || !active ||
            nvml->nvlink_remote_type(device, link, &type) != NVML_OK)
            continue;
        links.to_switches += type == NVML_REMOTE_SWITCH;
        if (type == NVML_REMOTE_GPU && nvml->nvlink_remote_pci(device, link, &remote) == NVML_OK &&
            (slot = pci_tree_slot(tree, remote.address)) > 0) {
            links.to_gpus++;
            ranks_add(&links.peers, slot);
        }
    }
    return links;
}

/* NVML's own figure includes the encoding on some GPUs and not on others, so this goes by the
 * generation, as NCCL does. */
static double rate_of_one_link(const struct nvml *nvml, struct nvml_device *device)
{
    int major, minor;
    if (nvml->compute_capability(device, &major, &minor) != NVML_OK)
        return 0;
    if (major == 8 && minor == 6)
        return 14.06;
    return major >= 10 ? 50 : major >= 7 ? 25 : 20;
}

/* A group goes by its lowest slot, on which its GPUs agree without seeing each other. */
static void describe_nvlinks(const struct nvml *nvml, const struct pci_tree *tree,
                             struct nvml_device *device, struct wiring *wiring)
{
    struct nvlinks links = follow_links(nvml, tree, device);
    if (links.to_switches > 0) {
        wiring->nvlink_group = 1;
        wiring->nvlink_rate = links.to_switches * rate_of_one_link(nvml, device);
    } else if (links.to_gpus > 0) {
        wiring->nvlink_group = MIN_OF(wiring->slot, links.peers.at[0]);
        wiring->nvlink_peers = (int)links.peers.count;
        wiring->nvlink_rate = links.to_gpus * rate_of_one_link(nvml, device);
    }
    ranks_free(&links.peers);
}

/* An idle link drops to a lower generation, so this takes the best that GPU and slot allow. Beside
 * a Grace CPU, the GPU's one lane carries no data. */
static double pcie_rate(const struct nvml *nvml, struct nvml_device *device)
{
    unsigned generation, lanes;
    if (nvml->pcie_max_generation(device, &generation) != NVML_OK || generation < 3 ||
        nvml->pcie_width(device, &lanes) != NVML_OK || lanes <= 1)
        return 0;
    return pcie_link_rate((struct pcie_link){(int)generation, (int)lanes});
}

void gpu_links_describe(const struct nvml *nvml, const struct pci_tree *tree,
                        const struct device_info *gpu, const cJSON *settings, struct wiring *wiring)
{
    struct nvml_device *device;
    if (gpu_find(nvml, gpu, &device) != NVML_OK)
        return;
    wiring->domain = domain_of(nvml, device, settings);
    wiring->pcie_rate = pcie_rate(nvml, device);
    describe_nvlinks(nvml, tree, device, wiring);
}
