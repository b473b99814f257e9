#include "worker/host/pci_gpus.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "worker/host/attribute.h"

static bool has_entry(const char *pci, const char *name)
{
    return attribute_exists(PCI_DEVICES "/%s.0/%s", pci, name);
}

static bool same_attribute(const char *a, const char *b, const char *name)
{
    char first[ATTRIBUTE_SIZE], second[ATTRIBUTE_SIZE];
    return *attribute_read(first, PCI_DEVICES "/%s.0/%s", a, name) &&
           streq(first, attribute_read(second, PCI_DEVICES "/%s.0/%s", b, name));
}

static const char *value_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? found + strlen(label) + strspn(found + strlen(label), " \t") : "";
}

/* Not if another driver has it, the administrator has excluded it, or a container or cgroup
 * withholds its device node. */
static bool could_open(const char *pci)
{
    char path[ATTRIBUTE_SIZE];
    struct buf facts = {0};
    struct error ignored;
    snprintf(path, sizeof path, "/proc/driver/nvidia/gpus/%s.0/information", pci);
    file_read(path, 4096, &facts, &ignored);
    const char *minor = value_after(buf_text(&facts), "Device Minor:");
    snprintf(path, sizeof path, "/dev/nvidia%ld", strtol(minor, NULL, 10));
    bool could = *minor && !starts_with(value_after(buf_text(&facts), "GPU Excluded:"), "Yes") &&
                 access(path, R_OK | W_OK) == 0;
    buf_free(&facts);
    return could;
}

struct pci_gpu *pci_gpus_like(const char *pci, size_t *count)
{
    struct pci_gpu *gpus = NULL, gpu;
    struct strings names = {0};
    struct error ignored;
    *count = 0;
    if (has_entry(pci, "driver"))
        file_list(PCI_DEVICES, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        if (!streq(strrchr(names.at[i], '.'), ".0") || !gpu_address_parse(names.at[i], gpu.pci) ||
            !same_attribute(pci, gpu.pci, "device") || !same_attribute(pci, gpu.pci, "vendor") ||
            has_entry(gpu.pci, "physfn"))
            continue;
        gpu.if_not_listed = GPU_DRIVERLESS;
        if (has_entry(gpu.pci, "driver"))
            gpu.if_not_listed = could_open(gpu.pci) ? GPU_UNLISTED : GPU_HIDDEN;
        *ARRAY_PUSH(gpus, *count) = gpu;
    }
    strings_free(&names);
    return gpus;
}
