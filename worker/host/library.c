#include "worker/host/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/text.h"

/* The library stays loaded: NCCL registers exit handlers. */
int library_identify(const char *path, struct library_info *info, struct error *err)
{
    const char *name = path ? path : "libnccl.so.2";
    char *full = path ? realpath(path, NULL) : NULL; /* dlopen would search for a bare name */
    void *library = dlopen(full ? full : name, RTLD_LAZY | RTLD_LOCAL);
    free(full);
    if (!library)
        return error_set(err, "cannot load NCCL: %s", dlerror());

    void *symbol = dlsym(library, "ncclGetVersion");
    int (*get_version)(int *) = (int (*)(int *))symbol;
    Dl_info place;
    int code;
    if (!symbol || get_version(&code) != 0 || !dladdr(symbol, &place))
        return error_set(err, "%s is not NCCL: it tells no version", name);

    int major_unit = code < 10000 ? 1000 : 10000; /* the encoding changed with 2.9 */
    info->version_code = code;
    snprintf(info->version, sizeof info->version, "%d.%d.%d", code / major_unit,
             code % major_unit / 100, code % 100);
    if (!realpath(place.dli_fname, info->path))
        text_copy(info->path, sizeof info->path, place.dli_fname);
    return 0;
}
