/* The host's side of our own all-reduce: the memory that ranks share, and the shape of launches. */
#pragma once

#include "worker/backend/backend.h"

extern const struct peer_ops cuda_peers;

/* Why the site's settings keep GPUs out of each other's memory, or NULL. */
const char *cuda_peer_access_ban(void);
