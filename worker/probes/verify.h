/* Checking a collective's output on the device, against data that differs by rank, position and
 * iteration. All of it works on slot 0 of the bench's buffers. */
#pragma once

#include "worker/probes/bench.h"

/* False where the library promises nothing: alltoall and sendrecv in place. */
bool verify_applies(const struct bench_call *call);
/* Enqueues the filling of the input, and the overwriting of what an earlier call left as output. */
int verify_prepare(struct bench_state *bench, const struct bench_call *call, uint64_t iteration,
                   struct error *err);
/* Waits for the stream, counts the wrong elements, and reports the first few bad calls. */
int verify_output(struct bench_state *bench, const struct bench_call *call, uint64_t iteration,
                  int64_t *wrong, struct error *err);
