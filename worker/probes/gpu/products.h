/* Matrix products of one type, timed and checked. */
#pragma once

#include "worker/probes/gpu/meter.h"

struct products {
    struct meter *meter;
    struct tally tally;
    struct product *product;
    struct matrix a, b, result;
    void *references[2]; /* what the two orders of the factors gave at first */
    uint64_t *sums;      /* on the device, one for each column */
    uint64_t done;
    struct product_method method;
    char digest[17];
};

/* 0, with the reason in `err`, if the library, the device or its free memory cannot do the test.
 * Otherwise it has made the first products and their digest. `side` may be 0 for the usual one. */
int products_open(struct products *products, struct meter *meter, enum gpu_test test, size_t side,
                  struct error *err);
void products_close(struct products *products);

/* Repeats them, and compares each with the first. */
int products_repeat(struct products *products, int64_t duration, struct error *err);
/* Overwrites the factors, so nothing can be repeated after it. */
int products_check_exact(struct products *products, struct error *err);
