/* A run records the size and hash of each of its files, and owns those that still have them.
 *
 * A folder of release 0.1.0 has no record, nor has a copy that left hidden files out. There a
 * rank's log is the run's if it is what the rows make it, and another file if it bears its mark. */
#include "tools/pgctl/save/ownership.h"

#include <sodium.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/util/file.h"
#include "tools/pgctl/save/run_files.h"

static const size_t LARGEST_RECORD = (size_t)256 << 20;

enum {
    HASH_TEXT_SIZE = 2 * crypto_generichash_BYTES + 1,
    HASH_CHUNK = 1 << 16,
};

/* -1 unless it is a regular file. */
static int64_t size_of(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISREG(info.st_mode) ? info.st_size : -1;
}

static bool hash_file(const char *path, char text[HASH_TEXT_SIZE])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    unsigned char chunk[HASH_CHUNK], hash[crypto_generichash_BYTES];
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof hash);
    while (!feof(file) && !ferror(file))
        crypto_generichash_update(&state, chunk, fread(chunk, 1, sizeof chunk, file));
    crypto_generichash_final(&state, hash, sizeof hash);
    sodium_bin2hex(text, HASH_TEXT_SIZE, hash, sizeof hash);
    bool whole = !ferror(file);
    fclose(file);
    return whole;
}

/* `prefix` leads from the run's folder to the one whose files are added. */
static int record_files(cJSON *files, const char *folder, const char *prefix, struct error *err)
{
    char *inside = xasprintf("%s/%s", folder, prefix);
    struct strings names = {0};
    int status = file_list(inside, &names, err);
    for (size_t i = 0; status == 0 && i < names.count; i++) {
        char *path = xasprintf("%s%s", inside, names.at[i]), hash[HASH_TEXT_SIZE];
        int64_t size = size_of(path);
        if (size >= 0 && hash_file(path, hash)) {
            cJSON *entry = json_add_object(files, path + strlen(folder) + 1);
            json_add_integer(entry, "size", size);
            json_add_text(entry, "blake2b", hash);
        } else if (size >= 0) {
            status = error_errno(err, "cannot read %s", path);
        }
        free(path);
    }
    strings_free(&names);
    free(inside);
    return status;
}

int ownership_record(const char *folder, const char *run, struct error *err)
{
    cJSON *record = json_object();
    json_add_text(record, "run", run);
    cJSON *files = json_add_object(record, "files");
    int status = record_files(files, folder, "", err);
    if (status == 0)
        status = record_files(files, folder, LOGS_FOLDER "/", err);
    if (status == 0) {
        char *path = xasprintf("%s/" RECORD_FILE, folder);
        struct buf text = {0};
        json_print(&text, record);
        status = file_replace(path, text.data, text.length, 0666, err);
        buf_free(&text);
        free(path);
    }
    cJSON_Delete(record);
    return status;
}

/* NULL if there is none that can be read. */
static cJSON *read_record(const char *folder)
{
    char *path = xasprintf("%s/" RECORD_FILE, folder);
    struct buf text = {0};
    struct error unreadable;
    bool read = size_of(path) > 0 && file_read(path, LARGEST_RECORD, &text, &unreadable) == 0;
    cJSON *record = read ? json_parse(buf_text(&text), text.length, &unreadable) : NULL;
    buf_free(&text);
    free(path);
    return record;
}

static void add_if_unchanged(const char *folder, const char *name, const cJSON *entry,
                             struct strings *owned)
{
    char *path = xasprintf("%s/%s", folder, name), hash[HASH_TEXT_SIZE];
    int64_t size = size_of(path);
    if (size >= 0 && size == json_integer(entry, "size", -1) && hash_file(path, hash) &&
        streq(hash, json_text(entry, "blake2b", NULL)))
        strings_add(owned, name);
    free(path);
}

static void list_by_record(const char *folder, const char *result_name, const cJSON *files,
                           struct strings *owned)
{
    add_if_unchanged(folder, result_name, json_get(files, RESULT_FILE), owned);
    const cJSON *entry;
    cJSON_ArrayForEach(entry, files)
        if (entry->string && !streq(entry->string, RESULT_FILE))
            add_if_unchanged(folder, entry->string, entry, owned);
}

static bool has_text(const char *path, const char *expected)
{
    size_t length = strlen(expected);
    struct buf text = {0};
    struct error unreadable;
    bool same = size_of(path) == (int64_t)length &&
                file_read(path, length, &text, &unreadable) == 0 &&
                streq(buf_text(&text), expected);
    buf_free(&text);
    return same;
}

/* Clears `files`, which is from a name to what `matches` is given. */
static void add_matching(const char *folder, struct map files,
                         bool (*matches)(const char *path, const char *text), struct strings *owned)
{
    MAP_FOREACH(entry, &files) {
        char *path = xasprintf("%s/%s", folder, map_key(entry, NULL));
        if (matches(path, map_value(entry)))
            strings_add(owned, map_key(entry, NULL));
        free(path);
    }
    map_clear(&files, free);
}

static bool was_launched(const struct result *result)
{
    const char *command = result->command ? result->command : "";
    return starts_with(command, "pgctl watch ") || strstr(command, "--local") ||
           strstr(command, "--hosts") || strstr(command, "--launcher");
}

static void list_by_content(const struct run_source *saved, const char *result_name,
                            struct strings *owned)
{
    /* A result without its rows was sent on alone, and the logs beside it are somebody else's. */
    bool has_launch_log = saved->rows && was_launched(&saved->result);
    strings_add(owned, result_name);
    add_matching(saved->folder, run_files_list(&saved->result, has_launch_log), file_has_mark,
                 owned);
    add_matching(saved->folder, run_files_rank_logs(saved), has_text, owned);
}

static const char *result_name_of(const struct run_source *saved)
{
    return strrchr(saved->file, '/') + 1;
}

bool ownership_list_recorded(const struct run_source *saved, struct strings *owned)
{
    cJSON *record = read_record(saved->folder);
    /* Another run's record stays behind when a run is copied over it. */
    bool recorded = streq(json_text(record, "run", NULL), saved->result.run);
    if (recorded)
        list_by_record(saved->folder, result_name_of(saved), json_get(record, "files"), owned);
    cJSON_Delete(record);
    return recorded;
}

void ownership_list(const struct run_source *saved, struct strings *owned)
{
    if (!ownership_list_recorded(saved, owned))
        list_by_content(saved, result_name_of(saved), owned);
}
