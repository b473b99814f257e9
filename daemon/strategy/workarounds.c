#include "daemon/strategy/workarounds.h"

/* The less that one gives up, the earlier. Network plug-ins ignore NCCL_IB_DISABLE. */
const struct workaround workarounds[WORKAROUND_COUNT] = {
    {"NCCL_NET_GDR_LEVEL", "LOC", "GPUDirect RDMA",
     "Transfers between GPUs and network cards hang, usually because of PCIe ACS or the IOMMU. "
     "Look for \"ACSCtl: SrcValid+\" in lspci -vvv, and turn ACS off or boot with iommu=pt."},
    {"NCCL_NVLS_ENABLE", "0", "NVLink SHARP",
     "NVLink SHARP hangs. Check that Fabric Manager runs, at the driver's version."},
    {"NCCL_MNNVL_ENABLE", "0", "NVLink between hosts",
     "NVLink between hosts hangs. Check nvidia-imex, and the fabric's state in nvidia-smi -q."},
    {"NCCL_P2P_DISABLE", "1", "peer access",
     "Peer access between GPUs hangs, usually because of PCIe ACS or the IOMMU. Look for "
     "\"ACSCtl: SrcValid+\" in lspci -vvv, and turn ACS off or boot with iommu=pt."},
    {"NCCL_SHM_DISABLE", "1", "shared memory",
     "The shared-memory transport hangs. Give the ranks one large /dev/shm (--shm-size, "
     "--ipc=host)."},
    {"NCCL_IB_DISABLE", "1", "InfiniBand",
     "RDMA hangs while sockets work. Check NCCL_IB_HCA, NCCL_IB_GID_INDEX, the subnet manager, "
     "and flow control on RoCE.",
     .gives_up_rdma = true},
    {"NCCL_NET", "Socket", "RDMA and network plug-ins",
     "The fast network hangs while sockets work. Check the network plug-in and its settings, "
     "NCCL_IB_HCA, NCCL_IB_GID_INDEX, the subnet manager, and flow control on RoCE.",
     .gives_up_rdma = true},
};

cJSON *workarounds_untried(const cJSON *env, bool others_work)
{
    cJSON *settings = json_object();
    for (const struct workaround *next = workarounds; next < workarounds + WORKAROUND_COUNT; next++)
        if (!streq(json_text(env, next->variable, NULL), next->value) &&
            !(next->gives_up_rdma && others_work))
            json_add_text(settings, next->variable, next->value);
    return settings;
}

void workarounds_format(struct buf *out, const cJSON *settings)
{
    const cJSON *setting;
    cJSON_ArrayForEach(setting, settings)
        buf_printf(out, "%s%s=%s", setting == settings->child ? "" : " ", setting->string,
                   setting->valuestring);
}
