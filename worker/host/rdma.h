/* The host's RDMA ports, from sysfs. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/text.h"
#include "worker/host/attribute.h"

enum {
    MAX_RDMA_PORTS = 256
};

/* A text that sysfs does not give is empty, and such a number 0. */
struct rdma_port {
    char *folder; /* /sys/class/infiniband/DEVICE/ports/NUMBER */
    char *device;
    int number;
    char *name; /* "mlx5_0:1" */
    bool up;
    double rate;                     /* in Gb/s */
    char state[ATTRIBUTE_SIZE];      /* ACTIVE, DOWN, INIT and so on */
    char link_layer[ATTRIBUTE_SIZE]; /* InfiniBand, Ethernet, or for EFA Unknown */
    char netdev[ATTRIBUTE_SIZE];     /* the network interface that shares the port */
    char pci[ATTRIBUTE_SIZE];        /* the device's address */
};

struct rdma_ports {
    struct rdma_port *at;
    size_t count;
};

/* Up or not, in the order of their names. */
struct rdma_ports rdma_list_ports(void);
void rdma_ports_free(struct rdma_ports *ports);
/* Adds the devices that this process can open. False if there is no /dev/infiniband to try. */
bool rdma_list_openable(struct strings *devices);
/* `settings` are NCCL's. */
bool rdma_is_turned_off(const cJSON *settings);
/* `selection` is written as NCCL_IB_HCA, and selects all if it is empty. */
bool rdma_port_is_selected(const struct rdma_port *port, const char *selection);
/* How many ports are up, whatever the settings. */
int rdma_count_up(void);
