/* How the ranks of a new communicator learn one another's addresses. As with NCCL, the id names a
 * listener in the process that made it, which must go on to be rank 0, and serves once. */
#pragma once

#include "worker/backend/backend.h"
#include "worker/backend/cpu/socket.h"

int bootstrap_make_id(const struct interface *interface, unsigned char id[COMM_ID_SIZE],
                      struct error *err);
uint64_t bootstrap_secret(const unsigned char id[COMM_ID_SIZE]);
/* Blocks until all ranks have called it, and fills in every rank's listener. */
int bootstrap_gather(const unsigned char id[COMM_ID_SIZE], const struct hello *self,
                     union socket_address *listeners, int64_t deadline, struct error *err);
