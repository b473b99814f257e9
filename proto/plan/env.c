#include "proto/plan/env.h"

#include <ctype.h>

#include "proto/plan/collective.h"

/* clang-format off */
const char *const env_allowed[] = {
    /* Algorithms and their shape */
    "NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_NTHREADS", "NCCL_LL_BUFFSIZE",
    "NCCL_LL128_BUFFSIZE", "NCCL_LL128_NTHREADS", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS",
    "NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_CTA_POLICY", "NCCL_CGA_CLUSTER_SIZE",
    "NCCL_MIN_P2P_NCHANNELS", "NCCL_MAX_P2P_NCHANNELS", "NCCL_NCHANNELS_PER_NET_PEER",
    "NCCL_COLLNET_ENABLE", "NCCL_NVLS_ENABLE", "NCCL_NVLS_CHUNKSIZE", "NCCL_MNNVL_ENABLE",
    "NCCL_RUNTIME_CONNECT", "NCCL_LAUNCH_MODE", "NCCL_LAUNCH_ORDER_IMPLICIT",
    /* Inside a host */
    "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_P2P_DIRECT_DISABLE", "NCCL_P2P_LL_THRESHOLD",
    "NCCL_P2P_NVL_CHUNKSIZE", "NCCL_P2P_PCI_CHUNKSIZE", "NCCL_SHM_DISABLE", "NCCL_NVB_DISABLE",
    "NCCL_CUMEM_ENABLE", "NCCL_CUMEM_HOST_ENABLE", "NCCL_LOCAL_REGISTER", "NCCL_GRAPH_REGISTER",
    "NCCL_WIN_ENABLE", "NCCL_IGNORE_CPU_AFFINITY",
    /* Between hosts */
    "NCCL_NET", "NCCL_CROSS_NIC", "NCCL_NET_GDR_LEVEL", "NCCL_NET_GDR_READ", "NCCL_NET_GDR_C2C",
    "NCCL_NET_SHARED_BUFFERS", "NCCL_NET_SHARED_COMMS", "NCCL_DMABUF_ENABLE", "NCCL_PXN_DISABLE",
    "NCCL_PXN_C2C", "NCCL_P2P_PXN_LEVEL", "NCCL_P2P_NET_CHUNKSIZE",
    "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS_PERTHREAD",
    "NCCL_SOCKET_RETRY_CNT", "NCCL_SOCKET_RETRY_SLEEP_MSEC", "NCCL_OOB_NET_ENABLE",
    "NCCL_OOB_NET_IFNAME",
    "NCCL_IB_DISABLE", "NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY",
    "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM", "NCCL_IB_TIMEOUT", "NCCL_IB_RETRY_CNT",
    "NCCL_IB_SL", "NCCL_IB_TC", "NCCL_IB_FIFO_TC", "NCCL_IB_PKEY", "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_IB_SPLIT_DATA_ON_QPS", "NCCL_IB_ADAPTIVE_ROUTING", "NCCL_IB_AR_THRESHOLD",
    "NCCL_IB_PCI_RELAXED_ORDERING", "NCCL_IB_MERGE_NICS", "NCCL_IB_ECE_ENABLE",
    "NCCL_IB_USE_INLINE",
    /* Diagnostics */
    "NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_CHECK_POINTERS", "NCCL_RAS_ENABLE",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    NULL,
};

static const char *const interface_selectors[] = {
    "NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_OOB_NET_IFNAME", "NCCL_IB_HCA",
    "NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM",
    "NCCL_IB_PKEY",
    NULL,
};
/* clang-format on */

int env_check(const char *name, const char *value, struct error *err)
{
    if (name_index(env_allowed, name) < 0) {
        error_unknown(err, "variable", name, env_allowed, sizeof *env_allowed);
        return error_wrap(err, "a plan may set tuning variables only");
    }
    for (const char *c = value; *c; c++)
        if (!isprint((unsigned char)*c))
            return error_set(err, "the value of %s must be printable ASCII", name);
    return 0;
}

bool env_survives_cleaning(const char *name)
{
    return name_index(interface_selectors, name) >= 0;
}
