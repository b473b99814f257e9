#include "worker/host/gpu_health.h"

#include "proto/model/counters.h"
#include "proto/util/text.h"

/* A GPU has either the fields of NVLink 5 or the older ones. */
static const struct {
    unsigned id;
    enum gpu_counter counter;
    bool of_each_link;
} counter_fields[] = {
    {NVML_FIELD_PCIE_REPLAYS, GPU_PCIE_REPLAYS},
    {NVML_FIELD_PCIE_ROLLOVERS, GPU_PCIE_ROLLOVERS},
    {NVML_FIELD_PCIE_FATAL_ERRORS, GPU_PCIE_FATAL_ERRORS},
    {NVML_FIELD_NVLINK_REPLAYS, GPU_NVLINK_REPLAYS, true},
    {NVML_FIELD_NVLINK_RECOVERIES, GPU_NVLINK_RECOVERIES, true},
    {NVML_FIELD_NVLINK_CRC_ERRORS, GPU_NVLINK_BAD_PACKETS, true},
    {NVML_FIELD_NVLINK5_BAD_PACKETS, GPU_NVLINK_BAD_PACKETS, true},
    {NVML_FIELD_NVLINK5_RECOVERIES, GPU_NVLINK_RECOVERIES, true},
    {NVML_FIELD_NVLINK5_FAILED_RECOVERIES, GPU_NVLINK_FAILED_RECOVERIES, true},
};

bool gpu_answered(struct gpu_state *state, int result)
{
    if (result == NVML_GPU_IS_LOST || result == NVML_RESET_REQUIRED)
        state->presence = GPU_LOST;
    return result == NVML_OK;
}

void gpu_read_identity(const struct nvml *nvml, struct nvml_device *device, struct gpu_state *state)
{
    char text[NVML_TEXT_SIZE] = "";
    struct nvml_pci pci = {0};
    unsigned mig, pending;
    if (gpu_answered(state, nvml->pci(device, &pci)))
        gpu_address_parse(pci.address, state->pci);
    if (gpu_answered(state, nvml->name(device, text, sizeof text)))
        text_copy(state->model, sizeof state->model, text);
    if (gpu_answered(state, nvml->serial(device, text, sizeof text)))
        text_copy(state->serial, sizeof state->serial, text);
    state->mig = gpu_answered(state, nvml->mig_mode(device, &mig, &pending)) && mig;
}

static uint64_t value_of(const struct nvml_field *field)
{
    bool wide = field->type >= NVML_VALUE_UNSIGNED_LONG && field->type <= NVML_VALUE_LONG_LONG;
    return wide ? field->value.wide : field->value.narrow;
}

void gpu_read_faults(const struct nvml *nvml, struct nvml_device *device, struct gpu_state *state)
{
    struct nvml_field action = {NVML_FIELD_RECOVERY_ACTION};
    unsigned long long errors;
    unsigned corrected, uncorrected, pending, failed;
    if (gpu_answered(state, nvml->fields(device, 1, &action)) &&
        gpu_answered(state, action.result) && value_of(&action) < RECOVERY_COUNT - 1)
        state->recovery = (enum gpu_recovery)(value_of(&action) + 1);
    if (gpu_answered(
            state, nvml->ecc_errors(device, NVML_UNCORRECTED_ERRORS, NVML_SINCE_RESET, &errors))) {
        state->has_ecc = true;
        state->uncorrected_ecc = (int64_t)MIN_OF(errors, LARGEST_COUNT);
    }
    if (gpu_answered(state,
                     nvml->remapped_rows(device, &corrected, &uncorrected, &pending, &failed))) {
        state->remap_pending = pending;
        state->remap_failed = failed;
    } else if (gpu_answered(state, nvml->retirement_pending(device, &pending))) {
        state->remap_pending = pending;
    }
}

/* A driver that says nothing of its health is taken to be healthy. */
static enum gpu_fabric fabric_of(const struct nvml_fabric *fabric)
{
    if (fabric->state == NVML_FABRIC_NOT_SUPPORTED)
        return FABRIC_NONE;
    if (fabric->state != NVML_FABRIC_COMPLETED)
        return FABRIC_UNREGISTERED;
    if (fabric->status != NVML_OK)
        return FABRIC_REFUSED;
    if ((fabric->health >> NVML_HEALTH_ROUTE_UNHEALTHY & 3) == NVML_HEALTH_BAD)
        return FABRIC_UNHEALTHY;
    bool degraded = (fabric->health >> NVML_HEALTH_DEGRADED_BANDWIDTH & 3) == NVML_HEALTH_BAD;
    return degraded ? FABRIC_DEGRADED : FABRIC_HEALTHY;
}

void gpu_read_links(const struct nvml *nvml, struct nvml_device *device, struct gpu_state *state)
{
    struct nvml_fabric fabric = {NVML_FABRIC_VERSION};
    state->nvlinks = state->nvlinks_up = 0;
    for (unsigned link = 0; link < NVML_MAX_NVLINKS && state->presence != GPU_LOST; link++) {
        unsigned up;
        int remote;
        if (!gpu_answered(state, nvml_nvlink_up(nvml, device, link, &up)))
            continue;
        state->nvlinks = (int)link + 1;
        if (up && state->nvlinks_up++ == 0 &&
            gpu_answered(state, nvml->nvlink_remote_type(device, link, &remote)))
            state->nvswitch = remote == NVML_REMOTE_SWITCH;
    }
    if (gpu_answered(state, nvml->fabric(device, &fabric)))
        state->fabric = fabric_of(&fabric);
    state->links_read = state->presence != GPU_LOST;
}

/* A counter that has fallen was reset. */
static void take_count(struct gpu_counts *last, enum gpu_counter counter, unsigned link,
                       uint64_t count, struct gpu_state *state)
{
    if (last->known[counter][link] && count > last->at[counter][link])
        state->rises[counter] += (int64_t)MIN_OF(count - last->at[counter][link], UINT32_MAX);
    last->known[counter][link] = true;
    last->at[counter][link] = count;
}

void gpu_read_counters(const struct nvml *nvml, struct nvml_device *device, struct gpu_counts *last,
                       struct gpu_state *state)
{
    unsigned long long errors;
    bool read[GPU_COUNTER_COUNT] = {0};
    if (gpu_answered(state,
                     nvml->ecc_errors(device, NVML_CORRECTED_ERRORS, NVML_SINCE_RESET, &errors)))
        take_count(last, GPU_CORRECTED_ECC, 0, errors, state);
    for (size_t i = 0; i < COUNT_OF(counter_fields); i++) {
        struct nvml_field fields[NVML_MAX_NVLINKS];
        enum gpu_counter counter = counter_fields[i].counter;
        int count = counter_fields[i].of_each_link ? state->nvlinks : 1;
        for (int link = 0; link < count; link++)
            fields[link] = (struct nvml_field){counter_fields[i].id, (unsigned)link};
        if (read[counter] || count == 0 ||
            !gpu_answered(state, nvml->fields(device, count, fields)))
            continue;
        for (int link = 0; link < count; link++)
            if (gpu_answered(state, fields[link].result)) {
                take_count(last, counter, (unsigned)link, value_of(&fields[link]), state);
                read[counter] = true;
            }
    }
}
