/* The interfaces of a host's RoCE ports, over which it calls the same ports of other hosts. */
#pragma once

#include "worker/host/reach.h"

struct rail_ends {
    struct rail_end *at;
    size_t count;
};

/* Listens on each that NCCL's `settings` allow, unless it is `skipped` or has no address, and adds
 * "rails" to `contact`: for each, by the name of its port, what a peer needs to call. */
struct rail_ends rail_ends_open(const cJSON *settings, const struct interface *skipped,
                                cJSON *contact);
void rail_ends_close(struct rail_ends *ends);
/* Appends a call for each port that the peer has too. They borrow from `ends` and `peer`. */
void rail_ends_add_calls(const struct rail_ends *ends, const cJSON *peer, struct reach_call **calls,
                         size_t *count);
