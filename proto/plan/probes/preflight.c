#include "proto/plan/probes/specs.h"

static const struct param_spec params[] = {
    {"peers", PARAM_INTEGER, "4", 0, 256, .help = "how many other hosts each host calls",
     .role = ROLE_EFFORT},
    {"connect_timeout", PARAM_DURATION, "4s", 0.01, 600, .help = "how long it waits for them",
     .role = ROLE_INCIDENTAL},
    {"as_cuda", PARAM_FLAG, "false",
     .help = "on the cpu backend, judge the GPUs as if the ranks were going to use them"},
    {NULL},
};

/* clang-format off */
static const struct column_spec rank_columns[] = {
    {"rank"}, {"hostname"}, {"local_rank"}, {"launcher"}, {"launcher_rank"},
    {"cuda_visible_devices"}, {"nccl_version"}, {"nccl_path"}, {"driver"}, {"gpu_count"},
    {"interface"}, {"address"}, {"address_scope"}, {"interfaces"}, {"daemon_interface"},
    {"loopback_name"},
    {"rdma_ports"}, {"rdma_up"}, {"rdma_rates"}, {"rdma_total", "Gb/s"}, {"rdma_down"},
    {"memlock", "B"}, {"shm_free", "B"}, {"shm_size", "B"}, {"settings"}, {"settings_files"},
    {"load_error"}, {"gpu_error"}, {"interface_error"},
    {"memlock_exempt"}, {"privileged"}, {"nofile_soft"}, {"nofile_hard"}, {"settings_faults"},
    {"rdma_selected"}, {"gid_kind"}, {"gid_empty"}, {"gid_best"}, {"peer_memory"},
    {"subnet"}, {"addresses"}, {"mtu", "B"}, {"no_carrier"},
    {"kernel_hostname"}, {"boot_id"}, {"network_namespace"}, {"mac"},
    {"cpu_list"}, {"cpus"}, {"cpus_allocated"}, {"cpus_online"}, {"rdma_openable"},
    {NULL},
};

static const struct column_spec gpu_columns[] = {
    {"rank"}, {"hostname"}, {"ordinal"}, {"name"}, {"uuid"}, {"pci"}, {"lost"},
    {"uncorrected_ecc"}, {"remap_pending"}, {"remap_failed"}, {"throttling"},
    {"pcie_width"}, {"pcie_max_width"}, {"nvlinks"}, {"nvlinks_up"}, {"other_job"},
    {"nvlink_fabric"}, {"serial"}, {"mig"}, {"recovery_action"},
    {NULL},
};

static const struct column_spec port_columns[] = {
    {"hostname"}, {"port"}, {"pci"}, {"state"}, {"up"}, {"link_layer"}, {"rate", "Gb/s"},
    {"netdev"}, {"mtu", "B"}, {"pcie_width"}, {"pcie_max_width"}, {"pcie_speed", "GT/s"},
    {NULL},
};
/* clang-format on */

static const struct column_spec path_columns[] = {
    {"from"},
    {"to"},
    {"to_rank"},
    {"address"},
    {"reached"},
    {"error"},
    {"route"},
    {"packet_passed", "B"},
    {"packet_lost", "B"},
    {"via"},
    {NULL},
};

static const struct column_spec summary_columns[] = {
    {"property", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"value", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"hosts", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct table_spec tables[] = {
    {"preflight_ranks", TABLE_ROWS, rank_columns},
    {"preflight_gpus", TABLE_ROWS, gpu_columns},
    {"preflight_paths", TABLE_ROWS, path_columns},
    {"preflight_ports", TABLE_ROWS, port_columns},
    {"preflight_summary", TABLE_FIGURES, summary_columns, "what the hosts have"},
    {NULL},
};

const struct probe_spec preflight_spec = {
    .name = "preflight",
    .summary = "compare libraries, settings, networks, limits and GPU health before NCCL starts",
    .params = params,
    .tables = tables,
    .without_device = true,
};
