/* What one test of a GPU itself found: a row of compute, memory, copies or burn. */
#pragma once

#include "proto/model/gpu_load.h"

enum gpu_test {
    GPU_TEST_BF16,
    GPU_TEST_FP32,
    GPU_TEST_FP8,
    GPU_TEST_MEMORY,
    GPU_TEST_TO_DEVICE,
    GPU_TEST_TO_HOST,
    GPU_TEST_PEER,       /* it read another GPU's memory */
    GPU_TEST_ALL_REDUCE, /* of a group, which its first rank stands for */
    GPU_TEST_COUNT,
};

/* Ends with NULL. */
extern const char *const gpu_test_names[];

static inline bool gpu_test_multiplies(enum gpu_test test)
{
    return test <= GPU_TEST_FP8;
}

static inline bool gpu_test_copies_to_host(enum gpu_test test)
{
    return test == GPU_TEST_TO_DEVICE || test == GPU_TEST_TO_HOST;
}

static inline const char *gpu_test_unit(enum gpu_test test)
{
    return gpu_test_multiplies(test) ? "TFLOP/s" : "GB/s";
}

enum gpu_check {
    GPU_CHECK_REPEAT,   /* a product against the first of the same matrices */
    GPU_CHECK_CHECKSUM, /* an exact product against its factors */
    GPU_CHECK_PATTERN,  /* memory against what was written to it */
    GPU_CHECK_PEERS,    /* the digest of products against like GPUs' */
};

/* Ends with NULL. */
extern const char *const gpu_check_names[];

/* Zeroed is none. All but `count` describe the first. */
struct wrong_words {
    int64_t count;
    enum gpu_check check;
    int64_t iteration, offset; /* the offset in bytes */
    uint64_t expected, actual;
};

/* Zeroed is unknown. Who made it says whether it owns its texts. */
struct gpu_measurement {
    enum gpu_test test;
    int rank, peer; /* in the run; the peer only for GPU_TEST_PEER */
    char *model;
    char *untested; /* why the test could not be made */

    double speed;    /* in the test's unit */
    double duration; /* for which it was loaded, in seconds */
    double elapsed;  /* since a burn began */
    int64_t bytes;   /* of one matrix, copy or call */

    int multiprocessors; /* that the process may use */
    bool limited;        /* MPS keeps it from the others */
    double memory_peak;  /* GB/s, from the memory's clock and bus */
    double memory_size;  /* bytes */
    struct gpu_load load;

    /* GPUs of one model that name one library and algorithm must give one digest of their products.
     */
    char *library, *algorithm, *digest;
    int64_t checked; /* bytes */
    struct wrong_words wrong;
};

cJSON *gpu_measurement_to_json(const struct gpu_measurement *measurement, const char *host);
/* Takes any JSON at all, and is false unless it names a test. The result owns its texts. */
bool gpu_measurement_from_json(const cJSON *row, struct gpu_measurement *measurement);
struct gpu_measurement gpu_measurement_copy(const struct gpu_measurement *measurement);
void gpu_measurement_free(struct gpu_measurement *measurement);
