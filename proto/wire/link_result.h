/* How a client's connect, send or receive ended. */
#pragma once

enum link_result {
    LINK_REFUSED = -2, /* wrong key or protocol: trying again will not help */
    LINK_FAILED = -1,  /* unreachable, closed or garbled */
    LINK_OK = 0,
    LINK_TIMED_OUT = 1,
};
