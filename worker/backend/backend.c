#include "worker/backend/backend.h"

#include "worker/backend/cpu/cpu.h"
#ifdef HAVE_CUDA
#include "worker/backend/cuda/cuda.h"
#endif

static const struct {
    const char *name;
    const struct backend *backend;
} backends[] = {
#ifdef HAVE_CUDA
    {"cuda", &cuda_backend},
#else
    {"cuda", NULL},
#endif
    {"cpu", &cpu_backend},
    {NULL, NULL},
};

const struct backend *backend_find(const char *name, struct error *err)
{
    for (size_t i = 0; backends[i].name; i++) {
        if (!streq(name, backends[i].name))
            continue;
        if (!backends[i].backend)
            error_set(err, "this pgworker was built without CUDA: rebuild it with a CUDA toolkit "
                           "and NCCL's header, or use --backend cpu");
        return backends[i].backend;
    }
    error_unknown(err, "backend", name, backends, sizeof backends[0]);
    return NULL;
}
