#include "proto/util/version.h"

#include <stdio.h>
#include <string.h>

/* Only the three programs link the real ones, so that a commit relinks nothing else. */
__attribute__((weak)) const char *version_commit = "";
__attribute__((weak)) const char *version_backends = "";

void version_print(const char *usage)
{
    printf("%.*s %s\n", (int)strcspn(usage, " "), usage, PGSTORE_VERSION);
    if (*version_commit)
        printf("commit: %s\n", version_commit);
    printf("backends: %s\n", version_backends);
}
