/* A GPU's own links, from NVML. */
#pragma once

#include "worker/host/gpu.h"
#include "worker/inventory/pci_tree.h"

/* Fills in its NVLink domain, group, peers and rate, and its PCIe rate. `settings` are NCCL's. */
void gpu_links_describe(const struct nvml *nvml, const struct pci_tree *tree,
                        const struct device_info *gpu, const cJSON *settings,
                        struct wiring *wiring);
