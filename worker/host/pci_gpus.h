/* The GPUs that are on the PCI bus, which shows them to a container or cgroup that NVML does not.
 */
#pragma once

#include "proto/model/gpu_state.h"

struct pci_gpu {
    char pci[GPU_ADDRESS_SIZE];
    enum gpu_presence if_not_listed; /* what it would mean if NVML did not list it */
};

/* Those of the same kind as one that NVML lists; none if sysfs does not show that one with its
 * driver. The caller frees them. */
struct pci_gpu *pci_gpus_like(const char *pci, size_t *count);
