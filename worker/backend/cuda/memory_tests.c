#include "worker/backend/cuda/device_tests.h"
#include "worker/backend/cuda/peers.h"
#include "worker/backend/cuda/runtime.h"
#include "worker/backend/cuda/test_kernels.h"

_Static_assert(sizeof(cudaIpcMemHandle_t) <= PEER_HANDLE_SIZE, "a handle holds CUDA's");

static int fill(uint64_t *words, size_t count, struct word_pattern pattern, struct stream *stream,
                struct error *err)
{
    return cuda_check(launch_fill_words(words, count, pattern, as_cuda_stream(stream)),
                      "write a pattern", err);
}

static int verify(const uint64_t *words, size_t count, struct word_pattern pattern,
                  struct mismatches *found, struct stream *stream, struct error *err)
{
    return cuda_check(launch_verify_words(words, count, pattern, found, as_cuda_stream(stream)),
                      "check a pattern", err);
}

static int compare(const uint64_t *words, const uint64_t *expected, size_t count,
                   uint64_t iteration, struct mismatches *found, struct stream *stream,
                   struct error *err)
{
    return cuda_check(
        launch_compare_words(words, expected, count, iteration, found, as_cuda_stream(stream)),
        "compare", err);
}

static void *allocate_pinned(size_t bytes, struct error *err)
{
    void *memory = NULL;
    return cuda_check(cudaMallocHost(&memory, bytes), "cudaMallocHost", err) < 0 ? NULL : memory;
}

static void release_pinned(void *memory)
{
    if (memory)
        cudaFreeHost(memory);
}

static void *allocate_exported(size_t bytes, unsigned char handle[PEER_HANDLE_SIZE],
                               struct error *err)
{
    const char *ban = cuda_peer_access_ban();
    if (ban) {
        error_set(err, "%s", ban);
        return NULL;
    }
    cudaIpcMemHandle_t exported;
    void *memory = cuda_allocate(bytes, false, err);
    if (!memory || cuda_check(cudaIpcGetMemHandle(&exported, memory), "cudaIpcGetMemHandle", err)) {
        cuda_release(memory);
        return NULL;
    }
    memcpy(handle, &exported, sizeof exported);
    return memory;
}

static void release_exported(void *memory, const unsigned char handle[PEER_HANDLE_SIZE])
{
    cuda_release(memory);
}

static void *map(const unsigned char handle[PEER_HANDLE_SIZE], size_t bytes, struct error *err)
{
    cudaIpcMemHandle_t exported;
    void *memory = NULL;
    memcpy(&exported, handle, sizeof exported);
    cudaError_t result = cudaIpcOpenMemHandle(&memory, exported, cudaIpcMemLazyEnablePeerAccess);
    return cuda_check(result, "cudaIpcOpenMemHandle", err) < 0 ? NULL : memory;
}

static void unmap(void *memory, size_t bytes)
{
    cudaIpcCloseMemHandle(memory);
}

const struct memory_test_ops cuda_memory_tests = {
    .fill = fill,
    .verify = verify,
    .compare = compare,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .allocate_exported = allocate_exported,
    .release_exported = release_exported,
    .map = map,
    .unmap = unmap,
};
