/* Ranges of addresses in CIDR notation. */
#pragma once

#include <netinet/in.h>

#include "proto/util/error.h"

/* An IPv4 range is held as the IPv6 range that it maps to. */
struct network {
    struct in6_addr base;
    int bits;
};

/* "10.0.0.0/8", "fd00::/64", or one address. */
int network_parse(const char *text, struct network *network, struct error *err);
bool network_contains(const struct network *network, const struct sockaddr *peer);
