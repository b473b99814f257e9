/* Many files cannot be replaced at once, and the folder itself must stay: it may be the working
 * folder, or hold other files. So a swap has three stages.
 *
 * 1. The new run is written to the hidden folder DRAFT, with a list of the files that it replaces,
 *    and made durable.
 * 2. DRAFT is renamed to COMMITTED. From this instant the new run is the folder's: readers look
 *    there first for the result and for the rows.
 * 3. The listed files are removed, the old result first, and then the list. Only then do the new
 *    files move up, the result last. So a result.json in the folder itself never stands beside
 *    another run's files, and the stage can be repeated from any point.
 *
 * This asks nothing of a file system but an atomic rename, which NFS and Lustre have. */
#include "tools/pgctl/save/swap.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"
#include "tools/pgctl/save/run_files.h"

#define DRAFT_FOLDER HIDDEN_PREFIX "draft"
#define LIST_FILE "replaces.json"

static const size_t LARGEST_LIST = (size_t)256 << 20;

char *swap_begin(const char *folder, struct error *err)
{
    char *draft = xasprintf("%s/" DRAFT_FOLDER, folder);
    if (mkdir(draft, 0777) == 0)
        return draft;
    error_errno(err, "cannot write in %s", folder);
    free(draft);
    return NULL;
}

/* Stage 3 may be resumed days later, when a listed name has come to be somebody's own file. */
static char *stamp_of(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    struct stat info;
    bool regular = lstat(path, &info) == 0 && S_ISREG(info.st_mode);
    free(path);
    return regular ? xasprintf("%lld %lld.%09ld", (long long)info.st_size,
                               (long long)info.st_mtim.tv_sec, info.st_mtim.tv_nsec)
                   : NULL;
}

static int write_list(const char *folder, const struct strings *earlier, struct error *err)
{
    cJSON *list = json_object();
    for (size_t i = 0; i < earlier->count; i++) {
        char *stamp = stamp_of(folder, earlier->at[i]);
        json_add_known_text(list, earlier->at[i], stamp);
        free(stamp);
    }
    struct buf text = {0};
    json_print(&text, list);
    char *path = xasprintf("%s/" DRAFT_FOLDER "/" LIST_FILE, folder);
    int status = file_replace(path, text.data, text.length, 0666, err);
    free(path);
    buf_free(&text);
    cJSON_Delete(list);
    return status;
}

bool swap_is_inside(const char *folder, const char *name)
{
    if (!starts_with(name, LOGS_FOLDER "/"))
        return !strchr(name, '/');
    char *logs = xasprintf("%s/" LOGS_FOLDER, folder);
    bool inside = file_kind(logs) == S_IFDIR && !strchr(name + strlen(LOGS_FOLDER "/"), '/');
    free(logs);
    return inside;
}

static int remove_listed_file(const char *folder, const cJSON *entry, struct error *err)
{
    if (!entry->string || !swap_is_inside(folder, entry->string))
        return 0;
    char *path = xasprintf("%s/%s", folder, entry->string);
    char *stamp = stamp_of(folder, entry->string);
    int status = 0;
    if (streq(stamp, cJSON_GetStringValue(entry)) && unlink(path) < 0)
        status = error_errno(err, "cannot remove %s", path);
    free(stamp);
    free(path);
    return status;
}

static int remove_listed(const char *folder, const char *list_path, struct error *err)
{
    struct buf text = {0};
    cJSON *list = file_read(list_path, LARGEST_LIST, &text, err) == 0
                      ? json_parse(buf_text(&text), text.length, err)
                      : NULL;
    buf_free(&text);
    int status = list ? 0 : error_wrap(err, "%s", list_path);
    const cJSON *entry;
    cJSON_ArrayForEach(entry, list)
        if (status == 0)
            status = remove_listed_file(folder, entry, err);
    cJSON_Delete(list);
    if (status == 0 && unlink(list_path) < 0)
        status = error_errno(err, "cannot remove %s", list_path);
    return status;
}

static int move(const char *from_folder, const char *to_folder, const char *name, struct error *err)
{
    char *from = xasprintf("%s/%s", from_folder, name), *to = xasprintf("%s/%s", to_folder, name);
    int status = 0;
    if (file_kind(to))
        status = error_set(err, "%s is in the way of %s; move it away", to, from);
    else if (rename(from, to) < 0)
        status = error_errno(err, "cannot move %s to %s", from, to);
    free(from);
    free(to);
    return status;
}

/* All but the result. */
static int move_all(const char *from, const char *to, struct error *err)
{
    struct strings names = {0};
    int status = file_list(from, &names, err);
    for (size_t i = 0; status == 0 && i < names.count; i++)
        if (!streq(names.at[i], RESULT_FILE))
            status = move(from, to, names.at[i], err);
    strings_free(&names);
    return status;
}

/* A folder of logs that is there already may hold other files, so ours join them. */
static int merge_logs(const char *committed, const char *folder, struct error *err)
{
    char *from = xasprintf("%s/" LOGS_FOLDER, committed);
    char *to = xasprintf("%s/" LOGS_FOLDER, folder);
    int status = 0;
    if (file_kind(from) == S_IFDIR && file_kind(to) == S_IFDIR) {
        status = move_all(from, to, err);
        if (status == 0 && rmdir(from) < 0)
            status = error_errno(err, "cannot remove %s", from);
    }
    free(from);
    free(to);
    return status;
}

static int move_into_place(const char *committed, const char *folder, struct error *err)
{
    char *list = xasprintf("%s/" LIST_FILE, committed);
    char *result = xasprintf("%s/" RESULT_FILE, committed);
    bool failed = (file_kind(list) == S_IFREG && remove_listed(folder, list, err) < 0) ||
                  merge_logs(committed, folder, err) < 0 || move_all(committed, folder, err) < 0 ||
                  (file_kind(result) && move(committed, folder, RESULT_FILE, err) < 0);
    free(list);
    free(result);
    if (failed)
        return -1;
    file_sync_folder(folder);
    return rmdir(committed) < 0 ? error_errno(err, "cannot remove %s", committed) : 0;
}

int swap_commit(const char *folder, const struct strings *earlier, struct error *err)
{
    char *draft = xasprintf("%s/" DRAFT_FOLDER, folder);
    char *committed = xasprintf("%s/" COMMITTED_FOLDER, folder);
    int status = file_sync_tree(draft, err) < 0 ? -1 : write_list(folder, earlier, err);
    if (status == 0 && rename(draft, committed) < 0)
        status = error_errno(err, "cannot move %s to %s", draft, committed);
    if (status == 0) {
        file_sync_folder(folder);
        status = move_into_place(committed, folder, err);
    }
    free(draft);
    free(committed);
    return status;
}

/* 1 if the hidden folder is there, and 0 if not. */
static int find_leftover(const char *path, struct error *err)
{
    struct stat info;
    if (lstat(path, &info) < 0)
        return 0;
    if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid())
        return error_set(err, "%s was not left by this user's pgctl; move it away", path);
    return 1;
}

int swap_settle(const char *folder, struct error *err)
{
    char *draft = xasprintf("%s/" DRAFT_FOLDER, folder);
    char *committed = xasprintf("%s/" COMMITTED_FOLDER, folder);
    int status = find_leftover(draft, err);
    if (status > 0)
        file_remove_tree(draft);
    if (status >= 0)
        status = find_leftover(committed, err);
    if (status > 0)
        status = move_into_place(committed, folder, err);
    free(draft);
    free(committed);
    return status;
}
