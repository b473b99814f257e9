/* How many bytes this process's TCP sockets have received, whichever library owns them. It opens
 * no descriptor, so it works at the limit too. */
#pragma once

#include "proto/util/base.h"

struct socket_count {
    uint64_t identity, bytes;
};

/* Zeroed is new. */
struct traffic_counter {
    struct socket_count *sockets; /* by descriptor, as last seen */
    size_t count;
    uint64_t total;
    bool retransmitted; /* at some sample, a socket was retransmitting after a timeout */
};

/* Never falls, though it misses what a socket got between the last sample and being closed. Stays 0
 * where the kernel does not count. */
uint64_t traffic_sample(struct traffic_counter *traffic);
void traffic_free(struct traffic_counter *traffic);
