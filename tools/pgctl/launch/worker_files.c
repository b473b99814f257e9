#include "tools/pgctl/launch/worker_files.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/plan/env.h"
#include "proto/util/file.h"
#include "proto/util/installation.h"
#include "tools/pgctl/launch/child.h"

/* The programs' RUNPATH, in a package. */
#define BUNDLED_LIBRARIES "lib/pgstore"

static char *find_program(void)
{
    char *name = child_find_sibling("pgworker");
    char *path = strchr(name, '/') ? xstrdup(name) : child_find_on_path(name);
    char *real = path ? realpath(path, NULL) : NULL;
    free(path);
    free(name);
    return real;
}

/* pgworker also looks beside itself, so that is the place for one that would lie outside a copy. */
static void add_plugin(struct worker_files *files, const char *programs)
{
    const char *folder = installation_find_library(programs, PLUGIN_FILE);
    if (!folder)
        return;
    strings_addf(&files->paths, "%s/%s/" PLUGIN_FILE, programs, folder);
    strings_addf(&files->names, "bin/%s/" PLUGIN_FILE, starts_with(folder, "../..") ? "." : folder);
}

/* A link to a neighbour stays one, or the library would travel under each of its names. */
static void add_library(struct worker_files *files, const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name), target[NAME_MAX + 1] = "";
    struct stat info;
    bool is_file = stat(path, &info) == 0 && S_ISREG(info.st_mode);
    if (is_file && readlink(path, target, sizeof target - 1) > 0 && !strchr(target, '/')) {
        strings_add(&files->link_targets, target);
        strings_addf(&files->link_names, BUNDLED_LIBRARIES "/%s", name);
    } else if (is_file) {
        strings_add(&files->paths, path);
        strings_addf(&files->names, BUNDLED_LIBRARIES "/%s", name);
    }
    free(path);
}

void worker_files_list(struct worker_files *files)
{
    char *program = find_program();
    if (!program)
        return;
    strings_add(&files->paths, program);
    strings_add(&files->names, "bin/pgworker");
    const char *programs = dirname(program);
    add_plugin(files, programs);

    char *folder = xasprintf("%s/../" BUNDLED_LIBRARIES, programs);
    struct strings names = {0};
    struct error none_bundled;
    file_list(folder, &names, &none_bundled);
    for (size_t i = 0; i < names.count; i++)
        add_library(files, folder, names.at[i]);
    strings_free(&names);
    free(folder);
    free(program);
}

void worker_files_free(struct worker_files *files)
{
    strings_free(&files->paths);
    strings_free(&files->names);
    strings_free(&files->link_targets);
    strings_free(&files->link_names);
}
