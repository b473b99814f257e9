/* A GPU's NICs are those below the lowest node of the PCI tree that has both it and a NIC below.
 * The GPUs that have the same such node divide its NICs among them in order of address. A port
 * that is down keeps its place, so that it shifts no GPU to another's NIC.
 *
 * This is worked out twice: among the NICs that NCCL_IB_HCA allows, and among those that the host
 * was built with, so that a NIC that is left out or down does not lower what is expected. */
#include "worker/inventory/nics.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "proto/util/text.h"
#include "worker/host/rdma.h"

struct nic {
    char *name, *guid;
    hwloc_obj_t device; /* of a virtual function, the physical one, whose ports they share */
    double rate;        /* of its ports that are up */
};

/* NULL unless the port is a virtual function's, and the tree has its physical one. */
static hwloc_obj_t physical_function(const struct pci_tree *tree, const struct rdma_port *port)
{
    char address[ATTRIBUTE_SIZE];
    attribute_link_name(address, "%s/../../device/physfn", port->folder);
    return *address ? pci_tree_find(tree, address) : NULL;
}

/* The file reads "a088:c203:00ab:cdef". Adapters that have none, such as EFA, give zeros. */
static char *read_guid(const struct rdma_port *port)
{
    char text[ATTRIBUTE_SIZE], digits[ATTRIBUTE_SIZE] = "";
    size_t count = 0;
    for (const char *at = attribute_read(text, "%s/../../node_guid", port->folder); *at; at++)
        if (isxdigit((unsigned char)*at))
            digits[count++] = *at;
    return strspn(digits, "0") < count ? xstrdup(digits) : NULL;
}

/* The first RDMA device of a physical function stands for all. */
static void add_port(struct nics *nics, const struct rdma_port *port, hwloc_obj_t device)
{
    size_t known = 0;
    while (known < nics->count && nics->at[known].device != device)
        known++;
    if (known == nics->count)
        *ARRAY_PUSH(nics->at, nics->count) =
            (struct nic){xstrdup(port->device), read_guid(port), device};
    if (port->up && streq(nics->at[known].name, port->device))
        nics->at[known].rate += port->rate / 8;
}

static bool have_one_model(const struct hwloc_obj *a, const struct hwloc_obj *b)
{
    const struct hwloc_pcidev_attr_s *x = &a->attr->pcidev, *y = &b->attr->pcidev;
    return x->vendor_id == y->vendor_id && x->device_id == y->device_id;
}

/* A port of another model or link layer was left out because it is for something else, and one that
 * is down because it has no cable. */
static bool could_be_selected(const struct pci_tree *tree, const struct rdma_ports *ports,
                              const struct rdma_port *port, const char *selection)
{
    hwloc_obj_t device = port->up ? pci_tree_find(tree, port->pci) : NULL;
    for (size_t i = 0; device && i < ports->count; i++) {
        const struct rdma_port *other = &ports->at[i];
        if (!rdma_port_is_selected(other, selection) || !streq(other->link_layer, port->link_layer))
            continue;
        hwloc_obj_t selected = pci_tree_find(tree, other->pci);
        if (selected && have_one_model(selected, device))
            return true;
    }
    return false;
}

static void add_ports(struct nics *nics, const struct rdma_ports *ports, const char *selection,
                      enum nics_choice choice, bool virtual)
{
    for (const struct rdma_port *port = ports->at; port < ports->at + ports->count; port++) {
        hwloc_obj_t physical = physical_function(nics->tree, port);
        hwloc_obj_t device = physical ? physical : pci_tree_find(nics->tree, port->pci);
        if (device && (physical != NULL) == virtual &&
            (rdma_port_is_selected(port, selection) ||
             (choice == NICS_BUILT && could_be_selected(nics->tree, ports, port, selection))))
            add_port(nics, port, device);
    }
}

static int by_address(const void *a, const void *b)
{
    return pci_compare(((const struct nic *)a)->device, ((const struct nic *)b)->device);
}

static bool is_beside_a_gpu(const struct pci_tree *tree, hwloc_obj_t device)
{
    for (size_t i = 0; i < tree->gpu_count; i++)
        if (pci_distance(tree->gpus[i], device) == PCI_SWITCH)
            return true;
    return false;
}

/* A card on a GPU's switch that has no port up is taken to have one, as fast as those of its model.
 * A port that is down does not tell its rate. */
static void rate_dead_cards(struct nics *nics)
{
    struct nic *end = nics->at + nics->count;
    for (struct nic *nic = nics->at; nic < end; nic++) {
        double card = 0, model = 0;
        for (const struct nic *other = nics->at; other < end; other++) {
            card += other->device->parent == nic->device->parent ? other->rate : 0;
            model = have_one_model(other->device, nic->device) ? fmax(model, other->rate) : model;
        }
        if (!(card > 0) && is_beside_a_gpu(nics->tree, nic->device))
            nic->rate = model;
    }
}

