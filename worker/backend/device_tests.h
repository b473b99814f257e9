/* What the tests of a device itself need from its backend. As in backend.h, calls that take a
 * stream only enqueue. */
#pragma once

#include "worker/backend/backend.h"

struct product;

/* Words of 64 bits that depend on their place: word i is number `first + i` of sequence `seed`. */
struct word_pattern {
    uint64_t seed, first;
    bool inverted;
};

/* A mismatch's position is the number of its word. */
struct memory_test_ops {
    int (*fill)(uint64_t *words, size_t count, struct word_pattern pattern, struct stream *stream,
                struct error *err);
    int (*verify)(const uint64_t *words, size_t count, struct word_pattern pattern,
                  struct mismatches *found, struct stream *stream, struct error *err);
    int (*compare)(const uint64_t *words, const uint64_t *expected, size_t count,
                   uint64_t iteration, struct mismatches *found, struct stream *stream,
                   struct error *err);

    /* Host memory that the device copies to and from by itself. */
    void *(*allocate_pinned)(size_t bytes, struct error *err);
    void (*release_pinned)(void *memory);

    /* Device memory that the host's other ranks can read, given its handle. They unmap it before
     * it is released. */
    void *(*allocate_exported)(size_t bytes, unsigned char handle[PEER_HANDLE_SIZE],
                               struct error *err);
    void (*release_exported)(void *memory, const unsigned char handle[PEER_HANDLE_SIZE]);
    void *(*map)(const unsigned char handle[PEER_HANDLE_SIZE], size_t bytes, struct error *err);
    void (*unmap)(void *memory, size_t bytes);
};

/* Square, with each row in one piece. */
struct matrix {
    enum data_type type;
    size_t side;
    void *memory;
};

enum matrix_values {
    MATRIX_RANDOM,   /* bell-shaped, with all their bits in use, as a model's weights are */
    MATRIX_INTEGERS, /* so small that their products are exact in float, in any order of summing */
};

/* On one model of GPU, one method always gives the same bits. */
struct product_method {
    char library[32], algorithm[128];
};

struct matrix_ops {
    /* Fails, with the reason, where the library is missing or lacks the types. */
    struct product *(*product_create)(enum data_type factors, enum data_type result, size_t side,
                                      struct product_method *method, struct error *err);
    void (*product_destroy)(struct product *product);
    /* Element (i, j) of the result is row i of `a` times row j of `b`. */
    int (*multiply)(struct product *product, const void *a, const void *b, void *result,
                    struct stream *stream, struct error *err);

    int (*fill)(struct matrix matrix, enum matrix_values values, uint64_t seed,
                struct stream *stream, struct error *err);
    /* Adds to each of `sums` its column, with row i weighted by row_weight(seed, i) and each
     * element counted as its checksum_value. */
    int (*sum_columns)(struct matrix matrix, uint64_t seed, uint64_t *sums, struct stream *stream,
                       struct error *err);
};
