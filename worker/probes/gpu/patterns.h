/* Patterns over most of a device's free memory. */
#pragma once

#include "worker/probes/gpu/meter.h"

struct patterns {
    struct meter *meter;
    struct tally tally; /* its speed is that of writing them */
    uint64_t **chunks;
    size_t chunk_count, chunk_bytes;
    uint64_t sweeps;
};

/* Takes that fraction of what is free now. */
int patterns_open(struct patterns *patterns, struct meter *meter, double fraction,
                  struct error *err);
void patterns_close(struct patterns *patterns);
/* Writes all of it, and then reads all of it. Every second sweep inverts the one before. */
int patterns_sweep(struct patterns *patterns, struct error *err);
