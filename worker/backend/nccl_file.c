#include "worker/backend/nccl_file.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/buf.h"
#include "proto/util/text.h"
#include "worker/backend/symbols.h"

void *nccl_file_open(const char *path, struct error *err)
{
    /* Given a bare name, dlopen would search the system for it. */
    char absolute[PATH_MAX];
    if (path && realpath(path, absolute))
        path = absolute;
    void *handle = dlopen(path ? path : NCCL_SONAME, RTLD_LAZY);
    if (!handle)
        error_set(err, "cannot load NCCL: %s", dlerror());
    return handle;
}

bool nccl_file_describe(void *handle, struct library_info *info)
{
    int (*get_version)(int *code);
    Dl_info origin;
    int code;
    if (!symbols_bind_one(handle, "ncclGetVersion", (void *)&get_version) ||
        get_version(&code) != 0 || !dladdr((void *)get_version, &origin))
        return false;

    int major_unit = code < 10000 ? 1000 : 10000; /* the encoding changed with 2.9 */
    info->version_code = code;
    snprintf(info->version, sizeof info->version, "%d.%d.%d", code / major_unit,
             code % major_unit / 100, code % 100);
    if (!realpath(origin.dli_fname, info->path))
        text_copy(info->path, sizeof info->path, origin.dli_fname);
    return true;
}

char *nccl_log_path(const char *pattern, pid_t pid)
{
    struct buf path = {0};
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    for (const char *at = pattern; *at; at++) {
        bool expands = *at == '%' && at[1] && strchr("hp%", at[1]);
        at += expands;
        if (expands && *at == 'h')
            buf_append(&path, host, strcspn(host, "."));
        else if (expands && *at == 'p')
            buf_printf(&path, "%d", (int)pid);
        else
            buf_append(&path, at, 1);
    }
    return buf_take(&path);
}
