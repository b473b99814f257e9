#include "worker/backend/cuda/codes.h"

#include <errno.h>

/* After any of these the context runs nothing more. */
static const cudaError_t device_errors[] = {
    cudaErrorECCUncorrectable,
    cudaErrorNvlinkUncorrectable,
    (cudaError_t)226, /* cudaErrorContained, which older toolkits lack */
    cudaErrorIllegalAddress,
    cudaErrorHardwareStackError,
    cudaErrorIllegalInstruction,
    cudaErrorMisalignedAddress,
    cudaErrorInvalidAddressSpace,
    cudaErrorInvalidPc,
    cudaErrorLaunchFailure,
};

static const int system_errors[] = {EMFILE, ENFILE,       ENOMEM,       ETIMEDOUT,   ECONNRESET,
                                    EPIPE,  ECONNREFUSED, EHOSTUNREACH, ENETUNREACH, ENETDOWN};

enum error_code code_of_cuda_error(cudaError_t result)
{
    for (size_t i = 0; i < COUNT_OF(device_errors); i++)
        if (result == device_errors[i])
            return ERROR_DEVICE;
    return ERROR_OTHER;
}

enum error_code code_of_nccl_warning(const char *warning)
{
    /* What this toolkit calls an error that it does not know. */
    const char *unknown = cudaGetErrorString((cudaError_t)-1);
    for (size_t i = 0; i < COUNT_OF(device_errors); i++) {
        const char *words = cudaGetErrorString(device_errors[i]);
        if (!streq(words, unknown) && strstr(warning, words))
            return ERROR_DEVICE;
    }
    for (size_t i = 0; i < COUNT_OF(system_errors); i++)
        if (strstr(warning, strerror(system_errors[i])))
            return error_code_of_errno(system_errors[i]);
    return ERROR_OTHER;
}
