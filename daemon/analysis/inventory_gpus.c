/* Holds a host's GPUs against the baseline's. They are counted on the PCI bus, which no allocation
 * hides, and only those that the run was allowed are looked at further. Each is held against the
 * one that had its address, whichever card that was, or else against the least that any had. */
#include <stdlib.h>

#include "daemon/analysis/inventory_faults.h"

/* Turning ECC on takes up to an eighth. */
static const double LEAST_MEMORY = 0.85;

static int count_of_model(const struct host_spec *spec)
{
    int count = 0;
    for (size_t i = 0; i < spec->gpu_count; i++)
        count += streq(spec->gpus[i].model, spec->model);
    return MAX_OF(count, spec->installed_gpus);
}

/* Nothing, unless exactly so many of the earlier addresses are gone. */
static void list_missing(const struct inventory_faults *faults, int count, struct strings *missing)
{
    const struct host_spec *before = faults->before;
    strings_add_all(missing, &before->gpu_addresses);
    for (size_t i = 0; before->gpu_addresses.count == 0 && i < before->gpu_count; i++)
        strings_add(missing, before->gpus[i].pci);
    strings_remove_all(missing, &faults->now->gpu_addresses);
    if (missing->count != (size_t)count)
        strings_free(missing);
}

/* A new host with half or a quarter of a board was sold that way. */
static void judge_count(struct inventory_faults *faults)
{
    struct inventory_fault *fault = &faults->of[ASPECT_GPU_COUNT];
    int count = faults->now->installed_gpus, had = count_of_model(faults->before);
    fault->compared = count > 0;
    if (count == 0 || count >= had)
        return;
    bool on_bus = faults->now->gpu_addresses.count > 0;
    enum fault_weight weight = on_bus ? WEIGHT_PROOF : WEIGHT_UNPROVED;
    if (faults->replaces && had % count == 0 && had > count + 1)
        weight = WEIGHT_WARNING;
    inventory_fault_add(fault, weight, NULL, "%s %d of %d GPUs",
                        on_bus ? "the PCI bus has" : "the driver lists", count, had);
    struct strings missing = {0};
    list_missing(faults, had - count, &missing);
    for (size_t i = 0; i < missing.count; i++)
        inventory_fault_add(fault, weight, missing.at[i], "GPU %s is missing", missing.at[i]);
    strings_free(&missing);
}

static struct gpu_spec find_counterpart(const struct inventory_faults *faults,
                                        const struct gpu_spec *gpu)
{
    struct gpu_spec least = {.nvlinks_up = -1};
    for (size_t i = 0; i < faults->before->gpu_count; i++) {
        const struct gpu_spec *old = &faults->before->gpus[i];
        if (!streq(old->model, gpu->model))
            continue;
        if (!faults->replaces && streq(old->pci, gpu->pci))
            return *old;
        least = least.model ? least : *old;
        least.memory = MIN_OF(least.memory, old->memory);
        least.pcie_width = MIN_OF(least.pcie_width, old->pcie_width);
        least.nvlinks_up = MIN_OF(least.nvlinks_up, old->nvlinks_up);
    }
    return least;
}

static bool has_nvlinks(const struct host_spec *spec)
{
    for (size_t i = 0; i < spec->gpu_count; i++)
        if (spec->gpus[i].nvlinks_up > 0)
            return true;
    return false;
}

/* With none at all, a setting or Fabric Manager is as likely, and a new host may have no bridges.
 */
static void judge_nvlinks(struct inventory_faults *faults, const struct gpu_spec *gpu, int had)
{
    struct inventory_fault *fault = &faults->of[ASPECT_NVLINKS];
    if (had <= 0 || gpu->nvlinks_up < 0)
        return;
    fault->compared = true;
    enum fault_weight weight = faults->replaces ? WEIGHT_WARNING : WEIGHT_UNPROVED;
    if (gpu->nvlinks_up < had)
        inventory_fault_add(fault, has_nvlinks(faults->now) ? WEIGHT_PROOF : weight, gpu->pci,
                            "GPU %s has %d of %d NVLinks up", gpu->pci, gpu->nvlinks_up, had);
}

/* NVIDIA allows an idle GPU to narrow its link, so only the width under load is proof. */
static void judge_pcie(struct inventory_faults *faults, const struct gpu_spec *gpu, int had)
{
    struct inventory_fault *fault = &faults->of[ASPECT_GPU_PCIE];
    char *key = xasprintf("%s/%s", faults->host, gpu->pci);
    const int *loaded = faults->loaded_widths ? map_get_text(faults->loaded_widths, key) : NULL;
    int width = loaded ? *loaded : gpu->pcie_width;
    free(key);
    if (width <= 0 || had <= 0)
        return;
    fault->compared = true;
    if (width < had)
        inventory_fault_add(fault, loaded ? WEIGHT_PROOF : WEIGHT_WARNING, gpu->pci,
                            "GPU %s has a PCIe link of x%d, not x%d", gpu->pci, width, had);
}

static void judge_memory(struct inventory_faults *faults, const struct gpu_spec *gpu, double had)
{
    struct inventory_fault *fault = &faults->of[ASPECT_GPU_MEMORY];
    if (gpu->memory <= 0 || had <= 0)
        return;
    fault->compared = true;
    if (gpu->memory < LEAST_MEMORY * had)
        inventory_fault_add(fault, faults->replaces ? WEIGHT_WARNING : WEIGHT_UNPROVED, gpu->pci,
                            "GPU %s has %.0f GiB of memory, not %.0f", gpu->pci,
                            gpu->memory / (1 << 30), had / (1 << 30));
}

void inventory_judge_gpus(struct inventory_faults *faults)
{
    const struct host_spec *now = faults->now;
    if (!streq(now->model, faults->before->model))
        return;
    faults->of[ASPECT_GPU_MODEL].compared = true;
    judge_count(faults);
    for (const struct gpu_spec *gpu = now->gpus; gpu < now->gpus + now->gpu_count; gpu++) {
        struct gpu_spec old = find_counterpart(faults, gpu);
        /* A GPU that is gone takes its peers' links with it. */
        if (faults->of[ASPECT_GPU_COUNT].weight == WEIGHT_NONE)
            judge_nvlinks(faults, gpu, old.nvlinks_up);
        judge_pcie(faults, gpu, old.pcie_width);
        judge_memory(faults, gpu, old.memory);
    }
}
