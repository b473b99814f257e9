/* A file goes only if its run's record proves it unchanged, and a folder only if that empties it.
 * The result goes last, so that pruning again completes what was interrupted. */
#include "tools/pgctl/save/prune.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/file.h"
#include "proto/util/log.h"
#include "tools/pgctl/save/out_dir.h"
#include "tools/pgctl/save/ownership.h"
#include "tools/pgctl/save/run_files.h"
#include "tools/pgctl/save/swap.h"

struct prunable {
    char *folder, *run, *started;
    bool is_job;
};

struct prunables {
    struct prunable *at;
    size_t count;
};

static void add_if_run(struct prunables *runs, const char *folder)
{
    struct run_source saved = {0};
    const struct result *result = &saved.result;
    struct error no_run;
    if (file_kind(folder) == S_IFDIR && run_source_open_folder(&saved, folder, &no_run) == 0 &&
        result->run && result->started)
        *ARRAY_PUSH(runs->at, runs->count) = (struct prunable){
            xstrdup(folder), xstrdup(result->run), xstrdup(result->started), result->job != NULL};
    run_source_close(&saved);
}

static int compare_newest_first(const void *left, const void *right)
{
    const struct prunable *a = left, *b = right;
    int order = strcmp(b->started, a->started);
    return order ? order : strcmp(b->folder, a->folder);
}

static int find_runs(const char *path, struct prunables *runs, struct error *err)
{
    struct strings names = {0};
    int status = file_list(path, &names, err);
    for (size_t i = 0; i < names.count; i++) {
        char *folder = xasprintf("%s/%s", path, names.at[i]);
        if (!starts_with(names.at[i], HIDDEN_PREFIX))
            add_if_run(runs, folder);
        free(folder);
    }
    strings_free(&names);
    if (runs->at)
        qsort(runs->at, runs->count, sizeof *runs->at, compare_newest_first);
    return status;
}

static int remove_file(const char *folder, const char *name, struct error *err)
{
    char *path = xasprintf("%s/%s", folder, name);
    bool failed = swap_is_inside(folder, name) && unlink(path) < 0 && errno != ENOENT;
    int status = failed ? error_errno(err, "cannot remove %s", path) : 0;
    free(path);
    return status;
}

static int remove_files(const char *folder, const struct strings *owned, struct error *err)
{
    for (size_t i = owned->count; i-- > 0;)
        if (remove_file(folder, owned->at[i], err) < 0)
            return -1;
    char *logs = xasprintf("%s/" LOGS_FOLDER, folder);
    rmdir(logs);
    free(logs);
    return remove_file(folder, RECORD_FILE, err);
}

/* Under the folder's lock. Gives 1 if the run is gone, 0 if it is to stay, or -1. */
static int remove_locked(const struct prunable *run, struct error *err)
{
    struct run_source saved = {0};
    struct strings owned = {0};
    /* Another pgctl may have pruned or replaced it meanwhile. */
    bool is_there =
        run_source_open_folder(&saved, run->folder, err) == 0 && streq(saved.result.run, run->run);
    bool recorded = is_there && ownership_list_recorded(&saved, &owned);
    run_source_close(&saved);
    int status = 0;
    if (strings_contain(&owned, RESULT_FILE))
        status = remove_files(run->folder, &owned, err) < 0 ? -1 : 1;
    else if (is_there)
        log_warn("%s stays: %s", run->folder,
                 recorded ? "its " RESULT_FILE " was changed"
                          : "without " RECORD_FILE ", nothing shows which files are unchanged");
    strings_free(&owned);
    return status;
}

static int remove_run(const struct prunable *run, struct strings *removed)
{
    struct error err;
    struct out_dir *lock = out_dir_open(run->folder, &err);
    int status = lock ? remove_locked(run, &err) : -1;
    out_dir_close(lock);
    if (status < 0)
        log_warn("run %s is not removed: %s", run->run, err.text);
    if (status <= 0)
        return status;
    strings_add(removed, run->run);
    if (rmdir(run->folder) < 0 && errno == ENOTEMPTY)
        log_info("%s keeps the files that were added or changed", run->folder);
    return 0;
}

int prune_folder(const char *path, const struct prune_rule *rule, struct strings *removed,
                 struct error *err)
{
    struct prunables runs = {0};
    if (find_runs(path, &runs, err) < 0)
        return -1;
    char limit[CLOCK_TEXT_SIZE];
    clock_format(MAX_OF(clock_wall() - rule->older_than, 0), limit);
    int checks = 0, jobs = 0, failed = 0;
    for (size_t i = 0; i < runs.count; i++) {
        struct prunable *run = &runs.at[i];
        int newer = run->is_job ? jobs++ : checks++;
        if (rule->keep >= 0 ? newer >= rule->keep : strcmp(run->started, limit) < 0)
            failed += remove_run(run, removed) < 0;
        free(run->folder);
        free(run->run);
        free(run->started);
    }
    free(runs.at);
    return failed;
}
