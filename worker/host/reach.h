/* Whether hosts can open TCP connections to each other, the way NCCL's ranks first meet. */
#pragma once

#include "proto/util/json.h"
#include "worker/backend/interface.h"

/* Listens on the interface, and adds to `contact` what a peer needs to call. Returns the socket, to
 * be closed once all have called; it need not accept them. */
int reach_listen(const struct interface *interface, cJSON *contact, struct error *err);

struct reach_call {
    const cJSON *contact; /* from another host's reach_listen */
    bool reached;
    struct error why_not;
    int fd; /* private */
};

/* Makes all the calls at once. */
void reach_call_all(struct reach_call *calls, size_t count, int64_t deadline);
