/* NCCL_COMM_ID gives every communicator the same id, which breaks subgroups. NCCL copies its files
 * into the environment inside the very call that first reads the variable, refuses an empty value,
 * and cannot be kept from /etc/nccl.conf. It copies with setenv, never overwriting, and finds the
 * program's definition before libc's: so this one leaves that setting out, and no other. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "worker/backend/symbols.h"

__attribute__((visibility("default"))) int setenv(const char *name, const char *value, int replace)
{
    if (!replace && strcmp(name, "NCCL_COMM_ID") == 0)
        return 0;
    int (*next)(const char *, const char *, int);
    symbols_bind_one(RTLD_NEXT, "setenv", (void *)&next);
    return next(name, value, replace);
}
