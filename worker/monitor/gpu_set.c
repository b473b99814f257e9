#include "worker/monitor/gpu_set.h"

#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "worker/host/attribute.h"
#include "worker/host/gpu.h"
#include "worker/host/pci_gpus.h"

enum {
    MOST_EVENTS = 4096 /* at a time */
};

struct monitored_gpu *gpu_set_find(const struct gpu_set *set, const char *pci)
{
    char address[GPU_ADDRESS_SIZE];
    bool valid = gpu_address_parse(pci, address);
    for (size_t i = 0; valid && i < set->count; i++)
        if (streq(set->gpus[i].state.pci, address))
            return &set->gpus[i];
    return NULL;
}

static void add_listed(struct gpu_set *set, unsigned index, bool allocated)
{
    const struct nvml *nvml = set->nvml;
    struct nvml_device *device;
    int result = nvml->by_index(index, &device);
    if (result == NVML_NO_PERMISSION || result == NVML_NOT_SUPPORTED)
        return;
    struct monitored_gpu *gpu = ARRAY_PUSH(set->gpus, set->count);
    gpu->state.presence = result == NVML_OK ? GPU_PRESENT : GPU_UNLISTED;
    gpu->state.unallocated = !allocated;
    if (!gpu_answered(&gpu->state, result))
        return;
    gpu->device = device;
    if (set->events)
        gpu_answered(&gpu->state, nvml->events_register(device, NVML_EVENT_XID, set->events));
    gpu_read_identity(nvml, device, &gpu->state);
}

/* NVML gives no address for a GPU that it cannot reach, so that is one that it lacks on the bus. */
static void add_from_bus(struct gpu_set *set, const struct pci_gpu *found)
{
    struct monitored_gpu *gpu = NULL;
    for (size_t i = 0; found->if_not_listed == GPU_UNLISTED && i < set->count; i++)
        if (!*set->gpus[i].state.pci)
            gpu = &set->gpus[i];
    if (!gpu) {
        gpu = ARRAY_PUSH(set->gpus, set->count);
        gpu->state.presence = found->if_not_listed;
        gpu->state.unallocated = found->if_not_listed == GPU_HIDDEN;
    }
    text_copy(gpu->state.pci, sizeof gpu->state.pci, found->pci);
}

static int count_on_bus(struct gpu_set *set, const char *like)
{
    size_t count;
    int usable = 0;
    struct pci_gpu *found = pci_gpus_like(like, &count);
    for (size_t i = 0; i < count; i++) {
        if (!gpu_set_find(set, found[i].pci))
            add_from_bus(set, &found[i]);
        enum gpu_presence presence = gpu_set_find(set, found[i].pci)->state.presence;
        usable += presence == GPU_PRESENT || presence == GPU_HIDDEN;
    }
    free(found);
    return usable;
}

static int count_listed(const struct gpu_set *set, const char *model)
{
    unsigned total = 0;
    int count = 0;
    for (size_t i = 0; i < set->count; i++)
        count += streq(set->gpus[i].state.model, model);
    set->nvml->count(&total);
    return total == set->count && !gpu_may_be_allocated() ? count : 0;
}

/* The bus is searched once for each model. */
static void describe_host(struct gpu_set *set)
{
    char machine[ATTRIBUTE_SIZE];
    attribute_read(machine, "/sys/class/dmi/id/product_name");
    for (size_t i = 0, listed = set->count; i < listed; i++) {
        if (set->gpus[i].state.presence != GPU_PRESENT)
            continue;
        size_t first = 0;
        while (first < i && !(set->gpus[first].state.presence == GPU_PRESENT &&
                              streq(set->gpus[first].state.model, set->gpus[i].state.model)))
            first++;
        int count = first < i ? set->gpus[first].state.host_gpus
                              : count_on_bus(set, set->gpus[i].state.pci);
        struct gpu_state *state = &set->gpus[i].state;
        state->bus_hidden = count == 0 || set->gpus[first].state.bus_hidden;
        state->host_gpus = count > 0 ? count : count_listed(set, state->model);
        text_copy(state->machine, GPU_TEXT_SIZE, machine);
    }
}

void gpu_set_open(struct gpu_set *set, const struct nvml *nvml)
{
    int visible[MAX_GPUS], visible_count = gpu_list_visible(nvml, visible);
    unsigned count = 0;
    *set = (struct gpu_set){nvml};
    if (nvml->events_create(&set->events) != NVML_OK)
        set->events = NULL;
    nvml->count(&count);
    for (int index = 0; index < (int)MIN_OF(count, MAX_GPUS); index++) {
        bool allocated = false;
        for (int i = 0; i < visible_count; i++)
            allocated |= visible[i] == index;
        add_listed(set, (unsigned)index, allocated);
    }
    describe_host(set);
}

void gpu_set_close(struct gpu_set *set)
{
    if (set->events)
        set->nvml->events_free(set->events);
    for (size_t i = 0; i < set->count; i++)
        free(set->gpus[i].sent);
    free(set->gpus);
    free(set->xids.at);
}

/* A wait that fails for a lost GPU does not say which, so that calls for a reading too. */
bool gpu_set_take_events(struct gpu_set *set)
{
    struct nvml_event event;
    int count = 0, result = NVML_OK;
    for (; set->events && count < MOST_EVENTS; count++) {
        if ((result = set->nvml->events_wait(set->events, &event, 0)) != NVML_OK)
            break;
        for (struct monitored_gpu *gpu = set->gpus; gpu < set->gpus + set->count; gpu++) {
            if (gpu->device != event.device || event.type != NVML_EVENT_XID || event.data == 0)
                continue;
            struct xid xid = {.number = (int)MIN_OF(event.data, INT32_MAX), .count = 1};
            text_copy(xid.pci, sizeof xid.pci, gpu->state.pci);
            xid_tally_add(&set->xids, &xid);
        }
    }
    return count > 0 || result == NVML_GPU_IS_LOST;
}

void gpu_set_read(const struct gpu_set *set, struct monitored_gpu *gpu)
{
    struct gpu_state *state = &gpu->state;
    int64_t before[GPU_COUNTER_COUNT];
    if (!gpu->device || state->presence == GPU_LOST)
        return;
    gpu_read_faults(set->nvml, gpu->device, state);
    if (!gpu->own || state->presence == GPU_LOST)
        return;
    if (!gpu->counted_since)
        gpu->counted_since = clock_now();
    memcpy(before, state->rises, sizeof before);
    gpu_read_links(set->nvml, gpu->device, state);
    gpu_read_counters(set->nvml, gpu->device, &gpu->counts, state);
    if (memcmp(before, state->rises, sizeof before) != 0)
        state->seconds = to_seconds(clock_now() - gpu->counted_since);
}
