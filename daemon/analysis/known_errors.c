/* The wordings are those of NCCL 2.18 to 2.30, of the CUDA runtime and of glibc. */
#include "daemon/analysis/known_errors.h"

#include <stdlib.h>

#include "proto/model/finding.h"

enum {
    LONGEST_NAME = 100
};

static const char GPU_WORK_MEANING[] = "a failing GPU, if other GPUs run the same kernels";
static const char GPU_WORK_ADVICE[] = "Read the host's Xid messages in dmesg, and reset the GPU.";
static const char GPU_MEMORY_MEANING[] = "the test is too large, or another job holds the memory";
static const char GPU_MEMORY_ADVICE[] =
    "Lower the step's sizes, or look for other processes with nvidia-smi.";
static const char HOST_MEMORY_MEANING[] = "the host or the job is short of main memory";
static const char HOST_MEMORY_ADVICE[] = "Give the job more memory, or lower the step's sizes.";
static const char LIMIT_MEANING[] = "a limit on the job's processes";
static const char LIMIT_ADVICE[] =
    "Raise the limit that the message names, as ulimit -Ha shows it to the job.";
static const char HCA_MEANING[] = "the host's RDMA adapter has failed";
static const char HCA_ADVICE[] =
    "Drain the host, read the adapter's messages in dmesg, and reset or replace it.";
static const char TRANSFER_MEANING[] = "an RDMA transfer gave up: a bad link, GID or peer";
static const char TRANSFER_ADVICE[] =
    "Check the ports at both ends with ibstat. Any counters that rose are in counters.csv.";
/* The calls that pin memory and ask the adapter for something, with no peer involved. */
static const char VERBS_ALLOCATIONS[] = "ibv_reg_mr|ibv_create_|ibv_alloc_pd";

