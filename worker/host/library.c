#include "worker/host/library.h"

#include "worker/backend/nccl_file.h"

int library_identify(const char *path, struct library_info *info, struct error *err)
{
    void *handle = nccl_file_open(path, err);
    if (!handle)
        return -1;
    if (!nccl_file_describe(handle, info))
        return error_set(err, "%s is not NCCL: it tells no version", path ? path : NCCL_SONAME);
    return 0;
}
