/* NCCL's rule for choosing the network interface of its sockets. */
#pragma once

#include <ifaddrs.h>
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
    int prefix_length;
    unsigned flags; /* IFF_RUNNING and so on */
};

/* False for an entry of getifaddrs without an IP address. */
bool interface_describe(const struct ifaddrs *entry, struct interface *interface);
/* `selection` is written as NCCL_SOCKET_IFNAME: name prefixes between commas, after an optional
 * ^ (all but these) and an optional = (whole names). */
bool interface_matches(const char *selection, const char *name);
/* The first running interface with an address that `selection` matches. Without a selection (NULL,
 * or under two characters): ib*, else any but docker*, lo and virbr*, else those. Obeys
 * NCCL_SOCKET_FAMILY. */
int interface_select(const char *selection, struct interface *chosen, struct error *err);
/* The same, as that version of NCCL does; 0 is the latest. Before 2.28.3 it takes interfaces that
 * are not running, and virbr* like any other. */
int interface_select_as(int nccl_version, const char *selection, struct interface *chosen,
                        struct error *err);
/* The interface that has this numeric address. */
int interface_of_address(const char *address, struct interface *chosen, struct error *err);
