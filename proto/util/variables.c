#include "proto/util/variables.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/util/text.h"

/* clang-format off */
const char *const tuning_variables[] = {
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

/* The others that NCCL 2.21 to 2.30 and its tools read, less the prefix. NCCL_SOCKET_MAGIC is left
 * out, since it admits a peer. */
static const char *const nccl_variables[] = {
    "ALLGATHERV_ENABLE", "ALLOC_P2P_NET_LL_BUFFERS", "ASYNC_ERROR_HANDLING", "BLOCKING_WAIT",
    "CHECKS_DISABLE", "CHECK_MODE", "CHUNK_SIZE", "COLLNET_NODE_THRESHOLD", "COMM_BLOCKING",
    "COMM_ID", "COMM_SHRINK_SHARE_RESOURCES", "COMM_SPLIT_SHARE_RESOURCES", "CONF_FILE",
    "CONNECT_ROUND_MAX_PEERS", "CREATE_THREAD_CONTEXT", "DEBUG_FILE", "DEBUG_TIMESTAMP_FORMAT",
    "DEBUG_TIMESTAMP_LEVELS", "DEV_API_JIT", "DISABLE_MEM_MANAGER", "ELASTIC_BUFFER_REGISTER",
    "ENABLE_VERSION_CHECK", "ENV_PLUGIN", "GDAKI_USE_RELIABLE_DB", "GDRCOPY_ENABLE",
    "GDRCOPY_FIFO_ENABLE", "GDRCOPY_FLUSH_ENABLE", "GDRCOPY_SYNC_ENABLE", "GDR_FLUSH_DISABLE",
    "GIN_ENABLE", "GIN_ERROR_QUERY_SEC", "GIN_GDAKI_MAX_DEST_RD_ATOMIC",
    "GIN_GDAKI_MAX_QP_RD_ATOMIC", "GIN_GDAKI_NIC_HANDLER", "GIN_GDAKI_QP_DEPTH", "GIN_IB_TC",
    "GIN_NCONNECTIONS", "GIN_PLUGIN", "GIN_PLUGIN_REF_COUNT", "GIN_PROXY_QUEUE_SIZE", "GIN_TYPE",
    "GRAPH_DUMP_FILE", "GRAPH_DUMP_FILE_RANK", "GRAPH_FILE", "GRAPH_HELPER_DISABLE",
    "GRAPH_MIXING_SUPPORT", "GRAPH_STREAM_ORDERING", "GROUP_CUDA_STREAM", "HOME", "HOSTID",
    "IBVERBS_LIB", "IB_CUDA_SUPPORT", "IB_DATA_DIRECT", "IB_DEVICE_PCI_ORDER", "IB_MERGE_VFS",
    "IB_MQP_RETRY_ALL", "IB_MQP_RETRY_CNT", "IB_MQP_RETRY_SLEEP_MSEC", "IB_OOO_RQ",
    "IB_PREPOST_RECEIVE_WORK_REQUESTS", "IB_QUERY_PORT_SPEED", "IB_RECEIVER_SIDE_MATCHING_SCHEME",
    "IB_RESILIENCY_PORT_FAILOVER", "IB_RESILIENCY_PORT_FAILOVER_MAX_ATTEMPTS",
    "IB_RESILIENCY_PORT_FAILOVER_PROBE_DELAY", "IB_RESILIENCY_PORT_RECOVERY",
    "IB_RESILIENCY_PORT_RECOVERY_ACK_TIMEOUT",
    "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_BATCH_INTERVAL",
    "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_BATCH_SIZE",
    "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_SEQUENCE_SIZE",
    "IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_TIMEOUT", "IB_RESILIENCY_PORT_RECOVERY_ATTEMPTS_MAX",
    "IB_RESILIENCY_PORT_RECOVERY_START_DELAY", "IB_RETURN_ASYNC_EVENTS",
    "IB_ROUTABLE_FLID_GID_INDEX", "IB_SUBNET_AWARE_ROUTING", "IB_SUBNET_PREFIX_LEN",
    "IB_WARN_RAIL_LOCAL", "IGNORE_COLLNET_MISMATCH", "IGNORE_DISABLED_P2P", "IGNORE_NET_MISMATCH",
    "INCLUDE_DIR", "IPC_USE_ABSTRACT_SOCKET", "L1_SHARED_MEMORY_CARVEOUT", "LAUNCH_RACE_FATAL",
    "LEGACY_CUDA_REGISTER", "LIB_DIR", "LL128_C2C", "LL_THRESHOLD", "LSA_TEAM_SIZE", "MAX_NRINGS",
    "MEM_SYNC_DOMAIN", "MIN_NRINGS", "MLOPART_RDMA_ENABLE", "MNNVL_CLIQUE_ID", "MNNVL_CROSS_CLIQUE",
    "MNNVL_RAIL_PER_HOST", "MNNVL_SCATTER_NETS_ENABLE", "MNNVL_UUID", "MULTI_RANK_GPU_ENABLE",
    "MULTI_SEGMENT_REGISTER", "NETDEVS_POLICY", "NET_DISABLE_INTRA", "NET_FORCE_FLUSH",
    "NET_FORCE_MERGE", "NET_GDR_MLOPART", "NET_MERGE_LEVEL", "NET_MERGE_POLICY",
    "NET_OPTIONAL_RECV_COMPLETION", "NET_OVERHEAD", "NET_PLUGIN", "NET_PLUGIN_REF_COUNT",
    "NUM_RMA_CTX", "NVB_PRECONNECT", "NVLINK_UTIL_CENTRIC_SCHED_ENABLE", "NVLSTREE_MAX_CHUNKSIZE",
    "NVLS_NCHANNELS", "NVTX_DISABLE", "P2P_EPOCH_ENABLE", "P2P_MAX_PEERS", "P2P_PER_CHANNEL_NET_BW",
    "P2P_READ_ENABLE", "P2P_SCHEDULE_GROUP_SIZE", "P2P_USE_CUDA_MEMCPY", "PAT_ENABLE",
    "PROFILER_PLUGIN", "PROGRESS_APPENDOP_FREQ", "PROXY_APPEND_BATCH_SIZE", "PROXY_CPUSET",
    "PROXY_DUMP_SIGNAL", "PROXY_PROFILE", "RAS_ADDR", "RAS_TIMEOUT_FACTOR",
    "REPORT_CONNECT_PROGRESS", "RMA_DISABLE", "RMA_PLUGIN", "RMA_PLUGIN_REF_COUNT",
    "RMA_PROXY_DUMP_SIGNAL", "RMA_PROXY_QUEUE_SIZE", "ROOT", "SET_CPU_STACK_SIZE", "SET_STACK_SIZE",
    "SET_THREAD_NAME", "SHADOW_MEMPOOL_MAX_SIZE", "SHM_LOCALITY", "SHM_MEMCPY_MODE",
    "SHM_USE_CUDA_MEMCPY", "SINGLE_PROC_MEM_REG_ENABLE", "SINGLE_RING_THRESHOLD", "SOCKET_INLINE",
    "SOCKET_MIN_TASKSIZE", "SOCKET_POLL_TIMEOUT_MSEC", "SOCKET_RCVBUF", "SOCKET_SNDBUF",
    "SYM_CE_THRESHOLD", "SYM_CTAS", "SYM_GIN_KERNELS_ENABLE", "SYM_KERNEL", "SYM_NOWIN_ENABLE",
    "SYM_REUSE_SYSMEM_HANDLES", "SYM_RS_GIN_CHUNK_SIZE", "SYM_TMA_ENABLE", "TESTS_MIN_BW",
    "TESTS_SPLIT", "TESTS_SPLIT_MASK", "THREAD_THRESHOLDS", "TOPO_DUMP_FILE", "TOPO_DUMP_FILE_RANK",
    "TOPO_FILE", "TOPO_SPLIT_MLOPART", "TREE_THRESHOLD", "TUNER_PLUGIN", "UID_STAGGER_RATE",
    "UID_STAGGER_THRESHOLD", "UNPACK_DOUBLE_NCHANNELS", "VERSION", "WARN_ENABLE_DEBUG_INFO",
    "WIN_STRIDE", "WORK_ARGS_BYTES", "WORK_FIFO_BYTES", "WORK_FIFO_DEPTH",
    NULL,
};

static const char *const other_variables[] = {
    /* CUDA */
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_PATH", "CUDA_VERSION",
    "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "CUDA_CACHE_DISABLE", "CUDA_CACHE_PATH",
    "CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "NVIDIA_IMEX_CHANNELS",
    /* Fabrics */
    "FI_PROVIDER", "FI_PROVIDER_PATH", "FI_LOG_LEVEL", "FI_EFA_USE_DEVICE_RDMA", "FI_EFA_FORK_SAFE",
    "FI_EFA_USE_HUGE_PAGE", "FI_EFA_SET_CUDA_SYNC_MEMOPS", "FI_EFA_ENABLE_SHM_TRANSFER",
    "FI_MR_CACHE_MONITOR", "FI_CXI_DISABLE_HOST_REGISTER", "FI_CXI_DEFAULT_CQ_SIZE",
    "OFI_NCCL_PROTOCOL", "RDMAV_FORK_SAFE", "UCX_TLS", "UCX_NET_DEVICES", "UCX_IB_GID_INDEX",
    "UCX_LOG_LEVEL", "UCX_MEMTYPE_CACHE", "GLOO_SOCKET_IFNAME",
    /* Launchers */
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "NODE_RANK",
    "MASTER_ADDR", "MASTER_PORT", "JOB_COMPLETION_INDEX", "OMP_NUM_THREADS", "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_SIZE", "PMI_RANK", "PMI_SIZE", "PMIX_RANK", "PMIX_HOSTNAME",
    "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "SLURM_JOB_ID", "SLURM_JOBID", "SLURM_STEP_ID",
    "SLURM_JOB_PARTITION", "SLURM_CLUSTER_NAME", "SLURM_JOB_NODELIST", "SLURM_NODELIST",
    "SLURM_STEP_NODELIST", "SLURM_JOB_NUM_NODES", "SLURM_NNODES", "SLURM_NTASKS",
    "SLURM_STEP_NUM_TASKS", "SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE", "SLURM_PROCID",
    "SLURM_LOCALID", "SLURM_NODEID", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_CPUS_PER_TASK",
    "SLURM_SUBMIT_HOST", "SLURM_TOPOLOGY_ADDR", "SLURMD_NODENAME", "SSH_CLIENT", "SSH_CONNECTION",
    /* Paths and the session */
    "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "HOME",
    "PWD", "OLDPWD", "TMPDIR", "SHELL", "SHLVL", "USER", "LOGNAME", "HOSTNAME", "LANG", "LC_ALL",
    "TERM", "TZ", "_", "PGSTORE_SERVER", "PGSTORE_POOL",
    /* Errors, which programs print in the form of a variable */
    "errno", "CUDA_ERROR",
    NULL,
};

static const char *const fields[] = {
    /* ssh's options */
    "AddressFamily", "BatchMode", "BindAddress", "CertificateFile", "CheckHostIP", "Compression",
    "ConnectTimeout", "ConnectionAttempts", "ControlMaster", "ControlPath", "ControlPersist",
    "ForwardAgent", "GSSAPIAuthentication", "GlobalKnownHostsFile", "HostKeyAlias", "HostName",
    "IdentitiesOnly", "IdentityAgent", "IdentityFile", "LogLevel", "PasswordAuthentication", "Port",
    "PreferredAuthentications", "ProxyCommand", "ProxyJump", "PubkeyAuthentication", "RequestTTY",
    "SendEnv", "ServerAliveCountMax", "ServerAliveInterval", "SetEnv", "StrictHostKeyChecking",
    "User", "UserKnownHostsFile",
    /* Parts of the options of mpirun, srun and container runtimes */
    "PE", "slots", "map_cpu", "map_gpu", "type", "source", "src", "target", "dst", "destination",
    "device", "memlock", "nofile", "stack",
    /* Fields of NCCL's messages that are not numbers */
    "name", "status", "opcode", "operation", "provider", "pciPath", "reliable_db", "events",
    "set_ece", "query_ece", "req_type",
    NULL,
};

/* Long options of launchers and container runtimes, less the dashes and with - for _. */
static const char *const launcher_options[] = {
    /* srun, and pyxis */
    "account", "chdir", "constraint", "container-image", "container-mounts", "container-name",
    "container-workdir", "cpu-bind", "cpus-per-gpu", "cpus-per-task", "distribution", "error",
    "exclude", "exclusive", "export", "gpu-bind", "gpus", "gpus-per-node", "gpus-per-task", "gres",
    "gres-flags", "hint", "job-name", "jobid", "mem", "mem-bind", "mem-per-cpu", "mem-per-gpu",
    "mpi", "network", "nodefile", "nodelist", "nodes", "ntasks", "ntasks-per-gpu",
    "ntasks-per-node", "output", "partition", "qos", "reservation", "segment", "switches", "time",
    "wait",
    /* mpirun */
    "bind-to", "host", "hostfile", "hosts", "machinefile", "map-by", "np", "ppn", "prefix",
    "rank-by", "wdir",
    /* torchrun */
    "log-dir", "master-addr", "master-port", "max-restarts", "nnodes", "node-rank",
    "nproc-per-node", "rdzv-backend", "rdzv-endpoint", "rdzv-id",
    /* Containers and Kubernetes */
    "bind", "cap-add", "device", "entrypoint", "env", "env-file", "image", "ipc", "mount", "name",
    "namespace", "net", "overrides", "runtime", "shm-size", "ulimit", "user", "volume", "workdir",
    /* prlimit and numactl */
    "cpunodebind", "membind", "memlock", "nofile", "nproc",
    NULL,
};

static const char *const log_fields[] = {
    "time", "ts", "timestamp", "level", "lvl", "severity", "msg", "message", "error", "err",
    "reason", "caller", "func", "file", "logger", "component", "module", "signal",
    NULL,
};
/* clang-format on */

bool variable_is_harmless(const char *name)
{
    static const char prefix[] = "NCCL_";
    if (name_index(tuning_variables, name) >= 0)
        return true;
    return starts_with(name, prefix) ? name_index(nccl_variables, name + strlen(prefix)) >= 0
                                     : name_index(other_variables, name) >= 0;
}

bool variable_is_known_field(const char *name)
{
    /* ssh ignores case, but USER or NAME is a variable. */
    bool capitals = !strpbrk(name, "abcdefghijklmnopqrstuvwxyz");
    for (const char *const *field = fields; *field; field++)
        if ((capitals ? strcmp : strcasecmp)(*field, name) == 0)
            return true;
    return false;
}

bool variable_is_launcher_option(const char *name)
{
    char option[32];
    text_copy(option, sizeof option, name + strspn(name, "-"));
    for (char *c = option; (c = strchr(c, '_'));)
        *c = '-';
    return *name == '-' && name_index(launcher_options, option) >= 0;
}

bool variable_is_log_field(const char *name)
{
    return name_index(log_fields, name) >= 0;
}

static bool contains_any(const char *text, const char *const *parts)
{
    while (*parts && !strstr(text, *parts))
        parts++;
    return *parts != NULL;
}

bool variable_names_credential(const char *name)
{
    static const char *const signs[] = {
        "TOKEN_", "SECRET", "PASSW",         "PASSPHRASE", "PASS_",    "PWD_",    "KEY_",  "KEYS_",
        "CRED",   "AUTH_",  "AUTHORIZATION", "COOKIE",     "PRIVATE",  "WEBHOOK", "_DSN_", "_JWT_",
        "_PAT_",  "_PIN_",  "_PW_",          "OTP_",       "PASSCODE", NULL,
    };
    static const char *const exceptions[] = {
        "_FILE_$", "_PATH_$", "_DIR_$",   "_SOCK_$",  "BYPASS",
        "_PKEY_",  "_RKEY_",  "FIFORKEY", "FIFOLKEY", NULL,
    };
    /* "--api-key" becomes "___API_KEY_$", so that the tables can speak of a word's two ends. */
    char *words = xasprintf("_%s_$", name);
    for (char *c = words; *c; c++)
        *c = (char)(strchr("-.", *c) ? '_' : toupper((unsigned char)*c));
    bool credential = contains_any(words, signs) && !contains_any(words, exceptions);
    free(words);
    return credential && !variable_is_harmless(name);
}
