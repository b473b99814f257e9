/* The little of NVML that we use. It comes with the driver and its header does not, so it is
 * declared here and loaded at run time. Every call returns NVML_OK or a reason. */
#pragma once

#include "proto/util/base.h"

struct nvml_device;
struct nvml_events;

enum {
    NVML_OK = 0,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_GPU_IS_LOST = 15,
    NVML_RESET_REQUIRED = 16,

    NVML_CORRECTED_ERRORS = 0,
    NVML_UNCORRECTED_ERRORS = 1,
    NVML_SINCE_RESET = 0,
    NVML_EXCLUSIVE_PROCESS = 3,
    NVML_MAX_NVLINKS = 36,
    NVML_NVLINK_ACTIVE = 1,
    NVML_NVLINK_ASLEEP = 2,
    NVML_TEXT_SIZE = 96,
    NVML_CLOCK_SM = 1,
    NVML_TEMPERATURE_GPU = 0,
    NVML_EVENT_XID = 8,

    NVML_FIELD_PCIE_REPLAYS = 94,
    NVML_FIELD_PCIE_ROLLOVERS = 95,
    NVML_FIELD_NVLINK_REPLAYS = 161,
    NVML_FIELD_NVLINK_RECOVERIES = 162,
    NVML_FIELD_NVLINK_CRC_ERRORS = 163,
    NVML_FIELD_NVLINK_STATE = 165,
    NVML_FIELD_PCIE_FATAL_ERRORS = 180,
    NVML_FIELD_NVLINK5_BAD_PACKETS = 208,
    NVML_FIELD_NVLINK5_RECOVERIES = 213,
    NVML_FIELD_NVLINK5_FAILED_RECOVERIES = 214,
    NVML_FIELD_RECOVERY_ACTION = 230,
    NVML_VALUE_UNSIGNED_LONG = 2, /* from this type to the next, a value is wide */
    NVML_VALUE_LONG_LONG = 4,

    NVML_FABRIC_NOT_SUPPORTED = 0,
    NVML_FABRIC_COMPLETED = 3,
    NVML_HEALTH_DEGRADED_BANDWIDTH = 0, /* these two are shifts */
    NVML_HEALTH_ROUTE_UNHEALTHY = 4,
    NVML_HEALTH_BAD = 1,
    NVML_REMOTE_GPU = 0,
    NVML_REMOTE_SWITCH = 2,
};

struct nvml_pci {
    char short_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
};

struct nvml_process {
    unsigned pid;
    unsigned long long memory; /* all ones if unknown */
    unsigned gpu_instance, compute_instance;
};

struct nvml_memory {
    unsigned version; /* NVML_MEMORY_VERSION, going in */
    unsigned long long total, reserved, free, used;
};

#define NVML_MEMORY_VERSION ((unsigned)sizeof(struct nvml_memory) | 2U << 24)

struct nvml_utilization {
    unsigned gpu, memory; /* percent */
};

struct nvml_fabric {
    unsigned version; /* NVML_FABRIC_VERSION, going in */
    unsigned char cluster_uuid[16];
    int status; /* counts only once the state is NVML_FABRIC_COMPLETED */
    unsigned clique;
    unsigned char state;
    unsigned health; /* fields of two bits, in which 1 is bad and 2 is good */
};

#define NVML_FABRIC_VERSION ((unsigned)sizeof(struct nvml_fabric) | 2U << 24)

struct nvml_field {
    unsigned id, scope; /* going in */
    long long timestamp, latency;
    int type, result;
    union {
        unsigned narrow;
        unsigned long long wide;
    } value;
};

struct nvml_event {
    struct nvml_device *device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
};

/* A call that the driver lacks answers NVML_NOT_SUPPORTED. */
struct nvml {
    int (*init)(void);
    int (*shutdown)(void);
    int (*driver_version)(char *text, unsigned size);
    int (*count)(unsigned *count);
    int (*by_index)(unsigned index, struct nvml_device **device);
    int (*by_uuid)(const char *uuid, struct nvml_device **device);
    int (*by_pci)(const char *address, struct nvml_device **device);
    int (*name)(struct nvml_device *device, char *text, unsigned size);
    int (*uuid)(struct nvml_device *device, char *text, unsigned size);
    int (*serial)(struct nvml_device *device, char *text, unsigned size);
    int (*vbios)(struct nvml_device *device, char *text, unsigned size);
    int (*pci)(struct nvml_device *device, struct nvml_pci *pci);
    int (*mig_mode)(struct nvml_device *device, unsigned *current, unsigned *pending);
    int (*compute_mode)(struct nvml_device *device, unsigned *mode);
    int (*ecc_errors)(struct nvml_device *device, int kind, int period, unsigned long long *count);
    int (*remapped_rows)(struct nvml_device *device, unsigned *corrected, unsigned *uncorrected,
                         unsigned *pending, unsigned *failed);
    int (*retirement_pending)(struct nvml_device *device, unsigned *pending);
    int (*clock_events)(struct nvml_device *device, unsigned long long *reasons);
    int (*clock)(struct nvml_device *device, int domain, unsigned *megahertz);
    int (*max_clock)(struct nvml_device *device, int domain, unsigned *megahertz);
    int (*power)(struct nvml_device *device, unsigned *milliwatts);
    int (*power_limit)(struct nvml_device *device, unsigned *milliwatts);
    int (*default_power_limit)(struct nvml_device *device, unsigned *milliwatts);
    int (*temperature)(struct nvml_device *device, int sensor, unsigned *celsius);
    int (*pcie_generation)(struct nvml_device *device, unsigned *generation);
    int (*pcie_width)(struct nvml_device *device, unsigned *lanes);
    int (*pcie_max_width)(struct nvml_device *device, unsigned *lanes);
    int (*fields)(struct nvml_device *device, int count, struct nvml_field *fields);
    int (*nvlink_state)(struct nvml_device *device, unsigned link, unsigned *active);
    int (*nvlink_remote_type)(struct nvml_device *device, unsigned link, int *type);
    int (*nvlink_remote_pci)(struct nvml_device *device, unsigned link, struct nvml_pci *pci);
    int (*fabric)(struct nvml_device *device, struct nvml_fabric *fabric);
    int (*pcie_max_generation)(struct nvml_device *device, unsigned *generation);
    int (*compute_capability)(struct nvml_device *device, int *major, int *minor);
    int (*processes)(struct nvml_device *device, unsigned *count, struct nvml_process *list);
    int (*mps_processes)(struct nvml_device *device, unsigned *count, struct nvml_process *list);
    int (*memory)(struct nvml_device *device, struct nvml_memory *memory);
    int (*utilization)(struct nvml_device *device, struct nvml_utilization *utilization);
    int (*events_create)(struct nvml_events **events);
    int (*events_register)(struct nvml_device *device, unsigned long long types,
                           struct nvml_events *events);
    int (*events_wait)(struct nvml_events *events, struct nvml_event *event, unsigned milliseconds);
    int (*events_free)(struct nvml_events *events);
};

/* False where there is no library. It does not call `init`, which may hang. */
bool nvml_load(struct nvml *nvml);
/* False where there is no driver. Otherwise call `shutdown` when done. */
bool nvml_open(struct nvml *nvml);
/* Whether the link can carry data; one that is asleep wakes to do so. */
int nvml_nvlink_up(const struct nvml *nvml, struct nvml_device *device, unsigned link,
                   unsigned *up);
