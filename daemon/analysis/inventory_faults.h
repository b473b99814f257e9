/* What a host lacks that the baseline had. inventory_report.c makes findings of it. */
#pragma once

#include "proto/model/host_specs.h"

enum aspect {
    ASPECT_GPU_COUNT,
    ASPECT_GPU_MODEL,
    ASPECT_GPU_MEMORY,
    ASPECT_NVLINKS,
    ASPECT_GPU_PCIE,
    ASPECT_PORTS,
    ASPECT_LINK_LAYER,
    ASPECT_PORT_PCIE,
    ASPECT_HIDDEN_PORTS,
    ASPECT_VERSIONS, /* and one more for each further host_version */
    ASPECT_COUNT = ASPECT_VERSIONS + VERSION_COUNT,
};

/* How well a difference shows that the host is broken, from the least. */
enum fault_weight {
    WEIGHT_NONE,
    WEIGHT_NOTE,
    WEIGHT_WARNING,
    WEIGHT_UNPROVED, /* it fails, but something outside the host may be the cause */
    WEIGHT_PROOF,
};

/* Of all that differs in one aspect, only the weightiest is kept. */
struct inventory_fault {
    bool compared;
    enum fault_weight weight;
    struct buf clauses;
    struct strings parts; /* the addresses of GPUs, or the names of adapters */
};

struct inventory_faults {
    const char *host;
    const struct host_spec *now, *before;
    bool replaces;                   /* `before` is that of similar hosts, and not its own */
    const struct map *loaded_widths; /* of PCIe links, as int *, by "HOST/ADDRESS"; may be NULL */
    struct inventory_fault of[ASPECT_COUNT];
};

/* `part` may be NULL. */
void inventory_fault_add(struct inventory_fault *fault, enum fault_weight weight, const char *part,
                         const char *format, ...) PRINTF_LIKE(4);
/* Leaves it with no fault. */
void inventory_faults_clear(struct inventory_faults *faults);

/* The checks, in inventory_gpus.c and inventory_ports.c. */
void inventory_judge_gpus(struct inventory_faults *faults);
void inventory_judge_ports(struct inventory_faults *faults);
