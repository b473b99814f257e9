#include "worker/host/affinity.h"

#include <hwloc.h>
#include <stdlib.h>

#include "proto/util/file.h"

enum {
    CPUS_PER_RANK = 2, /* the rank spins, and so does NCCL's proxy thread */
    MAX_LIST_BYTES = 1 << 16,
};

/* Empty if sysfs does not say. It writes addresses with a domain of four digits. */
static cpu_set_t cpus_near(const char *devices_folder, const char *address)
{
    char *rest;
    unsigned long domain = strtoul(address, &rest, 16);
    struct buf list = {0};
    struct error ignored;
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    char *path = xasprintf("%s/%04lx%s/local_cpulist", devices_folder, domain, rest);
    if (bitmap && file_read(path, MAX_LIST_BYTES, &list, &ignored) == 0 && list.length > 0 &&
        hwloc_bitmap_list_sscanf(bitmap, text_trim(list.data)) == 0)
        for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (hwloc_bitmap_isset(bitmap, cpu))
                CPU_SET(cpu, &cpus);
    hwloc_bitmap_free(bitmap);
    buf_free(&list);
    free(path);
    return cpus;
}

struct affinity affinity_choose(const cpu_set_t *allowed, const char *devices_folder,
                                const struct strings *gpus, size_t own, int host_ranks)
{
    struct affinity affinity = {false, *allowed, cpus_near(devices_folder, gpus->at[own])};
    CPU_AND(&affinity.near, &affinity.near, allowed);
    int sharers = MAX_OF(host_ranks - (int)gpus->count, 0);
    for (size_t i = 0; i < gpus->count; i++) {
        cpu_set_t common = cpus_near(devices_folder, gpus->at[i]);
        CPU_AND(&common, &common, &affinity.near);
        sharers += CPU_COUNT(&common) > 0;
    }
    affinity.narrows = CPU_COUNT(&affinity.near) >= CPUS_PER_RANK * MAX_OF(sharers, 1);
    return affinity;
}

/* A sandbox may refuse, which costs only speed. */
void affinity_narrow(const struct affinity *affinity)
{
    if (affinity->narrows)
        sched_setaffinity(0, sizeof affinity->near, &affinity->near);
}

void affinity_restore(const struct affinity *affinity)
{
    if (affinity->narrows)
        sched_setaffinity(0, sizeof affinity->allowed, &affinity->allowed);
}
