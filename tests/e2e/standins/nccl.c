/* As much of NCCL as preflight asks on the cpu backend. Compile with -DVERSION=22809. */
#include <stdio.h>
#include <stdlib.h>
#ifndef VERSION
#define VERSION 22809
#endif

int ncclGetVersion(int *version);

int ncclGetVersion(int *version)
{
    *version = VERSION;
    return 0;
}

/* As a talkative plug-in might, with a variable's value bare and then all of them. */
__attribute__((constructor)) static void print_environment(void)
{
    extern char **environ;
    const char *token = getenv("STANDIN_TOKEN");
    if (!token)
        return;
    printf("h:1:1 [0] a.cc:1 NCCL WARN cannot log in with %s\n", token);
    for (char **variable = environ; *variable; variable++)
        puts(*variable);
    fflush(stdout);
}
