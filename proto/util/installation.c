#include "proto/util/installation.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/util/base.h"

const char *installation_find_library(const char *programs, const char *name)
{
    const char *const folders[] = {".", libdir_from_bindir}, *found = NULL;
    for (size_t i = 0; i < COUNT_OF(folders) && !found; i++) {
        char *path = xasprintf("%s/%s/%s", programs, folders[i], name);
        found = access(path, F_OK) == 0 ? folders[i] : NULL;
        free(path);
    }
    return found;
}
