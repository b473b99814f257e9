#include "proto/plan/backends.h"

enum backend_id {
    BACKEND_CUDA,
    BACKEND_CPU,
    BACKEND_COUNT
};

const char *const backend_names[BACKEND_COUNT + 1] = {
    [BACKEND_CUDA] = "cuda", [BACKEND_CPU] = "cpu"};

static const bool on_gpus[BACKEND_COUNT] = {[BACKEND_CUDA] = true};

bool backend_on_gpus(const char *name)
{
    int id = name_index(backend_names, name);
    return id >= 0 && on_gpus[id];
}
