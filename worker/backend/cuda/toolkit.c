#include "worker/backend/cuda/toolkit.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>

#include "proto/util/text.h"
#include "worker/backend/cuda/library.h"

enum {
    OLDEST_MAJOR = 11
};

/* Folders below a prefix: those of pip's wheels, conda's, and a toolkit's. */
static const char *const layouts[] = {"lib/python3*/site-packages/nvidia/*/lib", "lib", "lib64",
                                      "extras/CUPTI/lib64"};

struct search {
    const char *file;
    int newest_major; /* the driver's */
    struct strings paths;
};

static void add_matches(struct search *search, const char *prefix, const char *layout)
{
    for (int major = search->newest_major; major >= OLDEST_MAJOR; major--) {
        glob_t matches;
        char *pattern = xasprintf("%s/%s/%s.%d", prefix, layout, search->file, major);
        if (glob(pattern, 0, NULL, &matches) == 0)
            strings_add(&search->paths, matches.gl_pathv[0]);
        globfree(&matches);
        free(pattern);
    }
}

static void add_below(struct search *search, const char *prefix)
{
    for (size_t i = 0; prefix && *prefix && i < COUNT_OF(layouts); i++)
        add_matches(search, prefix, layouts[i]);
}

/* What training uses comes first: the wheel beside NCCL's, then the active environment's. */
static void add_usual_places(struct search *search)
{
    const char *wheel = strstr(nccl.file.path, "/nvidia/nccl/");
    if (wheel) {
        char *packages = xstrndup(nccl.file.path, (size_t)(wheel - nccl.file.path));
        add_matches(search, packages, "nvidia/*/lib");
        free(packages);
    }
    add_below(search, getenv("VIRTUAL_ENV"));
    add_below(search, getenv("CONDA_PREFIX"));
    for (int major = search->newest_major; major >= OLDEST_MAJOR; major--)
        strings_addf(&search->paths, "%s.%d", search->file, major);
    add_below(search, getenv("CUDA_HOME"));
    add_below(search, BUILD_TOOLKIT_PREFIX);
    add_below(search, "/usr/local/cuda");
}

int toolkit_load(const struct toolkit_library *library, struct error *err)
{
    int driver = 0, status = -1;
    cudaDriverGetVersion(&driver);
    struct search search = {.file = library->file, .newest_major = driver / 1000};
    const char *named = getenv(library->variable);
    if (named && *named)
        strings_add(&search.paths, named);
    else
        add_usual_places(&search);

    error_set(err, "%s (%s) was not found for CUDA %d or earlier; set CUDA_HOME or %s",
              library->title, library->file, search.newest_major, library->variable);
    for (size_t i = 0; i < search.paths.count && status < 0; i++) {
        const char *path = search.paths.at[i];
        void *handle = dlopen(path, RTLD_LAZY);
        if (handle && (status = library->start(handle, err)) < 0)
            error_wrap(err, "%s", path);
        else if (!handle && strchr(path, '/'))
            error_set(err, "cannot load %s: %s", library->title, dlerror());
    }
    strings_free(&search.paths);
    return status;
}
