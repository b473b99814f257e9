/* Keeps a rank on the CPUs near its GPU, where its memory and its later threads then are too. */
#pragma once

#include <sched.h>

#include "proto/util/text.h"

/* Zeroed leaves the thread as it is. */
struct affinity {
    bool narrows;
    cpu_set_t allowed, near;
};

/* Takes those of `allowed` that are near GPU number `own` of `gpus`, their PCI addresses, provided
 * that they are enough for all of the host's ranks that may want them. Ranks beyond the list may
 * want any. */
struct affinity affinity_choose(const cpu_set_t *allowed, const char *devices_folder,
                                const struct strings *gpus, size_t own, int host_ranks);
/* Both act on the calling thread. */
void affinity_narrow(const struct affinity *affinity);
void affinity_restore(const struct affinity *affinity);
