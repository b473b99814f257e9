/* How the host looks from its own network stack. */
#pragma once

#include "proto/util/json.h"
#include "worker/backend/interface.h"

/* Whether the address is of use beyond the host and its cable: "routable", "link-local" or
 * "loopback". */
const char *network_address_scope(const union socket_address *address);
/* Adds "interfaces": the running ones that have a routable address, as "eth0,ib0". */
void network_describe_interfaces(cJSON *row);
/* Adds "interface", "address", "address_scope", "subnet", "mtu", "no_carrier" if so, and
 * "addresses": all of the interface's routable ones, between commas. */
void network_describe_choice(const struct interface *chosen, cJSON *row);
/* Adds "mtu", if there is such an interface. */
void network_describe_mtu(const char *interface, cJSON *row);
/* Adds "loopback_name", as "gpu03 to 127.0.1.1", if /etc/hosts maps `name` or the hostname so. */
void network_describe_own_name(const char *name, cJSON *row);
