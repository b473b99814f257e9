#include "worker/backend/cuda/cublas.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>

#include "proto/util/text.h"
#include "worker/backend/cuda/library.h"
#include "worker/backend/cuda/runtime.h"
#include "worker/backend/symbols.h"

#define CALL(field) offsetof(struct cublas, field)
#define ANY_SONAME "libcublasLt.so.[0-9][0-9]"

struct cublas cublas;

static const struct symbol symbols[] = {
    {"cublasLtGetVersion", CALL(version)},
    {"cublasLtCreate", CALL(create)},
    {"cublasLtGetStatusString", CALL(describe), true},
    {"cublasLtMatmulDescCreate", CALL(operation_create)},
    {"cublasLtMatmulDescSetAttribute", CALL(operation_set)},
    {"cublasLtMatmulDescDestroy", CALL(operation_destroy)},
    {"cublasLtMatrixLayoutCreate", CALL(layout_create)},
    {"cublasLtMatrixLayoutDestroy", CALL(layout_destroy)},
    {"cublasLtMatmulPreferenceCreate", CALL(preference_create)},
    {"cublasLtMatmulPreferenceSetAttribute", CALL(preference_set)},
    {"cublasLtMatmulPreferenceDestroy", CALL(preference_destroy)},
    {"cublasLtMatmulAlgoGetHeuristic", CALL(choose)},
    {"cublasLtMatmulAlgoConfigGetAttribute", CALL(setting)},
    {"cublasLtMatmul", CALL(multiply)},
};

static void add_matches(struct strings *paths, const char *prefix, const char *pattern)
{
    if (!prefix || !*prefix)
        return;
    glob_t matches;
    char *whole = xasprintf("%s%s", prefix, pattern);
    if (glob(whole, 0, NULL, &matches) == 0)
        for (size_t i = matches.gl_pathc; i-- > 0;)
            strings_add(paths, matches.gl_pathv[i]);
    globfree(&matches);
    free(whole);
}

/* What training uses comes first: the wheel beside NCCL's, then the active environment's. */
static void list_candidates(struct strings *paths)
{
    static const char *const environments[] = {"VIRTUAL_ENV", "CONDA_PREFIX"};
    const char *named = getenv("PGSTORE_CUBLAS"), *wheel = strstr(nccl.file.path, "/nvidia/nccl/");
    if (named && *named) {
        strings_add(paths, named);
        return;
    }
    char *packages = wheel ? xstrndup(nccl.file.path, (size_t)(wheel - nccl.file.path)) : NULL;
    add_matches(paths, packages, "/nvidia/*/lib/" ANY_SONAME);
    free(packages);
    for (size_t i = 0; i < COUNT_OF(environments); i++) {
        const char *prefix = getenv(environments[i]);
        add_matches(paths, prefix, "/lib/python3*/site-packages/nvidia/*/lib/" ANY_SONAME);
        add_matches(paths, prefix, "/lib/" ANY_SONAME);
    }
    int driver = 0;
    cudaDriverGetVersion(&driver);
    for (int major = driver / 1000; major >= 11; major--)
        strings_addf(paths, "libcublasLt.so.%d", major);
    add_matches(paths, getenv("CUDA_HOME"), "/lib64/" ANY_SONAME);
    add_matches(paths, "/usr/local/cuda", "/lib64/" ANY_SONAME);
}

/* One that is newer than the driver opens, and then cannot start. */
static int start(void *library, const char *path, struct error *err)
{
    static const struct symbol_table table = {"cuBLASLt", symbols, COUNT_OF(symbols)};
    if (symbols_bind(library, &table, &cublas, err) == 0 &&
        cublas_check(cublas.create(&cublas.handle), "cublasLtCreate", err) == 0)
        return 0;
    cublas.handle = NULL;
    return error_wrap(err, "%s", path);
}

int cublas_load(struct error *err)
{
    if (cublas.handle)
        return 0;
    struct strings paths = {0};
    list_candidates(&paths);
    error_set(err, "cuBLAS (libcublasLt.so) was not found");
    for (size_t i = 0; i < paths.count && !cublas.handle; i++) {
        void *library = dlopen(paths.at[i], RTLD_NOW);
        if (library)
            start(library, paths.at[i], err);
        else if (strchr(paths.at[i], '/'))
            error_set(err, "cannot load cuBLAS: %s", dlerror());
    }
    strings_free(&paths);
    return cublas.handle ? 0 : -1;
}

/* The library hides a fault of the device behind codes of its own. */
int cublas_check(int result, const char *what, struct error *err)
{
    if (result == CUBLAS_OK)
        return 0;
    if (cuda_check(cudaStreamQuery(cudaStreamPerThread), what, err) < 0)
        return -1;
    return error_set(err, "%s: %s (%d)", what,
                     cublas.describe ? cublas.describe(result) : "it failed", result);
}
