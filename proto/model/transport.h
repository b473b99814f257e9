/* The words in which ranks say what NCCL sent a task's data through. */
#pragma once

#include <stdbool.h>

/* A rank on a GPU may send a row of it in any task. */
#define TRANSPORT_TABLE "transport"
#define TRANSPORT_SOCKETS "NET/Socket"

enum {
    MAX_INTERFACE_LIST = 256 /* bytes */
};

/* The best that a host's RDMA ports offered a rank that used sockets, from the least. */
enum rdma_offer {
    RDMA_NONE,
    RDMA_DOWN,
    RDMA_UNOPENABLE,
    RDMA_NO_FASTER,
    RDMA_FASTER,
};

/* Both end with NULL. The second has the variables that take the choice of network from NCCL. */
extern const char *const rdma_offer_names[];
extern const char *const transport_choices[];

/* Given the values of NCCL_NET and NCCL_IB_DISABLE, each NULL if unset: which of them does so, or
 * NULL. */
const char *transport_chosen_by(const char *net, const char *ib_disable);
/* Whether a list such as "mlx5_0:1,mlx5_1:1", which may be NULL, has the port. Where only one of
 * the two gives the port's number, the device decides. */
bool transport_lists_port(const char *list, const char *port);
