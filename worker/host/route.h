/* Where the kernel would send a packet. */
#pragma once

#include "proto/util/json.h"
#include "worker/backend/interface.h"

/* Adds "route" if traffic to `target` does not leave by `own`: the name of the interface that it
 * takes, or "none". */
void route_describe(const struct interface *own, const union socket_address *target, cJSON *row);
/* Whether traffic from the interface's own address to `target` leaves by that interface. */
bool route_leaves_by(const struct interface *own, const union socket_address *target);
