#include "tools/pgctl/save/save.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "proto/util/log.h"

static int save_in(const struct out_dir *dir, struct run_source *source, const char *launch_log,
                   struct error *err)
{
    if (out_dir_holds_better(dir, &source->result))
        return error_set(err, "%s keeps its earlier run, because this one is not complete",
                         out_dir_path(dir));
    if (out_dir_save(dir, source, launch_log, err) < 0)
        return -1;
    run_source_use_folder(source, out_dir_path(dir));
    return 0;
}

static int save_at(const char *path, struct run_source *source, const char *launch_log,
                   struct error *err)
{
    struct out_dir *dir = out_dir_open(path, err);
    int status = dir ? save_in(dir, source, launch_log, err) : -1;
    out_dir_close(dir);
    return status;
}

static int save_by_default(struct run_source *source, const char *launch_log, struct error *err)
{
    char *path = xasprintf(RESULTS_FOLDER "/%s", source->result.run);
    int status = save_at(path, source, launch_log, err);
    free(path);
    return status;
}

static int save_temporarily(struct run_source *source, const char *launch_log, struct error *err)
{
    char *path = xasprintf("%s/pgstore-%s-XXXXXX", file_temporary_folder(), source->result.run);
    int status = mkdtemp(path) ? save_at(path, source, launch_log, err)
                               : error_errno(err, "cannot write in %s", file_temporary_folder());
    if (status < 0)
        rmdir(path);
    free(path);
    return status;
}

/* Another place is no help if it was the daemon that failed. */
static bool may_try_elsewhere(const struct run_source *source, const struct error *err)
{
    if (!source->client->link)
        return false;
    log_warn("%s; saving elsewhere", err->text);
    return true;
}

int save_run(const struct out_dir *out, struct run_source *source, const char *launch_log,
             struct error *err)
{
    if (!source->result.run || strchr(source->result.run, '/'))
        return error_set(err, "the daemon's result has no proper id");
    if (out && save_in(out, source, launch_log, err) == 0)
        return 0;
    if (out && !may_try_elsewhere(source, err))
        return -1;
    if (save_by_default(source, launch_log, err) == 0)
        return 0;
    return may_try_elsewhere(source, err) ? save_temporarily(source, launch_log, err) : -1;
}
