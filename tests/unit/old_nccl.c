/* A library that has the symbols of NCCL 2.18.5, and can tell its version and describe an error. */

#define REFUSING(name) int name(void) __attribute__((alias("refuse")))

int ncclGetVersion(int *code);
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

static int refuse(void)
{
    return 5;
}

REFUSING(ncclGetUniqueId);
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
