/* Only files that the earlier run owns are ever removed, and none is written over. */
#include "tools/pgctl/save/out_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "tools/pgctl/save/ownership.h"
#include "tools/pgctl/save/run_files.h"
#include "tools/pgctl/save/swap.h"

#define LOCK_FILE HIDDEN_PREFIX "lock"

enum {
    LOCK_ATTEMPTS = 8
};

struct out_dir {
    char *path, *lock_path;
    int lock;
    bool made;
};

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* The lock is on a file, because NFS locks no folder. Its holder removes it when done, so one that
 * has lost its name meanwhile counts for nothing. Where there are no locks, as on some mounts of
 * Lustre, it is the draft that only one pgctl can make. */
static int lock(struct out_dir *dir, struct error *err)
{
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        int fd = open(dir->lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (fd < 0)
            return file_kind(dir->lock_path) ? error_errno(err, "cannot lock %s", dir->lock_path)
                                             : error_errno(err, "cannot write in %s", dir->path);
        bool taken = flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
        struct stat held, named;
        if (!taken && fstat(fd, &held) == 0 && lstat(dir->lock_path, &named) == 0 &&
            is_same_file(&held, &named)) {
            dir->lock = fd;
            return 0;
        }
        close(fd);
        if (taken)
            break;
    }
    return error_set(err, "another pgctl is going to save its run in %s", dir->path);
}

struct out_dir *out_dir_open(const char *path, struct error *err)
{
    struct out_dir *dir = xcalloc(1, sizeof *dir);
    *dir = (struct out_dir){
        .path = xstrdup(path),
        .lock_path = xasprintf("%s/" LOCK_FILE, path),
        .lock = -1,
        .made = !file_kind(path),
    };
    if (file_make_folders(path, 0777, err) == 0 && lock(dir, err) == 0 &&
        swap_settle(path, err) == 0)
        return dir;
    out_dir_close(dir);
    return NULL;
}

void out_dir_close(struct out_dir *dir)
{
    if (!dir)
        return;
    if (dir->lock >= 0) {
        unlink(dir->lock_path);
        close(dir->lock);
        if (dir->made)
            rmdir(dir->path);
    }
    free(dir->path);
    free(dir->lock_path);
    free(dir);
}

const char *out_dir_path(const struct out_dir *dir)
{
    return dir->path;
}

/* False if the folder holds no run. `earlier` is to be closed either way. */
static bool read_earlier(const struct out_dir *dir, struct run_source *earlier)
{
    struct error unreadable;
    *earlier = (struct run_source){0};
    return run_source_open_folder(earlier, dir->path, &unreadable) == 0 && earlier->result.run &&
           file_kind(earlier->file) == S_IFREG;
}

/* The earlier run's files, its result first. Its record may be all that `rm *` has left of it. */
static void list_owned(const struct out_dir *dir, struct strings *owned)
{
    struct run_source earlier;
    if (read_earlier(dir, &earlier))
        ownership_list(&earlier, owned);
    run_source_close(&earlier);
    char *record = xasprintf("%s/" RECORD_FILE, dir->path);
    if (file_kind(record) == S_IFREG)
        strings_add(owned, RECORD_FILE);
    free(record);
}

/* Nobody knows beforehand how many ranks a run will have, so any rank's log may be written. */
static int add_rank_logs(const struct out_dir *dir, struct map *wanted, struct error *err)
{
    char *logs = xasprintf("%s/" LOGS_FOLDER, dir->path);
    struct strings names = {0};
    int status = 0;
    if (file_kind(logs) != S_IFDIR)
        map_put_text(wanted, LOGS_FOLDER, NULL);
    else if (access(logs, W_OK | X_OK) < 0)
        status = error_errno(err, "cannot write in %s", logs);
    else
        status = file_list(logs, &names, err);
    for (size_t i = 0; i < names.count; i++) {
        char *name = xasprintf(LOGS_FOLDER "/%s", names.at[i]);
        if (run_files_is_rank_log(name))
            free(map_put_text(wanted, name, NULL));
        free(name);
    }
    strings_free(&names);
    free(logs);
    return status;
}

static int check_free(const struct out_dir *dir, const char *name, struct error *err)
{
    char *path = xasprintf("%s/%s", dir->path, name);
    mode_t kind = file_kind(path);
    if (kind)
        error_set(err, "%s is %s; move it away, or choose another folder", path,
                  kind == S_IFREG ? "a file that no run saved there, or was changed since"
                                  : file_kind_name(kind));
    free(path);
    return kind ? -1 : 0;
}

static int check_names(const struct out_dir *dir, const struct result *result, bool launched,
                       const struct strings *owned, struct error *err)
{
    struct map wanted = run_files_list(result, launched);
    map_put_text(&wanted, RECORD_FILE, NULL);
    int status = add_rank_logs(dir, &wanted, err);
    for (size_t i = 0; i < owned->count; i++)
        free(map_remove_text(&wanted, owned->at[i]));
    if (status == 0 && !strings_contain(owned, RESULT_FILE))
        status = check_free(dir, RESULT_FILE, err);
    MAP_FOREACH(entry, &wanted)
        if (status == 0)
            status = check_free(dir, map_key(entry, NULL), err);
    map_clear(&wanted, free);
    return status;
}

int out_dir_check(const struct out_dir *dir, const struct plan *plan, bool launched,
                  struct error *err)
{
    struct result coming = {0};
    for (size_t i = 0; i < plan->step_count; i++)
        *ARRAY_PUSH(coming.steps, coming.step_count) = step_result_pending(&plan->steps[i]);
    struct strings owned = {0};
    list_owned(dir, &owned);
    int status = check_names(dir, &coming, launched, &owned, err);
    strings_free(&owned);
    result_free(&coming);
    return status;
}

/* A copy in another folder is not replaced, so for a saved run it is the file that counts. */
bool out_dir_holds(const struct out_dir *dir, const struct run_source *source)
{
    struct run_source earlier;
    struct stat ours, theirs;
    bool holds = read_earlier(dir, &earlier) && streq(earlier.result.run, source->result.run);
    if (holds && source->file && stat(earlier.file, &ours) == 0 && stat(source->file, &theirs) == 0)
        holds = is_same_file(&ours, &theirs);
    run_source_close(&earlier);
    return holds;
}

/* A run that has ended has a reason only if it was cut short or is inconclusive. */
static bool is_complete(const struct result *result)
{
    return result->state == RESULT_DONE && !result->reason;
}

bool out_dir_holds_better(const struct out_dir *dir, const struct result *result)
{
    if (is_complete(result))
        return false;
    struct run_source earlier;
    bool better = read_earlier(dir, &earlier) && is_complete(&earlier.result);
    run_source_close(&earlier);
    return better;
}

/* The names are checked again, and last, because the run may have taken hours. */
static int commit(const struct out_dir *dir, const struct result *result, bool launched,
                  struct error *err)
{
    struct strings owned = {0};
    list_owned(dir, &owned);
    int status = check_names(dir, result, launched, &owned, err);
    if (status == 0)
        status = swap_commit(dir->path, &owned, err);
    strings_free(&owned);
    return status;
}

int out_dir_save(const struct out_dir *dir, const struct run_source *source, const char *launch_log,
                 struct error *err)
{
    char *draft = swap_begin(dir->path, err);
    if (!draft)
        return -1;
    int status = run_files_write(draft, source, launch_log, err);
    if (status == 0)
        status = ownership_record(draft, source->result.run, err);
    if (status == 0)
        status = commit(dir, &source->result, launch_log != NULL, err);
    if (status < 0)
        file_remove_tree(draft);
    free(draft);
    return status;
}
