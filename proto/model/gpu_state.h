/* What the driver says of one GPU's health. */
#pragma once

#include "proto/model/gpu_load.h"

/* Any task's worker may send rows of these. All count from the run's start, or for a load from the
 * step's, so a row that is repeated changes nothing. */
#define GPU_STATES_TABLE "gpu_states"
#define GPU_LOADS_TABLE "gpu_loads"

enum {
    GPU_ADDRESS_SIZE = 16,
    GPU_TEXT_SIZE = 64,
};

/* What can be wrong with a GPU itself. Of two that are as severe, the earlier is the cause. */
enum gpu_fault {
    GPU_FAULT_LOST,
    GPU_FAULT_MISSING,
    GPU_FAULT_POWER,
    GPU_FAULT_REMAP_FAILED,
    GPU_FAULT_ECC,
    GPU_FAULT_FIRMWARE,
    GPU_FAULT_RECOVERY,
    GPU_FAULT_REMAP_PENDING,
    GPU_FAULT_COUNT,
};

/* Where a host's workers differ, the later holds. */
enum gpu_presence {
    GPU_UNSEEN,
    GPU_HIDDEN,     /* on the bus, and kept from the worker on purpose */
    GPU_UNLISTED,   /* the driver has it and the worker may open it, yet NVML does not show it */
    GPU_DRIVERLESS, /* on the bus, and no driver has taken it */
    GPU_PRESENT,
    GPU_LOST,
};

/* NVML's numbers, plus one. */
enum gpu_recovery {
    RECOVERY_UNKNOWN,
    RECOVERY_NONE,
    RECOVERY_RESET,
    RECOVERY_REBOOT,
    RECOVERY_DRAIN_P2P,
    RECOVERY_DRAIN_AND_RESET,
    RECOVERY_IMEX_DOMAIN,
    RECOVERY_BUS_RESET,
    RECOVERY_SYSTEM_REBOOT,
    RECOVERY_COUNT,
};

enum gpu_fabric {
    FABRIC_NONE,
    FABRIC_HEALTHY,
    FABRIC_DEGRADED,
    FABRIC_UNHEALTHY,
    FABRIC_REFUSED,
    FABRIC_UNREGISTERED,
};

enum gpu_counter {
    GPU_CORRECTED_ECC,
    GPU_PCIE_REPLAYS,
    GPU_PCIE_ROLLOVERS,
    GPU_PCIE_FATAL_ERRORS,
    GPU_NVLINK_REPLAYS,
    GPU_NVLINK_BAD_PACKETS,
    GPU_NVLINK_RECOVERIES,
    GPU_NVLINK_FAILED_RECOVERIES,
    GPU_COUNTER_COUNT,
};

/* All end with NULL. */
extern const char *const gpu_recovery_names[];
extern const char *const gpu_fabric_names[];
extern const char *const gpu_counter_names[];

/* Zeroed is unknown, and so is each field. */
struct gpu_state {
    char pci[GPU_ADDRESS_SIZE]; /* empty for one that is too far gone to tell */
    char model[GPU_TEXT_SIZE], serial[GPU_TEXT_SIZE];
    enum gpu_presence presence;
    bool unallocated; /* the worker was not given it */
    bool mig;

    enum gpu_recovery recovery;
    bool has_ecc;
    int64_t uncorrected_ecc; /* since its last reset */
    bool remap_pending, remap_failed;

    bool links_read; /* so that the next four are known */
    int nvlinks, nvlinks_up;
    bool nvswitch; /* its links lead to switches */
    enum gpu_fabric fabric;

    int64_t rises[GPU_COUNTER_COUNT];
    double seconds; /* over which they rose */

    /* Of its host. */
    int host_gpus;   /* of this model on the PCI bus, whoever may use them, less those missing */
    bool bus_hidden; /* so that is NVML's count, and known only outside an allocation */
    char machine[GPU_TEXT_SIZE];
    bool kernel_log; /* can be read */
};

/* Gives "0000:1a:00" for any spelling of a PCI address at the start of `text`, which may be NULL.
 * Otherwise false, and an empty address. */
bool gpu_address_parse(const char *text, char address[GPU_ADDRESS_SIZE]);
/* Whether it is gone, or its memory or the driver's verdict is bad. */
bool gpu_state_is_faulty(const struct gpu_state *state);

cJSON *gpu_state_to_json(const struct gpu_state *state);
/* Takes any JSON at all. */
struct gpu_state gpu_state_from_json(const cJSON *json);
/* A row of GPU_LOADS_TABLE, which gpu_load_from_json reads. */
cJSON *gpu_state_load_row(const struct gpu_state *state, const struct gpu_load *load);
