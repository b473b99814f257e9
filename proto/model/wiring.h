/* What a rank's GPU is connected to, as its own host sees it. */
#pragma once

#include "proto/util/json.h"

/* What lies between two PCI devices, nearest first. */
enum pci_distance {
    PCI_UNKNOWN,
    PCI_SWITCH,      /* only PCIe switches */
    PCI_HOST_BRIDGE, /* a CPU */
    PCI_SOCKETS,     /* the link between two CPUs */
};

enum {
    WIRING_MAX_NUMBER = 256,
    WIRING_MAX_TEXT = 127,
};

/* Zeroed is unknown, and so is each field. It owns its texts. Rates are those of the line, in GB/s
 * one way. */
struct wiring {
    char *model;    /* of the GPU */
    int slot;       /* its place among all of the host's GPUs, used or not, from 1 */
    int slot_count; /* how many of those the host sees */
    char *domain;   /* names the NVLink domain that it shares with other hosts */
    char *cpus;     /* the nearest: "0-55,112-167" */

    /* These are numbered from 1, within the host. */
    int nvlink_group; /* GPUs of one group reach each other over NVLink */
    int pci_switch, socket;

    int nvlink_peers; /* the GPUs among which its links are divided; 0 behind an NVSwitch */
    double nvlink_rate, pcie_rate;

    char *nic, *nic_guid; /* the nearest RDMA device, as a topology_port names it */
    char *nic_model;
    enum pci_distance nic_distance;
    double nic_rate; /* this GPU's share of the nearest ports that are up */

    /* As the host was built, even if NCCL_IB_HCA leaves NICs out or they are down. */
    char *near_nics; /* all that are as near as any: "mlx5_0,mlx5_1" */
    double built_nic_rate;
};

struct wiring wiring_copy(const struct wiring *wiring);
void wiring_free(struct wiring *wiring);

/* Leaves out what is unknown. */
cJSON *wiring_to_json(const struct wiring *wiring);
/* Borrows the texts. Takes any JSON at all: what is beyond the limits above is unknown. */
struct wiring wiring_from_json(const cJSON *json);
