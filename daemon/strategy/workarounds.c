#include "daemon/strategy/workarounds.h"

#include <stddef.h>

const struct workaround workarounds[] = {
    {"NCCL_P2P_DISABLE", "1", "peer access",
     "Peer access between GPUs hangs, usually because of PCIe ACS or the IOMMU. Look for "
     "\"ACSCtl: SrcValid+\" in lspci -vvv, and turn ACS off or boot with iommu=pt."},
    {"NCCL_SHM_DISABLE", "1", "shared memory",
     "The shared-memory transport hangs. Give the ranks one large /dev/shm (--shm-size, "
     "--ipc=host)."},
    {"NCCL_IB_DISABLE", "1", "InfiniBand",
     "RDMA hangs while sockets work. Check NCCL_IB_HCA, NCCL_IB_GID_INDEX, the subnet manager, "
     "and flow control on RoCE."},
    {"NCCL_NVLS_ENABLE", "0", "NVLink SHARP",
     "NVLink SHARP hangs. Check that Fabric Manager runs, at the driver's version."},
    {NULL},
};
