#include "worker/monitor/watch.h"

#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "worker/host/attribute.h"
#include "worker/host/gpu.h"
#include "worker/host/pci_gpus.h"

enum {
    MOST_EVENTS = 4096 /* at a time */
};

struct watched_gpu *watch_find(const struct watch *watch, const char *pci)
{
    char address[GPU_ADDRESS_SIZE];
    bool valid = gpu_address_parse(pci, address);
    for (size_t i = 0; valid && i < watch->count; i++)
        if (streq(watch->gpus[i].state.pci, address))
            return &watch->gpus[i];
    return NULL;
}

static void add_listed(struct watch *watch, unsigned index, bool allocated)
{
    const struct nvml *nvml = watch->nvml;
    struct nvml_device *device;
    int result = nvml->by_index(index, &device);
    if (result == NVML_NO_PERMISSION || result == NVML_NOT_SUPPORTED)
        return;
    struct watched_gpu *gpu = ARRAY_PUSH(watch->gpus, watch->count);
    gpu->state.presence = result == NVML_OK ? GPU_PRESENT : GPU_UNLISTED;
    gpu->state.unallocated = !allocated;
    if (!gpu_answered(&gpu->state, result))
        return;
    gpu->device = device;
    if (watch->events)
        gpu_answered(&gpu->state, nvml->events_register(device, NVML_EVENT_XID, watch->events));
    gpu_read_identity(nvml, device, &gpu->state);
}

/* NVML gives no address for a GPU that it cannot reach, so that is one that it lacks on the bus. */
static void add_from_bus(struct watch *watch, const struct pci_gpu *found)
{
    struct watched_gpu *gpu = NULL;
    for (size_t i = 0; found->if_not_listed == GPU_UNLISTED && i < watch->count; i++)
        if (!*watch->gpus[i].state.pci)
            gpu = &watch->gpus[i];
    if (!gpu) {
        gpu = ARRAY_PUSH(watch->gpus, watch->count);
        gpu->state.presence = found->if_not_listed;
        gpu->state.unallocated = found->if_not_listed == GPU_HIDDEN;
    }
    text_copy(gpu->state.pci, sizeof gpu->state.pci, found->pci);
}

static int count_on_bus(struct watch *watch, const char *like)
{
    size_t count;
    int usable = 0;
    struct pci_gpu *found = pci_gpus_like(like, &count);
    for (size_t i = 0; i < count; i++) {
        if (!watch_find(watch, found[i].pci))
            add_from_bus(watch, &found[i]);
        enum gpu_presence presence = watch_find(watch, found[i].pci)->state.presence;
        usable += presence == GPU_PRESENT || presence == GPU_HIDDEN;
    }
    free(found);
    return usable;
}

static int count_listed(const struct watch *watch, const char *model)
{
    unsigned total = 0;
    int count = 0;
    for (size_t i = 0; i < watch->count; i++)
        count += streq(watch->gpus[i].state.model, model);
    watch->nvml->count(&total);
    return total == watch->count && !gpu_may_be_allocated() ? count : 0;
}

/* The bus is searched once for each model. */
static void describe_host(struct watch *watch)
{
    char machine[ATTRIBUTE_SIZE];
    attribute_read(machine, "/sys/class/dmi/id/product_name");
    for (size_t i = 0, listed = watch->count; i < listed; i++) {
        if (watch->gpus[i].state.presence != GPU_PRESENT)
            continue;
        size_t first = 0;
        while (first < i && !(watch->gpus[first].state.presence == GPU_PRESENT &&
                              streq(watch->gpus[first].state.model, watch->gpus[i].state.model)))
            first++;
        int count = first < i ? watch->gpus[first].state.host_gpus
                              : count_on_bus(watch, watch->gpus[i].state.pci);
        struct gpu_state *state = &watch->gpus[i].state;
        state->bus_hidden = count == 0 || watch->gpus[first].state.bus_hidden;
        state->host_gpus = count > 0 ? count : count_listed(watch, state->model);
        text_copy(state->machine, GPU_TEXT_SIZE, machine);
    }
}

void watch_open(struct watch *watch, const struct nvml *nvml)
{
    int visible[MAX_GPUS], visible_count = gpu_list_visible(nvml, visible);
    unsigned count = 0;
    *watch = (struct watch){nvml};
    if (nvml->events_create(&watch->events) != NVML_OK)
        watch->events = NULL;
    nvml->count(&count);
    for (int index = 0; index < (int)MIN_OF(count, MAX_GPUS); index++) {
        bool allocated = false;
        for (int i = 0; i < visible_count; i++)
            allocated |= visible[i] == index;
        add_listed(watch, (unsigned)index, allocated);
    }
    describe_host(watch);
}

void watch_close(struct watch *watch)
{
    if (watch->events)
        watch->nvml->events_free(watch->events);
    for (size_t i = 0; i < watch->count; i++)
        free(watch->gpus[i].sent);
    free(watch->gpus);
    free(watch->xids.at);
}

/* A wait that fails for a lost GPU does not say which, so that calls for a reading too. */
bool watch_take_events(struct watch *watch)
{
    struct nvml_event event;
    int count = 0, result = NVML_OK;
    for (; watch->events && count < MOST_EVENTS; count++) {
        if ((result = watch->nvml->events_wait(watch->events, &event, 0)) != NVML_OK)
            break;
        for (struct watched_gpu *gpu = watch->gpus; gpu < watch->gpus + watch->count; gpu++) {
            if (gpu->device != event.device || event.type != NVML_EVENT_XID || event.data == 0)
                continue;
            struct xid xid = {.number = (int)MIN_OF(event.data, INT32_MAX), .count = 1};
            text_copy(xid.pci, sizeof xid.pci, gpu->state.pci);
            xid_tally_add(&watch->xids, &xid);
        }
    }
    return count > 0 || result == NVML_GPU_IS_LOST;
}

void watch_read(const struct watch *watch, struct watched_gpu *gpu)
{
    struct gpu_state *state = &gpu->state;
    int64_t before[GPU_COUNTER_COUNT];
    if (!gpu->device || state->presence == GPU_LOST)
        return;
    gpu_read_faults(watch->nvml, gpu->device, state);
    if (!gpu->own || state->presence == GPU_LOST)
        return;
    if (!gpu->counted_since)
        gpu->counted_since = clock_now();
    memcpy(before, state->rises, sizeof before);
    gpu_read_links(watch->nvml, gpu->device, state);
    gpu_read_counters(watch->nvml, gpu->device, &gpu->counts, state);
    if (memcmp(before, state->rises, sizeof before) != 0)
        state->seconds = to_seconds(clock_now() - gpu->counted_since);
}
