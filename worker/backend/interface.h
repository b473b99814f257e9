/* NCCL's rule for choosing the network interface of its sockets. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "proto/util/error.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct interface {
    char name[IF_NAMESIZE];
    char address[INET6_ADDRSTRLEN];
    union socket_address socket_address; /* the same, with port 0 */
};

/* `selection` is written as NCCL_SOCKET_IFNAME: name prefixes between commas, after an optional
 * ^ (all but these) and an optional = (whole names). */
bool interface_matches(const char *selection, const char *name);
/* The first running interface with an address that `selection` matches. Without a selection (NULL
 * or empty): ib*, else any but docker*, lo and virbr*, else those. Obeys NCCL_SOCKET_FAMILY. */
int interface_select(const char *selection, struct interface *chosen, struct error *err);
/* The interface that has this numeric address. */
int interface_of_address(const char *address, struct interface *chosen, struct error *err);
