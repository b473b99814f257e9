/* The bus bandwidth that a ring should reach, from the rates of its hardware. */
#pragma once

#include "proto/model/cluster.h"

enum ring_link {
    RING_NVLINK,
    RING_PCIE,
    RING_RDMA,
};

struct prediction {
    double busbw;             /* in GB/s, for very large calls; 0 if there is none */
    enum ring_link narrowest; /* what sets the pace */
    bool firm;                /* no CPU is on the way, whose pace no line rate tells */
    double idle;              /* the part of busbw that needs NICs that are down or left out */
};

/* None on the cpu backend, on shared GPUs, or where the wiring is unknown. With `by_nics`, hosts
 * use their NICs even inside an NVLink domain. */
struct prediction prediction_for(const struct cluster *cluster, const struct ranks *ranks,
                                 bool by_nics);
/* The share of it that is left to calls of this size on that many ranks. */
double prediction_share_at(const struct prediction *prediction, size_t ranks, double bytes);
/* In seconds: what an all-reduce on that many ranks takes however fast the links are. */
double prediction_latency(size_t ranks);
