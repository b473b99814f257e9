/* A library that has the symbols of NCCL 2.18.5, and can tell its version and describe an error. */
#include <stdlib.h>

#define REFUSING(name) int name(void) __attribute__((alias("refuse")))

int ncclGetVersion(int *code);
int ncclGetUniqueId(void *id);
const char *ncclGetErrorString(int result);
const char *ncclGetLastError(void *comm);

int ncclGetVersion(int *code)
{
    *code = 21805;
    return 0;
}

const char *ncclGetErrorString(int result)
{
    return "invalid usage (run with NCCL_DEBUG=WARN for details)";
}

const char *ncclGetLastError(void *comm)
{
    return "Duplicate GPU detected";
}

/* As if a configuration file had these two lines. */
int ncclGetUniqueId(void *id)
{
    setenv("NCCL_COMM_ID", "127.0.0.1:1", 0);
    setenv("NCCL_BUFFSIZE", "65536", 0);
    return 0;
}

static int refuse(void)
{
    return 5;
}

REFUSING(ncclCommInitRank);
REFUSING(ncclCommGetAsyncError);
REFUSING(ncclCommAbort);
REFUSING(ncclCommDestroy);
REFUSING(ncclGroupStart);
REFUSING(ncclGroupEnd);
REFUSING(ncclAllReduce);
REFUSING(ncclReduceScatter);
REFUSING(ncclReduce);
REFUSING(ncclSend);
REFUSING(ncclRecv);
REFUSING(ncclAllGather);
REFUSING(ncclBroadcast);
