/* Whether hosts can open TCP connections to each other, the way NCCL's ranks first meet, and send
 * full-size packets on them. */
#pragma once

#include "proto/util/json.h"
#include "worker/backend/interface.h"

/* Listens on the interface, and adds to `contact` what a peer needs to call. Returns the socket, to
 * be closed once all have called; it need not accept them. */
int reach_listen(const struct interface *interface, cJSON *contact, struct error *err);

struct reach_call {
    const cJSON *contact;       /* from another host's reach_listen */
    const struct interface *by; /* to leave by, whatever the routes prefer; may be NULL */
    union socket_address target;
    bool reached;
    struct error why_not;
    /* The size in bytes of the largest IP packet that arrived, or 0; and that of a full one, if it
     * was lost on two connections. */
    int packet_passed, packet_lost;
};

/* Makes all the calls at once, and takes no longer than `patience`. */
void reach_call_all(struct reach_call *calls, size_t count, int64_t patience);
