/* Holds speeds against the prediction, which finds a fault that slows everyone alike. */
#pragma once

#include "daemon/analysis/prediction.h"
#include "proto/model/findings.h"

/* A collective that runs as a ring, or no slower. All is borrowed. */
struct ring_speed {
    const char *subject; /* "all_reduce", or "the fastest pair" */
    const struct ranks *ranks;
    double bytes, busbw;
    const cJSON *env;     /* what the step or round set; may be NULL */
    bool by_nics, by_tcp; /* some of its data is known to have gone that way */
    bool inside_leaf;     /* it is known to have crossed no uplink */
};

/* Sets `by_nics` and `by_tcp` from what NCCL's log says: "P2P/CUMEM,NET/IB". It may be NULL. */
void ring_speed_add_transport(struct ring_speed *speed, const char *transport);

/* What the hardware should give it: none if it crossed TCP. */
struct prediction underspeed_predict(const struct cluster *cluster, const struct ring_speed *speed);
/* What it reached of the prediction for calls of its size. NaN if it cannot be judged: there is no
 * prediction, its calls were too small, or its `env` may slow it on purpose. */
double underspeed_fraction(const struct cluster *cluster, const struct ring_speed *speed);
/* Adds a finding if that is far too little. Returns whether it could be judged. */
bool underspeed_report(const struct ring_speed *speed, struct findings *findings);
/* Keeps one such finding at most, and none that another finding explains. */
void underspeed_review(struct findings *findings);
/* Whether it names something that slows any ring of all ranks. */
bool underspeed_is_explained_by(const struct finding *finding);