struct nics nics_list(const struct pci_tree *tree, const cJSON *settings, enum nics_choice choice)
{
    struct nics nics = {tree};
    if (rdma_is_turned_off(settings))
        return nics;
    struct rdma_ports ports = rdma_list_ports();
    add_ports(&nics, &ports, json_text(settings, "NCCL_IB_HCA", ""), choice, false);
    add_ports(&nics, &ports, json_text(settings, "NCCL_IB_HCA", ""), choice, true);
    if (nics.at)
        qsort(nics.at, nics.count, sizeof *nics.at, by_address);
    if (choice == NICS_BUILT)
        rate_dead_cards(&nics);
    rdma_ports_free(&ports);
    return nics;
}

void nics_free(struct nics *nics)
{
    for (size_t i = 0; i < nics->count; i++) {
        free(nics->at[i].name);
        free(nics->at[i].guid);
    }
    free(nics->at);
    *nics = (struct nics){0};
}

/* NULL if the host has no NIC. */
static hwloc_obj_t common_ancestor(const struct nics *nics, hwloc_obj_t gpu)
{
    for (hwloc_obj_t above = gpu->parent; above; above = above->parent)
        for (size_t i = 0; i < nics->count; i++)
            if (pci_is_below(nics->at[i].device, above))
                return above;
    return NULL;
}

/* Those of the fastest one's model: any other is there for storage or management. Returns how many
 * it put in `near`, as copies that borrow. */
static size_t list_below(const struct nics *nics, hwloc_obj_t ancestor, struct nic *near)
{
    const struct nic *fastest = NULL, *end = nics->at + nics->count;
    size_t count = 0;
    for (const struct nic *nic = nics->at; nic < end; nic++)
        if (pci_is_below(nic->device, ancestor) && (!fastest || nic->rate > fastest->rate))
            fastest = nic;
    for (const struct nic *nic = nics->at; fastest && nic < end; nic++)
        if (pci_is_below(nic->device, ancestor) && have_one_model(nic->device, fastest->device))
            near[count++] = *nic;
    return count;
}

static bool serves_nearer_gpu(const struct nics *nics, const struct nic *nic, hwloc_obj_t ancestor)
{
    for (size_t i = 0; i < nics->tree->gpu_count; i++) {
        hwloc_obj_t other = common_ancestor(nics, nics->tree->gpus[i]);
        if (other != ancestor && pci_is_below(other, ancestor) && pci_is_below(nic->device, other))
            return true;
    }
    return false;
}

/* No NIC counts for two ancestors, and the ports of one card share its PCIe link. */
static double total_rate(const struct nics *nics, hwloc_obj_t ancestor, const struct nic *share,
                         size_t count)
{
    double total = 0, card = 0;
    for (const struct nic *nic = share; nic < share + count; nic++) {
        double link = nic->device->attr->pcidev.linkspeed;
        if (nic > share && nic->device->parent != nic[-1].device->parent)
            card = 0;
        if (serves_nearer_gpu(nics, nic, ancestor))
            continue;
        double added = link > 0 ? fmin(nic->rate, fmax(link - card, 0)) : nic->rate;
        card += added;
        total += added;
    }
    return total;
}

static void name_nic(const struct nic *share, size_t count, hwloc_obj_t gpu, struct wiring *wiring)
{
    const struct nic *nic = share; /* a card's second port may be the only one with a cable */
    for (size_t i = 1; i < count; i++)
        if (share[i].rate > nic->rate)
            nic = &share[i];
    const struct hwloc_pcidev_attr_s *pci = &nic->device->attr->pcidev;
    wiring->nic = xstrdup(nic->name);
    wiring->nic_guid = text_dup(nic->guid);
    wiring->nic_model = xasprintf("%04x:%04x", pci->vendor_id, pci->device_id);
    wiring->nic_distance = pci_distance(gpu, nic->device);
}

void nics_describe_nearest(const struct nics *nics, const char *address, struct wiring *wiring)
{
    const struct pci_tree *tree = nics->tree;
    size_t slot = (size_t)pci_tree_slot(tree, address), before = 0, gpus = 1;
    hwloc_obj_t ancestor = slot ? common_ancestor(nics, tree->gpus[slot - 1]) : NULL;
    if (!ancestor)
        return;
    for (size_t other = 1; other <= tree->gpu_count; other++) {
        bool shares = other != slot && common_ancestor(nics, tree->gpus[other - 1]) == ancestor;
        gpus += shares;
        before += shares && other < slot;
    }
    struct nic *near = xcalloc(nics->count, sizeof *near);
    size_t count = list_below(nics, ancestor, near);
    const struct nic *share = near + before * count / gpus;
    size_t share_count = MAX_OF(count / gpus, 1);
    name_nic(share, share_count, tree->gpus[slot - 1], wiring);
    wiring->nic_rate =
        total_rate(nics, ancestor, share, share_count) * fmin((double)count / (double)gpus, 1);
    free(near);
}

void nics_describe_built(const struct nics *nics, const char *address, struct wiring *wiring)
{
    struct wiring built = {0};
    nics_describe_nearest(nics, address, &built);
    if (!built.nic)
        return;
    hwloc_obj_t ancestor = common_ancestor(nics, pci_tree_find(nics->tree, address));
    struct buf names = {0};
    for (size_t i = 0; i < nics->count; i++)
        if (pci_is_below(nics->at[i].device, ancestor))
            buf_printf(&names, "%s%s", names.length ? "," : "", nics->at[i].name);
    wiring->near_nics = names.data;
    wiring->built_nic_rate = built.nic_rate;
    wiring_free(&built);
}
