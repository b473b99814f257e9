/* As much of NCCL as preflight asks on the cpu backend. Compile with -DVERSION=22809. */
#ifndef VERSION
#define VERSION 22809
#endif

int ncclGetVersion(int *version);

int ncclGetVersion(int *version)
{
    *version = VERSION;
    return 0;
}
