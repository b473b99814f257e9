#include "worker/inventory/hardware.h"

#include <stdlib.h>

#include "proto/util/file.h"
#include "worker/host/gpu.h"
#include "worker/host/gpu_health.h"
#include "worker/host/pci_gpus.h"
#include "worker/host/rdma_facts.h"

static void describe_port(const struct rdma_port *port, const cJSON *settings, cJSON *entry)
{
    static const char *const unneeded[] = {"netdev", "mtu", "pcie_max_width"};
    char firmware[ATTRIBUTE_SIZE];
    rdma_describe_port(port, entry);
    for (size_t i = 0; i < COUNT_OF(unneeded); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(entry, unneeded[i]);
    if (*attribute_read(firmware, "%s/../../fw_ver", port->folder))
        json_add_text(entry, "firmware", firmware);
    if (!rdma_port_is_selected(port, json_text(settings, "NCCL_IB_HCA", "")))
        json_add_flag(entry, "left_out", true);
    if (attribute_exists("%s/../../device/physfn", port->folder))
        json_add_flag(entry, "virtual", true);
}

/* A container that hides RDMA devices still shows these. Class 02 is any network controller. */
static void describe_adapters(cJSON *inventory)
{
    struct strings names = {0};
    struct error ignored;
    file_list(PCI_DEVICES, &names, &ignored);
    strings_sort(&names);
    cJSON *adapters = names.count > 0 ? json_add_array(inventory, "adapters") : NULL;
    for (size_t i = 0; i < names.count; i++) {
        char class[ATTRIBUTE_SIZE], *folder = xasprintf(PCI_DEVICES "/%s", names.at[i]);
        attribute_read(class, "%s/class", folder);
        if ((starts_with(class, "0x02") || starts_with(class, "0x0c06")) &&
            attribute_exists("%s/driver", folder) && !attribute_exists("%s/physfn", folder))
            json_add_text(adapters, NULL, names.at[i]);
        free(folder);
    }
    strings_free(&names);
}

void hardware_describe_host(const cJSON *settings, cJSON *inventory)
{
    char machine[ATTRIBUTE_SIZE];
    if (*attribute_read(machine, "/sys/class/dmi/id/product_name"))
        json_add_text(inventory, "machine", machine);
    struct rdma_ports ports = rdma_list_ports();
    cJSON *list = json_add_array(inventory, "ports");
    for (size_t i = 0; i < ports.count; i++)
        describe_port(&ports.at[i], settings, json_add_object(list, NULL));
    rdma_ports_free(&ports);
    describe_adapters(inventory);
}

static bool is_among(const cJSON *devices, const char *pci)
{
    const cJSON *device;
    char address[GPU_ADDRESS_SIZE];
    cJSON_ArrayForEach(device, devices)
        if (gpu_address_parse(json_text(device, "pci", NULL), address) && streq(address, pci))
            return true;
    return false;
}

/* MIG turns NVLink off, and so may a fabric that is not running. */
static void describe_gpu(const struct nvml *nvml, struct nvml_device *device,
                         struct gpu_state *state, cJSON *entry)
{
    char vbios[NVML_TEXT_SIZE] = "";
    struct nvml_memory memory = {NVML_MEMORY_VERSION};
    unsigned width;
    json_add_text(entry, "pci", state->pci);
    json_add_text(entry, "model", state->model);
    if (!state->mig && nvml->memory(device, &memory) == NVML_OK)
        json_add_number(entry, "memory", (double)memory.total);
    if (nvml->vbios(device, vbios, sizeof vbios) == NVML_OK)
        json_add_text(entry, "vbios", vbios);
    if (nvml->pcie_width(device, &width) == NVML_OK)
        json_add_integer(entry, "pcie_width", width);
    gpu_read_links(nvml, device, state);
    if (state->links_read && state->nvlinks > 0 && !state->mig && state->fabric < FABRIC_REFUSED)
        json_add_integer(entry, "nvlinks_up", state->nvlinks_up);
}

/* Where the bus is hidden, the driver's count holds only outside an allocation. */
static void count_installed(const struct nvml *nvml, const cJSON *gpus, cJSON *inventory)
{
    const char *model = json_text(gpus->child, "model", NULL);
    size_t count;
    unsigned total = 0;
    struct pci_gpu *on_bus = pci_gpus_like(json_text(gpus->child, "pci", ""), &count);
    cJSON *installed = json_add_object(inventory, "installed_gpus");
    cJSON *addresses = json_add_array(installed, "addresses");
    struct strings sorted = {0};
    for (size_t i = 0; i < count; i++)
        strings_add(&sorted, on_bus[i].pci);
    strings_sort(&sorted);
    for (size_t i = 0; i < count; i++)
        json_add_text(addresses, NULL, sorted.at[i]);
    if (count == 0 && !gpu_may_be_allocated() && nvml->count(&total) == NVML_OK &&
        (int)total == cJSON_GetArraySize(gpus)) {
        const cJSON *gpu;
        cJSON_ArrayForEach(gpu, gpus)
            count += streq(json_text(gpu, "model", NULL), model);
    }
    json_add_text(installed, "model", model);
    json_add_integer(installed, "count", (int64_t)count);
    strings_free(&sorted);
    free(on_bus);
}

/* A host's first worker describes all that it may use, and the others only their own. */
void hardware_describe_gpus(const struct nvml *nvml, const struct setup *setup,
                            const cJSON *devices, cJSON *inventory)
{
    int visible[MAX_GPUS], count = gpu_list_visible(nvml, visible);
    bool first = setup->first_local_rank == 0;
    cJSON *gpus = json_add_array(inventory, "gpus");
    unsigned total = 0;
    nvml->count(&total);
    for (unsigned index = 0; index < MIN_OF(total, MAX_GPUS); index++) {
        struct nvml_device *device;
        struct gpu_state state = {0};
        if (nvml->by_index(index, &device) != NVML_OK)
            continue;
        gpu_read_identity(nvml, device, &state);
        /* A selection by number counts in CUDA's order, which need not be NVML's. */
        bool allowed = first && count == (int)total;
        if (*state.pci && *state.model && state.presence != GPU_LOST &&
            (allowed || is_among(devices, state.pci)))
            describe_gpu(nvml, device, &state, json_add_object(gpus, NULL));
    }
    if (first && gpus->child)
        count_installed(nvml, gpus, inventory);
}
