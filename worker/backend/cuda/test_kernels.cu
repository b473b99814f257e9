#include "worker/backend/cuda/test_kernels.h"

#include "worker/backend/cuda/launch.cuh"
#include "worker/backend/test_data.h"

constexpr unsigned ROW_GROUPS = 64;

static __device__ uint64_t add_atomically(uint64_t *sum, uint64_t value)
{
    return atomicAdd(reinterpret_cast<unsigned long long *>(sum), value);
}

static __global__ void pgstore_fill_words(uint64_t *words, size_t count,
                                          struct word_pattern pattern)
{
    for (size_t i = first_index(); i < count; i += gridDim.x * THREADS)
        words[i] = pattern_word(pattern, i);
}

/* Each word is read once, so what is reported is what was seen. */
template <typename Expected>
static __device__ void check_words(const uint64_t *words, size_t count, Expected expected_at,
                                   uint64_t iteration, uint64_t first, struct mismatches *found)
{
    uint64_t wrong = 0, index = 0, expected = 0, actual = 0;
#pragma unroll 4
    for (size_t i = first_index(); i < count; i += gridDim.x * THREADS) {
        uint64_t should_be = expected_at(i), is = words[i];
        if (is != should_be && wrong++ == 0) {
            index = i;
            expected = should_be;
            actual = is;
        }
    }
    if (wrong > 0 && add_atomically(&found->count, wrong) == 0)
        note_wrong_word(found, iteration, first + index, expected, actual);
}

static __global__ void pgstore_verify_words(const uint64_t *words, size_t count,
                                            struct word_pattern pattern, struct mismatches *found)
{
    auto expected_at = [=](size_t i) { return pattern_word(pattern, i); };
    check_words(words, count, expected_at, pattern.seed, pattern.first, found);
}

static __global__ void pgstore_compare_words(const uint64_t *words, const uint64_t *expected,
                                             size_t count, uint64_t iteration,
                                             struct mismatches *found)
{
    auto expected_at = [=](size_t i) { return expected[i]; };
    check_words(words, count, expected_at, iteration, 0, found);
}

static __global__ void pgstore_fill_matrix(struct matrix matrix, enum matrix_values values,
                                           uint64_t seed)
{
    for (size_t i = first_index(); i < matrix.side * matrix.side; i += gridDim.x * THREADS)
        element_store(matrix.type, matrix.memory, i, matrix_element(matrix.type, values, seed, i));
}

static __global__ void pgstore_sum_columns(struct matrix matrix, uint64_t seed, uint64_t *sums)
{
    for (size_t column = first_index(); column < matrix.side; column += gridDim.x * THREADS) {
        uint64_t sum = 0;
        for (size_t row = blockIdx.y; row < matrix.side; row += ROW_GROUPS) {
            uint64_t bits = element_load(matrix.type, matrix.memory, row * matrix.side + column);
            sum += row_weight(seed, row) * checksum_value(matrix.type, bits);
        }
        add_atomically(&sums[column], sum);
    }
}

cudaError_t launch_fill_words(uint64_t *words, size_t count, struct word_pattern pattern,
                              cudaStream_t stream)
{
    return launch(pgstore_fill_words, blocks_for(count), THREADS, stream, words, count, pattern);
}

cudaError_t launch_verify_words(const uint64_t *words, size_t count, struct word_pattern pattern,
                                struct mismatches *found, cudaStream_t stream)
{
    return launch(pgstore_verify_words, blocks_for(count), THREADS, stream, words, count, pattern,
                  found);
}

cudaError_t launch_compare_words(const uint64_t *words, const uint64_t *expected, size_t count,
                                 uint64_t iteration, struct mismatches *found, cudaStream_t stream)
{
    return launch(pgstore_compare_words, blocks_for(count), THREADS, stream, words, expected, count,
                  iteration, found);
}

cudaError_t launch_fill_matrix(struct matrix matrix, enum matrix_values values, uint64_t seed,
                               cudaStream_t stream)
{
    return launch(pgstore_fill_matrix, blocks_for(matrix.side * matrix.side), THREADS, stream,
                  matrix, values, seed);
}

cudaError_t launch_sum_columns(struct matrix matrix, uint64_t seed, uint64_t *sums,
                               cudaStream_t stream)
{
    return launch(pgstore_sum_columns, dim3(blocks_for(matrix.side), ROW_GROUPS), THREADS, stream,
                  matrix, seed, sums);
}