/* The first match wins, so a specific text stands before a general one. */
static const struct known_error known_errors[] = {
    {"Too many open files", BLAME_SETTINGS, "limit", LIMIT_MEANING, LIMIT_ADVICE},
    {"pthread_create", BLAME_SETTINGS, "limit", "a limit on the job's threads",
     "Raise ulimit -u, or the container's limit on processes.",
     .also = "Resource temporarily unavailable"},
    {"Duplicate GPU detected|Multiple Ranks are using the same GPU", BLAME_SETTINGS, "shared_gpu",
     "two ranks use one GPU",
     "Give each rank its own GPU (see CUDA_VISIBLE_DEVICES), or use --share-gpu."},
    {"no socket interface found|Socket : no interface found|No IP interface found|"
     "No usable listening interface|matches no running interface|"
     "no network interface is running",
     BLAME_SETTINGS, "interface", "NCCL has no interface on which to meet its peers",
     "Set NCCL_SOCKET_IFNAME to an interface that every host has."},
    {"shared memory segment|failed to create shared memory|failed to extend /dev/shm",
     BLAME_SETTINGS, "shared_memory", "/dev/shm is too small, or not shared between ranks",
     "Give the container more shared memory: --shm-size=1g, or --ipc=host."},
    {"no algorithm/protocol available", BLAME_REQUEST, "algorithm",
     "NCCL_ALGO or NCCL_PROTO is too narrow", "Unset NCCL_ALGO and NCCL_PROTO, or allow more."},
    {"Unrecognized element token|Unrecognized prefix token|except the first must have a prefix",
     BLAME_REQUEST, "algorithm", "NCCL_ALGO or NCCL_PROTO is misspelt",
     "Correct NCCL_ALGO and NCCL_PROTO, or unset them."},

    {VERBS_ALLOCATIONS, BLAME_SETTINGS, "locked_memory", "a low locked-memory limit",
     "Raise the limit: ulimit -l unlimited, or LimitMEMLOCK=infinity in the service.",
     .also = "Cannot allocate memory|Operation not permitted"},
    {VERBS_ALLOCATIONS, BLAME_HARDWARE, "hca", HCA_MEANING, HCA_ADVICE,
     .also = "Input/output error|No such device"},
    {"ibv_reg_", BLAME_NETWORK, "rdma_setup",
     "no GPUDirect support, a low locked-memory limit or a faulty adapter",
     "Check that nvidia-peermem or DMA-BUF works, then ulimit -l and dmesg."},
    {VERBS_ALLOCATIONS, BLAME_NETWORK, "rdma_setup",
     "an RDMA setting that the adapter refuses, or a faulty adapter",
     "Compare the NCCL_IB_ settings with ibv_devinfo -v, and read dmesg."},
    {"async fatal event: |local catastrophic error", BLAME_HARDWARE, "hca", HCA_MEANING,
     HCA_ADVICE},
    /* A peer's bad request breaks a queue too. */
    {"async fatal event on QP|async fatal event on CQ|local work queue|event : CQ error",
     BLAME_NETWORK, "rdma_queue", "an RDMA queue broke, through either end's adapter or request",
     "Read dmesg at both ends, and check that PCIe ACS and the IOMMU allow GPUDirect."},
    {"only one link type", BLAME_SETTINGS, "link_layer",
     "NCCL was given both InfiniBand and RoCE ports",
     "Name ports of one link layer in NCCL_IB_HCA; ibstat shows each port's."},
    {"mixed local Net device counts", BLAME_NETWORK, "nic_count",
     "some hosts have fewer network devices than others",
     "Compare the hosts' ports with ibstat, and their NCCL_IB_HCA."},
    {"ibv_modify_qp", BLAME_NETWORK, "rdma_address",
     "a wrong GID index or port, or an unreachable fabric",
     "Compare NCCL_IB_GID_INDEX and NCCL_IB_HCA with show_gids and ibstat."},
    {"Got completion", BLAME_NETWORK, "rdma_transfer", TRANSFER_MEANING, TRANSFER_ADVICE},
    {"Got CQE with error|communicator encountered a fatal error", BLAME_NETWORK, "rdma_transfer",
     TRANSFER_MEANING, TRANSFER_ADVICE, .vague = true},
    {"async event", BLAME_NETWORK, "rdma_port", "an RDMA port went down", TRANSFER_ADVICE,
     .also = "port error", .vague = true},

    {"driver version is insufficient|unsupported display driver|forward compatibility was "
     "attempted|and this pgworker was built with CUDA|(libcuda.so.1) is not installed",
     BLAME_SETTINGS, "driver", "the driver is missing, or does not suit the CUDA libraries",
     "Install or update the NVIDIA driver. On a machine without a GPU, use --backend cpu."},
    {"busy or unavailable", BLAME_SETTINGS, "gpu_unavailable",
     "the GPU admits one process and has one, or needs a reset",
     "See the GPU's compute mode and processes with nvidia-smi."},
    {"the launch timed out", BLAME_SETTINGS, "watchdog",
     "the GPU drives a display, whose watchdog ends long kernels",
     "Stop the display server on that GPU."},
    {"uncorrectable ECC", BLAME_HARDWARE, CAUSE_ECC, "the GPU's memory is failing",
     "Drain the host, and read its Xid messages in dmesg."},
    {"uncorrectable NVLink", BLAME_NVLINK, CAUSE_NVLINK, "an NVLink is failing",
     "Drain the host, and read nvidia-smi nvlink --errorcounters."},
    {"peer GPU memory over nvlink|Cuda failure 226 ", BLAME_NVLINK, CAUSE_NVLINK,
     "an NVLink, or the GPU at its other end, is failing",
     "Read the Xid messages in dmesg on all hosts of the NVLink domain, and nvidia-smi nvlink "
     "--errorcounters."},
    {"illegal memory access|illegal instruction was encountered|misaligned address|"
     "hardware stack error|invalid program counter|not supported on global/shared address space|"
     "unspecified launch failure",
     BLAME_GPU_WORK, CAUSE_KERNEL_FAULT, GPU_WORK_MEANING, GPU_WORK_ADVICE},
    {"system not yet initialized", BLAME_SERVICE, "fabric_manager", "Fabric Manager is not running",
     "Start Fabric Manager (nvidia-fabricmanager), at the driver's version."},
    {"Check the IMEX channel", BLAME_SETTINGS, "imex_channel",
     "the job has no IMEX channel for NVLink between hosts",
     "Give the job a channel in /dev/nvidia-caps-imex-channels; NCCL_MNNVL_ENABLE=0 avoids the "
     "feature."},
    {"Check the IMEX", BLAME_SERVICE, "imex", "the IMEX service is down or lacks some hosts",
     "See nvidia-imex-ctl -N, and restart nvidia-imex; NCCL_MNNVL_ENABLE=0 avoids the feature."},
    {"NVLink SHARP", BLAME_NETWORK, "nvls", "a fault in Fabric Manager or an NVSwitch",
     "Restart nvidia-fabricmanager; NCCL_NVLS_ENABLE=0 avoids the feature."},

    {"Failed to CUDA host alloc|Failed to malloc|Cannot allocate memory", BLAME_REQUEST,
     "host_memory", HOST_MEMORY_MEANING, HOST_MEMORY_ADVICE},
    {"out of memory", BLAME_REQUEST, "host_memory", HOST_MEMORY_MEANING, HOST_MEMORY_ADVICE,
     .also = "cudaHostAlloc|cudaMallocHost|cudaHostRegister"},
    /* CUDA says the same of pinned main memory, and NCCL's next line then tells. */
    {"out of memory", BLAME_REQUEST, "gpu_memory", GPU_MEMORY_MEANING, GPU_MEMORY_ADVICE,
     .also = "Cuda failure|cudaError", .vague = true},
    /* These follow any error of CUDA's, so the line before them comes first. */
    {"Failed to CUDA calloc|Failed to CUDA malloc", BLAME_REQUEST, "gpu_memory", GPU_MEMORY_MEANING,
     GPU_MEMORY_ADVICE, .vague = true},

    {"Mismatched NCCL version", BLAME_NETWORK, "nccl_version",
     "the hosts load different NCCL libraries",
     "Load the same NCCL everywhere; --nccl PATH chooses it."},
    {"message truncated|collective mismatch error", BLAME_NETWORK, "message_size",
     "the ranks differ in count, type or NCCL settings",
     "Run the same versions, with the same NCCL settings, on every host."},
    {"has already checked in", BLAME_NETWORK, "rank_numbers", "one rank number is used twice",
     "Check the rank variables that the launcher sets."},
    {"mismatch in info from procs|mismatch in rank count", BLAME_NETWORK, "rank_numbers",
     "the ranks disagree on the size of the job",
     "Check the rank variables that the launcher sets."},
    {"No route to host", BLAME_NETWORK, "unreachable",
     "a firewall, or an interface that peers cannot reach",
     "Check routes and firewalls between the hosts, and NCCL_SOCKET_IFNAME."},
    {"Network is unreachable|Network is down", BLAME_NETWORK, "unreachable",
     "a link that is down, or a missing route",
     "Check links and routes between the hosts, and NCCL_SOCKET_IFNAME."},
    {"exceeded error retry count|Connect: exceeded retries|Connect: exceeded timeouts|"
     "Connection refused",
     BLAME_NETWORK, "unreachable", "a firewall, a wrong interface or a dead peer",
     "Allow TCP between the hosts on every port, and check NCCL_SOCKET_IFNAME."},
    {"closed by remote peer|remote process exited|the peer is gone|Connection reset|Broken pipe",
     BLAME_PEER, "peer", "a peer died or gave up first"},
    {"timed out", BLAME_PEER, "peer", "a peer never answered"},
};

