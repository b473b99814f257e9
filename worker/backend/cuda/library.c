#include "worker/backend/cuda/library.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/util/text.h"
#include "worker/backend/cuda/codes.h"
#include "worker/backend/cuda/debug_log.h"
#include "worker/backend/nccl_file.h"
#include "worker/backend/symbols.h"

#define SYMBOL(name) "nccl" #name, offsetof(struct nccl, name)

#define REMOTE_ERROR ((ncclResult_t)6) /* ncclRemoteError, since NCCL 2.13 */

struct nccl nccl;

static const struct symbol symbols[] = {
    {SYMBOL(GetErrorString)},
    {SYMBOL(GetUniqueId)},
    {SYMBOL(CommInitRank)},
    {SYMBOL(CommGetAsyncError)},
    {SYMBOL(CommAbort)},
    {SYMBOL(CommDestroy)},
    {SYMBOL(GroupStart)},
    {SYMBOL(GroupEnd)},
    {SYMBOL(AllReduce)},
    {SYMBOL(ReduceScatter)},
    {SYMBOL(Reduce)},
    {SYMBOL(Send)},
    {SYMBOL(Recv)},
    {SYMBOL(AllGather)},
    {SYMBOL(Broadcast)},
    {SYMBOL(GetLastError), true},
    {SYMBOL(MemAlloc), true},
    {SYMBOL(MemFree), true},
    {SYMBOL(CommRegister), true},
    {SYMBOL(CommDeregister), true},
    {SYMBOL(CommWindowRegister), true},
    {SYMBOL(CommWindowDeregister), true},
    {SYMBOL(AlltoAll), true},
    {SYMBOL(Gather), true},
    {SYMBOL(Scatter), true},
};

static const struct {
    const char *name;
    int since_minor; /* of NCCL 2 */
} features[] = {
    [NCCL_HAS_BASICS] = {"pgstore", 10},
    [NCCL_HAS_REGISTRATION] = {"registering buffers", 19},
    [NCCL_HAS_FP8] = {"an 8-bit floating type", 24},
    [NCCL_HAS_WINDOWS] = {"registering symmetric buffers", 27},
    [NCCL_MOVES_FP8_ANYWHERE] = {"an 8-bit floating type below compute capability 9.0", 28},
};

/* Below a prefix. A wheel comes first, as it does for PyTorch. */
static const char *const layouts[] = {
    "",
    "/lib/python3*/site-packages/nvidia/nccl/lib/" NCCL_SONAME,
    "/" NCCL_SONAME,
    "/lib/" NCCL_SONAME,
    "/lib64/" NCCL_SONAME,
};

static const char *const prefix_variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX", "NCCL_HOME"};

static bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool find_below(const char *prefix, char path[PATH_MAX])
{
    if (!prefix || !*prefix)
        return false;
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        glob_t matches;
        snprintf(path, PATH_MAX, "%s%s", prefix, layouts[i]);
        if (glob(path, 0, NULL, &matches) == 0)
            text_copy(path, PATH_MAX, matches.gl_pathv[0]);
        globfree(&matches);
        if (is_file(path))
            return true;
    }
    return false;
}

static void *open_library(const char *wanted, struct error *err)
{
    char path[PATH_MAX];
    if (wanted && !find_below(wanted, path)) {
        error_set(err, "--nccl %s: no such file, nor a folder with " NCCL_SONAME, wanted);
        return NULL;
    }
    if (wanted)
        return nccl_file_open(path, err);
    for (size_t i = 0; i < COUNT_OF(prefix_variables); i++)
        if (find_below(getenv(prefix_variables[i]), path))
            return nccl_file_open(path, err);

    struct error cause;
    void *library = nccl_file_open(NULL, &cause);
    if (library)
        return library;
    error_set(err, "%s; name it with --nccl PATH", cause.text);
    return find_below(BUILD_NCCL_PREFIX, path) ? nccl_file_open(path, err) : NULL;
}

int nccl_load(const char *path, struct error *err)
{
    static const struct symbol_table table = {"NCCL", symbols, COUNT_OF(symbols)};
    void *library = open_library(path, err);
    if (!library || symbols_bind(library, &table, &nccl, err) < 0)
        return -1;
    if (!nccl_file_describe(library, &nccl.file))
        return error_set(err, "not a usable NCCL: it tells no version");
    return nccl_require(NCCL_HAS_BASICS, err);
}

int nccl_require(enum nccl_feature feature, struct error *err)
{
    if (nccl.file.version_code >= 20000 + features[feature].since_minor * 100)
        return 0;
    return error_set(err, "%s needs NCCL 2.%d or later, and %s is %s", features[feature].name,
                     features[feature].since_minor, nccl.file.path, nccl.file.version);
}

int nccl_check(ncclResult_t result, const char *what, struct error *err)
{
    if (result == ncclSuccess)
        return 0;
    /* The summary ends with advice to turn on the warning that follows it here. */
    const char *summary = nccl.GetErrorString(result), *advice = strstr(summary, " (run with");
    int length = advice ? (int)(advice - summary) : (int)strlen(summary);
    const char *warning = nccl.GetLastError ? nccl.GetLastError(NULL) : "";
    /* The warning is the process's latest, which only these two results are sure to have left. */
    bool quotes = result == ncclSystemError || result == ncclUnhandledCudaError;
    enum error_code code = result == REMOTE_ERROR ? ERROR_PEER
                           : quotes               ? code_of_nccl_warning(warning)
                                                  : ERROR_OTHER;
    error_coded(err, code, "%s: %.*s%s%s", what, length, summary, *warning ? ": " : "", warning);
    debug_log_flush();
    return -1;
}
