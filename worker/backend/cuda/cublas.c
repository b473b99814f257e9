#include "worker/backend/cuda/cublas.h"

#include "worker/backend/cuda/runtime.h"
#include "worker/backend/cuda/toolkit.h"
#include "worker/backend/symbols.h"

#define CALL(field) offsetof(struct cublas, field)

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

static int start(void *handle, struct error *err)
{
    static const struct symbol_table table = {"cuBLASLt", symbols, COUNT_OF(symbols)};
    if (symbols_bind(handle, &table, &cublas, err) == 0 &&
        cublas_check(cublas.create(&cublas.handle), "cublasLtCreate", err) == 0)
        return 0;
    cublas.handle = NULL;
    return -1;
}

int cublas_load(struct error *err)
{
    static const struct toolkit_library library = {"cuBLAS", "libcublasLt.so", "PGSTORE_CUBLAS",
                                                   start};
    return cublas.handle ? 0 : toolkit_load(&library, err);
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
