#include "worker/watch/job_environment.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "proto/board/handover.h"
#include "proto/plan/env.h"
#include "proto/util/file.h"
#include "proto/util/installation.h"
#include "worker/host/proc.h"
#include "worker/host/settings.h"

/* NCCL loads it if the variable is not set. */
#define DEFAULT_PLUGIN "libnccl-profiler.so"
#define PROFILER_SYMBOL "ncclProfiler_v"

enum {
    MAX_CACHE_SIZE = 16 << 20,
    MAX_LIBRARY_SIZE = 256 << 20,
};

/* These return a path for the caller to free, or NULL. */

static char *file_in(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name), *real = realpath(path, NULL);
    free(path);
    return real;
}

static char *find_own_plugin(void)
{
    char *program = proc_read_link(getpid(), "exe");
    if (!program)
        return NULL;
    const char *programs = dirname(program);
    const char *relative = installation_find_library(programs, PLUGIN_FILE);
    char *folder = relative ? xasprintf("%s/%s", programs, relative) : NULL;
    char *path = folder ? file_in(folder, PLUGIN_FILE) : NULL;
    free(folder);
    free(program);
    return path;
}

/* The loader's own list, which has LD_LIBRARY_PATH. Loading the plug-in would run its code. */
static char *find_on_path(const char *name)
{
    Dl_serinfo size;
    char *path = NULL;
    void *program = dlopen(NULL, RTLD_LAZY);
    if (!program || dlinfo(program, RTLD_DI_SERINFOSIZE, &size) < 0)
        return NULL;
    Dl_serinfo *list = xcalloc(1, MAX_OF(size.dls_size, sizeof size));
    *list = size;
    if (dlinfo(program, RTLD_DI_SERINFO, list) == 0)
        for (const Dl_serpath *at = list->dls_serpath;
             !path && at < list->dls_serpath + size.dls_cnt; at++)
            path = file_in(at->dls_name, name);
    free(list);
    return path;
}

static char *find_in_cache(const char *name)
{
    char *ending = xasprintf("/%s", name);
    struct buf cache = {0};
    struct error ignored;
    file_read("/etc/ld.so.cache", MAX_CACHE_SIZE, &cache, &ignored);
    const char *at = memmem(buf_text(&cache), cache.length, ending, strlen(ending) + 1);
    while (at && at > cache.data && at[-1])
        at--;
    char *path = at ? realpath(at, NULL) : NULL;
    buf_free(&cache);
    free(ending);
    return path;
}

static char *find_library(const char *name)
{
    char *path = strchr(name, '/') ? realpath(name, NULL) : find_on_path(name);
    return path ? path : find_in_cache(name);
}

/* With no other profiler, NCCL takes the one in its network plug-in, which is the first of a list.
 */
static char *find_profiling_network(const cJSON *settings)
{
    const char *list = json_text(settings, "NCCL_NET_PLUGIN", "libnccl-net.so");
    char *name = xstrndup(list, strcspn(list, ",")), *longer = xasprintf("libnccl-net-%s.so", name);
    char *path = find_library(name);
    path = path ? path : find_library(longer);
    struct buf library = {0};
    struct error ignored;
    if (!path || file_read(path, MAX_LIBRARY_SIZE, &library, &ignored) < 0 ||
        !memmem(buf_text(&library), library.length, PROFILER_SYMBOL, strlen(PROFILER_SYMBOL)))
        text_replace(&path, NULL);
    buf_free(&library);
    free(longer);
    free(name);
    return path;
}

static char *find_other_plugin(const cJSON *settings)
{
    const char *given = json_text(settings, PLUGIN_VARIABLE, "");
    char *name = *given ? xstrdup(given) : find_library(DEFAULT_PLUGIN);
    name = name ? name : find_profiling_network(settings);
    if (!env_names_own_plugin(name))
        return name;
    free(name);
    return NULL;
}

static char *set_plugin(const cJSON *settings)
{
    char *other = find_other_plugin(settings), *own = find_own_plugin(), *notice = NULL;
    if (other && strcasecmp(other, "none") == 0)
        notice = xstrdup("The job's calls cannot be seen: " PLUGIN_VARIABLE
                         " turns NCCL's profiler plug-in off, and is left as it is.");
    else if (other)
        notice = xasprintf("The job's calls cannot be seen: it already has a profiler plug-in, "
                           "%.300s, which is left in place. NCCL loads only one.",
                           other);
    else if (!own)
        notice = xasprintf("The job's calls cannot be seen: " PLUGIN_FILE
                           " is neither beside pgworker nor in %s from there.",
                           libdir_from_bindir);
    else
        setenv(PLUGIN_VARIABLE, own, true);
    free(other);
    free(own);
    return notice;
}

enum asked_level job_environment_level(const char *level)
{
    static const struct {
        const char *name;
        enum asked_level asked;
    } levels[] = {{"VERSION", ASKED_VERSION},
                  {"WARN", ASKED_WARNINGS},
                  {"INFO", ASKED_ALL},
                  {"ABORT", ASKED_ALL},
                  {"TRACE", ASKED_ALL}};
    for (size_t i = 0; level && i < COUNT_OF(levels); i++)
        if (strcasecmp(level, levels[i].name) == 0)
            return levels[i].asked;
    return ASKED_NOTHING;
}

static char *make_log_folder(void)
{
    char *path = xasprintf("%s/pgworker-XXXXXX", file_temporary_folder());
    char *real = !strchr(path, '%') && mkdtemp(path) ? realpath(path, NULL) : NULL;
    free(path);
    return real;
}

static void set_log(struct job_environment *environment, const cJSON *settings)
{
    const char *file = json_text(settings, "NCCL_DEBUG_FILE", NULL);
    environment->asked = job_environment_level(json_text(settings, "NCCL_DEBUG", NULL));
    if (file && strstr(file, "%p"))
        environment->log_pattern = xstrdup(file);
    if (file || environment->asked == ASKED_ALL || !(environment->log_folder = make_log_folder()))
        return;
    environment->log_pattern = xasprintf("%s/%%p", environment->log_folder);
    setenv("NCCL_DEBUG", WRAPPER_LOG_LEVEL, true);
    if (json_get(settings, "NCCL_DEBUG_SUBSYS"))
        setenv("NCCL_DEBUG_SUBSYS", "INIT", true);
    setenv("NCCL_DEBUG_FILE", environment->log_pattern, true);
}

struct job_environment job_environment_set(const char *socket)
{
    cJSON *settings = settings_collect();
    struct job_environment environment = {set_plugin(settings)};
    set_log(&environment, settings);
    setenv(HANDOVER_VARIABLE, socket, true);
    setenv(HANDOVER_WRAPPED_VARIABLE, environment.log_folder ? environment.log_folder : "1", true);
    cJSON_Delete(settings);
    return environment;
}

void job_environment_free(struct job_environment *environment)
{
    free(environment->notice);
    free(environment->log_pattern);
    free(environment->log_folder);
}