/* NCCL warns of these and carries on, or they only come of tidying up. */
static const char HARMLESS[] =
    "non-fatal async event|Got async event|GID table changed|unused for now|stale CQE|"
    "greater than the maximum allowed|old driver, disabling|unlink shared memory|"
    "munmap of shared memory";

static bool holds_any(const char *text, const char *alternatives)
{
    char *copy = xstrdup(alternatives), *rest = copy;
    bool found = false;
    while (rest && !found)
        found = strcasestr(text, strsep(&rest, "|")) != NULL;
    free(copy);
    return found;
}

const struct known_error *known_error_find(const char *text)
{
    for (size_t i = 0; text && i < COUNT_OF(known_errors); i++) {
        const struct known_error *known = &known_errors[i];
        if (holds_any(text, known->fragment) && (!known->also || holds_any(text, known->also)))
            return known;
    }
    return NULL;
}

const struct known_error *known_error_of_code(enum error_code code)
{
    static const struct known_error by_code[] = {
        [ERROR_LIMIT] = {NULL, BLAME_SETTINGS, "limit", LIMIT_MEANING, LIMIT_ADVICE},
        [ERROR_TIMEOUT] = {NULL, BLAME_PEER, "peer", "a peer never answered"},
        [ERROR_PEER] = {NULL, BLAME_PEER, "peer", "a peer died or gave up first"},
        [ERROR_NETWORK] =
            {NULL, BLAME_NETWORK, "unreachable", "a firewall, a missing route or a dead peer",
             "Check links, routes and firewalls between the hosts, and NCCL_SOCKET_IFNAME."},
        [ERROR_DEVICE] = {NULL, BLAME_GPU_WORK, CAUSE_KERNEL_FAULT, GPU_WORK_MEANING,
                          GPU_WORK_ADVICE},
    };
    return code < COUNT_OF(by_code) && by_code[code].cause ? &by_code[code] : NULL;
}

