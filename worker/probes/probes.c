#include "worker/probes/probes.h"

/* clang-format off */
static const struct probe *const probes[] = {
    &preflight_probe,
    &collective_probe,
    &decode_probe,
    &soak_probe,
    &pairs_probe,
    &compute_probe,
    &memory_probe,
    &copies_probe,
    &burn_probe,
    &mapping_probe,
    &duplicate_gpu_probe,
    &comm_cache_probe,
    &work_wait_probe,
    &contracts_probe,
    &stream_trace_probe,
    NULL,
};
/* clang-format on */

const struct probe *probe_find(const char *name)
{
    for (const struct probe *const *probe = probes; *probe; probe++)
        if (streq((*probe)->name, name))
            return *probe;
    return NULL;
}
