#include "tools/pgctl/save/run_folder.h"

#include "tools/pgctl/lookup/last_launch.h"
#include "tools/pgctl/save/save.h"

struct out_dir *run_folder_claim(const char *path, const struct plan *plan, bool launched,
                                 struct error *err)
{
    struct out_dir *out = out_dir_open(path, err);
    if (out && out_dir_check(out, plan, launched, err) == 0)
        return out;
    out_dir_close(out);
    error_wrap(err, "--out");
    return NULL;
}

int run_folder_save(struct out_dir **out, const struct launch *launch, struct run_source *source,
                    struct error *err)
{
    if (!*out && !launch)
        return 0;
    struct buf log = {0};
    if (launch)
        launch_read_log(launch, &log);
    int status = save_run(*out, source, launch ? buf_text(&log) : NULL, err);
    buf_free(&log);
    out_dir_close(*out);
    *out = NULL;
    if (status < 0)
        return error_wrap(err, "the results are not saved");
    if (launch)
        last_launch_note(source);
    return 0;
}