/* How much a warning says of the cause, from the least. */
enum worth {
    WORTH_NOTHING,
    WORTH_UNKNOWN,
    WORTH_PEER,
    WORTH_VAGUE,
    WORTH_SPECIFIC,
    WORTH_HARDWARE, /* a device's own report explains the errors around it */
};

static enum worth worth_of(const char *warning)
{
    const struct known_error *known = known_error_find(warning);
    if (!known)
        return holds_any(warning, HARMLESS) ? WORTH_NOTHING : WORTH_UNKNOWN;
    if (known->blame == BLAME_PEER)
        return WORTH_PEER;
    if (known->blame == BLAME_HARDWARE)
        return WORTH_HARDWARE;
    return known->vague ? WORTH_VAGUE : WORTH_SPECIFIC;
}

/* Of equals, the first is nearest to the cause. */
const char *known_error_best_warning(const struct strings *warnings)
{
    const char *best = NULL;
    enum worth most = WORTH_NOTHING;
    for (size_t i = 0; i < warnings->count; i++) {
        enum worth worth = worth_of(warnings->at[i]);
        if (worth > most)
            best = warnings->at[i];
        most = MAX_OF(most, worth);
    }
    return best;
}

/* A name is the word after `before`, if that word holds `mark`. */
struct name_pattern {
    const char *before;
    char mark;
};

static void append_name(struct buf *out, const char *label, const char *text,
                        const struct name_pattern *pattern)
{
    for (; text && pattern->before; pattern++) {
        const char *name = strstr(text, pattern->before);
        if (!name)
            continue;
        name += strlen(pattern->before);
        size_t length = strcspn(name, " ,");
        if (pattern->mark && !memchr(name, pattern->mark, length))
            continue;
        length = MIN_OF(length, strcspn(name, "<"));
        if (length > 0 && length <= LONGEST_NAME) {
            buf_printf(out, "; %s is %.*s", label, (int)length, name);
            return;
        }
    }
}

void known_error_explain(struct buf *out, const struct known_error *known, const char *text)
{
    /* NCCL writes an address as HOST<PORT>, and a port as DEVICE:NUMBER. */
    static const struct name_pattern peers[] = {{"peer ", '<'},       {"connect to ", '<'},
                                                {"Connect to ", '<'}, {"recv from ", '<'},
                                                {"send to ", '<'},    {NULL}};
    static const struct name_pattern adapters[] = {
        {" hca "}, {" on dev ", ':'}, {"NET/IB : ", ':'}, {NULL}};
    buf_printf(out, ", which usually means %s", known->meaning);
    append_name(out, "the peer", text, peers);
    append_name(out, "the HCA", text, adapters);
}
