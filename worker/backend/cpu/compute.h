/* What kernels do on a GPU. All memory is aligned for its type. */
#pragma once

#include "worker/backend/backend.h"

void compute_fill(void *memory, size_t count, const struct pattern *pattern);
void compute_verify(const void *memory, size_t count, const struct pattern *pattern,
                    struct mismatches *found);

/* A reduction over `size` ranks, with NCCL's arithmetic. */
struct arithmetic {
    enum data_type type;
    enum reduction reduction;
    int size;
};

/* out = partial with one more rank's input. `partial` is NULL for the first rank's; `out` may be
 * either of the two. */
void compute_reduce(const struct arithmetic *how, void *out, const void *partial, const void *input,
                    size_t count);
/* Turns the partial result of all ranks into the result, in place. */
void compute_finish(const struct arithmetic *how, void *partial, size_t count);
