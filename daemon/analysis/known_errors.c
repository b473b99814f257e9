#include "daemon/analysis/known_errors.h"

static const char GPU_WORK_MEANING[] = "a failing GPU, if other GPUs run the same kernels";
static const char GPU_WORK_ADVICE[] = "Read the host's Xid messages in dmesg, and reset the GPU.";

/* The first match wins, so a specific text stands before a general one. */
static const struct known_error known_errors[] = {
    {"Duplicate GPU detected", BLAME_SETTINGS, "shared_gpu", "two ranks use one GPU",
     "Give each rank its own GPU (see CUDA_VISIBLE_DEVICES), or use --share-gpu."},
    {"no socket interface found", BLAME_SETTINGS, "interface",
     "NCCL_SOCKET_IFNAME matches no running interface",
     "Set NCCL_SOCKET_IFNAME to an interface that every host has."},
    {"NCCL_SOCKET_IFNAME", BLAME_SETTINGS, "interface",
     "the interface setting does not suit this host",
     "Set NCCL_SOCKET_IFNAME to an interface that every host has."},
    {"shared memory segment", BLAME_SETTINGS, "shared_memory",
     "/dev/shm is too small, or not shared between ranks",
     "Give the container more shared memory: --shm-size=1g, or --ipc=host."},
    {"ibv_reg_mr", BLAME_SETTINGS, "locked_memory",
     "a low locked-memory limit, or no GPUDirect support",
     "Raise the limit (ulimit -l unlimited), and check that nvidia-peermem or DMA-BUF works."},
    {"ibv_create_", BLAME_SETTINGS, "locked_memory", "a low locked-memory limit",
     "Raise the limit: ulimit -l unlimited, or LimitMEMLOCK=infinity in the service."},
    {"no algorithm/protocol available", BLAME_REQUEST, "algorithm",
     "NCCL_ALGO or NCCL_PROTO is too narrow", "Unset NCCL_ALGO and NCCL_PROTO, or allow more."},
    {"out of memory", BLAME_REQUEST, "gpu_memory",
     "the test is too large, or another job holds the memory",
     "Lower the step's sizes, or look for other processes with nvidia-smi."},
    {"driver version is insufficient", BLAME_SETTINGS, "driver",
     "the driver is missing, or older than the CUDA runtime",
     "Install or update the NVIDIA driver. On a machine without a GPU, use --backend cpu."},
    {"uncorrectable ECC", BLAME_HARDWARE, "ecc", "the GPU's memory is failing",
     "Drain the host, and read its Xid messages in dmesg."},
    {"illegal memory access", BLAME_GPU_WORK, "kernel_fault", GPU_WORK_MEANING, GPU_WORK_ADVICE},
    {"unspecified launch failure", BLAME_GPU_WORK, "kernel_fault", GPU_WORK_MEANING,
     GPU_WORK_ADVICE},
    {"uncorrectable NVLink", BLAME_NVLINK, "nvlink", "an NVLink is failing",
     "Drain the host, and read nvidia-smi nvlink --errorcounters."},
    {"system not yet initialized", BLAME_SERVICE, "fabric_manager", "Fabric Manager is not running",
     "Start nvidia-fabricmanager, at the driver's version."},
    {"Mismatched NCCL version", BLAME_NETWORK, "nccl_version",
     "the hosts load different NCCL libraries",
     "Load the same NCCL everywhere; --nccl PATH chooses it."},
    {"NVLink SHARP", BLAME_NETWORK, "nvls", "a fault in Fabric Manager or an NVSwitch",
     "Restart nvidia-fabricmanager; NCCL_NVLS_ENABLE=0 avoids the feature."},
    {"ibv_modify_qp", BLAME_NETWORK, "rdma_address",
     "a wrong GID index or port, or an unreachable fabric",
     "Compare NCCL_IB_GID_INDEX and NCCL_IB_HCA with show_gids and ibstat."},
    {"Got completion", BLAME_NETWORK, "rdma_transfer",
     "an RDMA transfer gave up: a bad link, GID or peer",
     "Check the ports at both ends with ibstat, and their error counters."},
    {"message truncated", BLAME_NETWORK, "message_size",
     "the ranks differ in count, type or NCCL settings",
     "Run the same versions, with the same NCCL settings, on every host."},
    {"has already checked in", BLAME_NETWORK, "rank_numbers", "one rank number is used twice",
     "Check the rank variables that the launcher sets."},
    {"mismatch in info from procs", BLAME_NETWORK, "rank_numbers",
     "the ranks disagree on the size of the job",
     "Check the rank variables that the launcher sets."},
    {"exceeded error retry count", BLAME_NETWORK, "unreachable",
     "a firewall, a wrong interface or a dead peer",
     "Allow TCP between the hosts on every port, and check NCCL_SOCKET_IFNAME."},
    {"No route to host", BLAME_NETWORK, "unreachable",
     "a firewall, or an interface that peers cannot reach",
     "Check routes and firewalls between the hosts, and NCCL_SOCKET_IFNAME."},
    {"unreachable", BLAME_NETWORK, "unreachable", "a link that is down, or a missing route",
     "Check links and routes between the hosts, and NCCL_SOCKET_IFNAME."},
    {"Connection refused", BLAME_NETWORK, "unreachable",
     "a firewall, a wrong interface or a dead peer",
     "Allow TCP between the hosts on every port, and check NCCL_SOCKET_IFNAME."},
    {"closed by remote peer", BLAME_PEER, "peer", "a peer died or gave up first"},
    {"remote process exited", BLAME_PEER, "peer", "a peer died or gave up first"},
    {"the peer is gone", BLAME_PEER, "peer", "a peer died or gave up first"},
    {"Connection reset", BLAME_PEER, "peer", "a peer died or gave up first"},
    {"Broken pipe", BLAME_PEER, "peer", "a peer died or gave up first"},
    {"timed out", BLAME_PEER, "peer", "a peer never answered"},
};

const struct known_error *known_error_find(const char *text)
{
    for (size_t i = 0; text && i < COUNT_OF(known_errors); i++)
        if (strcasestr(text, known_errors[i].fragment))
            return &known_errors[i];
    return NULL;
}

const struct known_error *known_error_of_code(enum error_code code)
{
    static const struct known_error by_code[] = {
        [ERROR_LIMIT] =
            {NULL, BLAME_SETTINGS, "limit", "a limit on the job's processes",
             "Raise the limit that the message names, as ulimit -Ha shows it to the job."},
        [ERROR_TIMEOUT] = {NULL, BLAME_PEER, "peer", "a peer never answered"},
        [ERROR_PEER] = {NULL, BLAME_PEER, "peer", "a peer died or gave up first"},
        [ERROR_NETWORK] =
            {NULL, BLAME_NETWORK, "unreachable", "a firewall, a missing route or a dead peer",
             "Check links, routes and firewalls between the hosts, and NCCL_SOCKET_IFNAME."},
        [ERROR_DEVICE] = {NULL, BLAME_GPU_WORK, "kernel_fault", GPU_WORK_MEANING, GPU_WORK_ADVICE},
    };
    return code < COUNT_OF(by_code) && by_code[code].cause ? &by_code[code] : NULL;
}

const char *known_error_best_warning(const struct strings *warnings)
{
    for (size_t i = 0; i < warnings->count; i++)
        if (known_error_find(warnings->at[i]))
            return warnings->at[i];
    return warnings->count > 0 ? warnings->at[0] : NULL;
}
