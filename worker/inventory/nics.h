/* The RDMA devices that NCCL may use, and which of them serve each GPU. */
#pragma once

#include "worker/inventory/pci_tree.h"

struct nics {
    const struct pci_tree *tree; /* borrowed */
    struct nic *at;              /* in order of address */
    size_t count;
};

enum nics_choice {
    NICS_ALLOWED, /* by NCCL_IB_HCA */
    NICS_BUILT,   /* those and others of their model, at their rates when healthy */
};

/* `settings` are NCCL's. */
struct nics nics_list(const struct pci_tree *tree, const cJSON *settings, enum nics_choice choice);
void nics_free(struct nics *nics);
/* Fills in the fields that are about the NIC of the GPU at `address`. */
void nics_describe_nearest(const struct nics *nics, const char *address, struct wiring *wiring);
/* Fills in `near_nics` and `built_nic_rate`, from a list of NICS_BUILT. */
void nics_describe_built(const struct nics *nics, const char *address, struct wiring *wiring);
