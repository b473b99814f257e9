#include "proto/plan/env.h"

#include <ctype.h>

#include "proto/plan/collective.h"
#include "proto/util/variables.h"

/* clang-format off */
static const char *const network_selectors[] = {
    "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_OOB_NET_IFNAME", "NCCL_IB_HCA",
    "NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM",
    "NCCL_IB_PKEY", "NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_TOPO_FILE",
    NULL,
};
/* clang-format on */

int env_check(const char *name, const char *value, struct error *err)
{
    if (name_index(tuning_variables, name) < 0) {
        error_unknown(err, "variable", name, tuning_variables, sizeof *tuning_variables);
        return error_wrap(err, "a plan may set tuning variables only");
    }
    for (const char *c = value; *c; c++)
        if (!isprint((unsigned char)*c))
            return error_set(err, "the value of %s must be printable ASCII", name);
    return 0;
}

bool env_survives_cleaning(const char *name)
{
    /* The prefixes are those of Google's network plug-ins. */
    return !starts_with(name, "NCCL_") || name_index(network_selectors, name) >= 0 ||
           starts_with(name, "NCCL_FASTRAK_") || starts_with(name, "NCCL_GPUDIRECTTCPX_");
}

bool env_names_own_plugin(const char *value)
{
    const char *slash = value ? strrchr(value, '/') : NULL;
    return streq(slash ? slash + 1 : value, PLUGIN_FILE) || streq(value, "pgstore");
}
