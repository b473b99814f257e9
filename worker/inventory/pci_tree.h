/* The host's PCI tree, from hwloc. Addresses are text: "0000:1a:00.0", with a domain of any width.
 */
#pragma once

#include <hwloc.h>

#include "proto/model/wiring.h"

/* Where sysfs is hidden, it has no devices. */
struct pci_tree {
    hwloc_topology_t topology; /* NULL if it could not be loaded */
    hwloc_obj_t *gpus;         /* whoever may use them, in order of address */
    size_t gpu_count;
};

struct pci_tree pci_tree_load(void);
void pci_tree_free(struct pci_tree *tree);

/* NULL if there is no such device. */
hwloc_obj_t pci_tree_find(const struct pci_tree *tree, const char *address);
/* From 1, or 0 if there is no such GPU. */
int pci_tree_slot(const struct pci_tree *tree, const char *address);
/* Fills in its slot, switch, socket and CPUs. */
void pci_tree_describe_gpu(const struct pci_tree *tree, const char *address, struct wiring *wiring);

bool pci_is_below(const struct hwloc_obj *device, const struct hwloc_obj *ancestor);
/* Orders two devices by address. */
int pci_compare(const struct hwloc_obj *a, const struct hwloc_obj *b);
enum pci_distance pci_distance(hwloc_obj_t a, hwloc_obj_t b);
