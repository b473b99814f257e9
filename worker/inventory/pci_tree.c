#include "worker/inventory/pci_tree.h"

#include <stdlib.h>

enum {
    VENDOR_NVIDIA = 0x10de,
    CLASS_DISPLAY = 0x03,
};

static uint64_t address_of(const struct hwloc_obj *device)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
    return (uint64_t)pci->domain << 24 | (uint64_t)pci->bus << 16 | pci->dev << 8U | pci->func;
}

int pci_compare(const struct hwloc_obj *a, const struct hwloc_obj *b)
{
    return (address_of(a) > address_of(b)) - (address_of(a) < address_of(b));
}

static int by_address(const void *a, const void *b)
{
    return pci_compare(*(const hwloc_obj_t *)a, *(const hwloc_obj_t *)b);
}

static void list_gpus(struct pci_tree *tree)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(tree->topology, device));)
        if (device->attr->pcidev.vendor_id == VENDOR_NVIDIA &&
            device->attr->pcidev.class_id >> 8 == CLASS_DISPLAY)
            *ARRAY_PUSH(tree->gpus, tree->gpu_count) = device;
    if (tree->gpus)
        qsort((void *)tree->gpus, tree->gpu_count, sizeof(hwloc_obj_t), by_address);
}

struct pci_tree pci_tree_load(void)
{
    struct pci_tree tree = {0};
    /* Its plug-ins load OpenCL and X11, and its x86 component runs on every CPU in turn. */
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    if (hwloc_topology_init(&tree.topology) < 0)
        return (struct pci_tree){0};
    hwloc_topology_set_components(tree.topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_flags(tree.topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_cache_types_filter(tree.topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(tree.topology, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(tree.topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(tree.topology) == 0)
        list_gpus(&tree);
    else
        pci_tree_free(&tree);
    return tree;
}

void pci_tree_free(struct pci_tree *tree)
{
    if (tree->topology)
        hwloc_topology_destroy(tree->topology);
    free((void *)tree->gpus);
    *tree = (struct pci_tree){0};
}

hwloc_obj_t pci_tree_find(const struct pci_tree *tree, const char *address)
{
    return tree->topology ? hwloc_get_pcidev_by_busidstring(tree->topology, address) : NULL;
}

int pci_tree_slot(const struct pci_tree *tree, const char *address)
{
    hwloc_obj_t gpu = pci_tree_find(tree, address);
    for (size_t i = 0; i < tree->gpu_count; i++)
        if (tree->gpus[i] == gpu)
            return (int)i + 1;
    return 0;
}

bool pci_is_below(const struct hwloc_obj *device, const struct hwloc_obj *ancestor)
{
    while (device && device != ancestor)
        device = device->parent;
    return device != NULL;
}

/* The CPU's port that it hangs from, through any switches. Without one, the device itself. */
static hwloc_obj_t root_port_of(hwloc_obj_t device)
{
    while (device->parent->type == HWLOC_OBJ_BRIDGE &&
           device->parent->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI)
        device = device->parent;
    return device;
}

/* NULL if it is not known, or if there is only one. */
static hwloc_obj_t socket_of(hwloc_obj_t device)
{
    while (device && device->type != HWLOC_OBJ_PACKAGE)
        device = device->parent;
    return device;
}

enum pci_distance pci_distance(hwloc_obj_t a, hwloc_obj_t b)
{
    if (root_port_of(a) == root_port_of(b))
        return PCI_SWITCH;
    bool apart = socket_of(a) && socket_of(b) && socket_of(a) != socket_of(b);
    return apart ? PCI_SOCKETS : PCI_HOST_BRIDGE;
}

/* Switches are numbered in the order of their GPUs. A GPU that has none counts as one. */
static int switch_number(const struct pci_tree *tree, int slot)
{
    int number = 1;
    for (int i = 1; i < slot; i++)
        number += root_port_of(tree->gpus[i]) != root_port_of(tree->gpus[i - 1]);
    return number;
}

void pci_tree_describe_gpu(const struct pci_tree *tree, const char *address, struct wiring *wiring)
{
    wiring->slot = pci_tree_slot(tree, address);
    if (!wiring->slot)
        return;
    hwloc_obj_t gpu = tree->gpus[wiring->slot - 1], socket = socket_of(gpu);
    wiring->slot_count = (int)tree->gpu_count;
    wiring->pci_switch = switch_number(tree, wiring->slot);
    wiring->socket = socket ? (int)socket->logical_index + 1 : 0;
    hwloc_bitmap_list_asprintf(&wiring->cpus,
                               hwloc_get_non_io_ancestor_obj(tree->topology, gpu)->cpuset);
}
