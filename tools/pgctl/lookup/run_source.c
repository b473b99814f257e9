#include "tools/pgctl/lookup/run_source.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/model/job_report.h"
#include "proto/util/file.h"
#include "tools/pgctl/lookup/cache_link.h"
#include "tools/pgctl/lookup/private_job.h"

static const size_t LARGEST_RESULT = (size_t)1 << 30;

enum {
    OPEN_ATTEMPTS = 8
};

static int check_format(const cJSON *document, struct error *err)
{
    int format = json_int(document, "format", 0);
    if (format < 1 || !cJSON_IsArray(json_get(document, "steps")))
        return error_set(err, "not a pgstore result");
    if (format > RESULT_FORMAT)
        return error_set(err, "it has format %d, and this pgctl reads format %d", format,
                         RESULT_FORMAT);
    return 0;
}

void run_source_take(struct run_source *source, cJSON *document)
{
    cJSON_Delete(source->document);
    result_free(&source->result);
    source->document = document;
    /* The document lasts as long as the result, so its thousands of workers need no copy. */
    cJSON *workers = cJSON_DetachItemFromObjectCaseSensitive(document, "workers");
    source->result = result_from_json(document);
    if (cJSON_IsArray(workers))
        source->result.workers = cJSON_CreateArrayReference(workers->child);
    if (workers)
        json_add(document, "workers", workers);
}

void run_source_take_ended(struct run_source *source, cJSON *status, struct client *client)
{
    cJSON_DeleteItemFromObjectCaseSensitive(status, "workers");
    run_source_take(source, status);
    source->client = client;
}

int run_source_read(struct run_source *source, const char *path, struct error *err)
{
    struct buf text = {0};
    int status = file_read_text(path, LARGEST_RESULT, &text, err);
    cJSON *document = status == 0 ? json_parse(buf_text(&text), text.length, err) : NULL;
    buf_free(&text);
    if (status < 0)
        return -1;
    if (!document || check_format(document, err) < 0) {
        cJSON_Delete(document);
        return error_wrap(err, "%s", path);
    }
    run_source_take(source, document);
    return 0;
}

char *run_source_find_result(const char *folder)
{
    /* Release 0.1.0 gave a result the last name as soon as another run began. */
    static const char *const places[] = {COMMITTED_FOLDER "/" RESULT_FILE, RESULT_FILE,
                                         RESULT_FILE ".old"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char *path = xasprintf("%s/%s", folder, places[i]);
        if (file_is_regular(path))
            return path;
        free(path);
    }
    return NULL;
}

static FILE *open_rows(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    errno = EINVAL;
    FILE *file = file_is_regular(path) ? fopen(path, "re") : NULL;
    int cause = errno;
    free(path);
    errno = cause;
    return file;
}

void run_source_use_folder(struct run_source *source, const char *folder)
{
    source->folder = xstrdup(folder);
    source->rows = open_rows(folder, COMMITTED_FOLDER "/" ROWS_FILE);
    if (!source->rows)
        source->rows = open_rows(folder, ROWS_FILE);
    source->rows_errno = errno;
}

static int open_result(struct run_source *source, const char *file, const char *folder,
                       struct error *err)
{
    source->file = xstrdup(file);
    run_source_use_folder(source, folder);
    return run_source_read(source, file, err);
}

/* 0 if the folder has none. */
static ino_t result_inode(const char *folder)
{
    char *file = run_source_find_result(folder);
    struct stat info;
    ino_t inode = file && stat(file, &info) == 0 ? info.st_ino : 0;
    free(file);
    return inode;
}

/* The result and the rows are of one run if the folder had the same result before and after. */
int run_source_open_folder(struct run_source *source, const char *folder, struct error *err)
{
    for (int attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
        run_source_close(source);
        ino_t before = result_inode(folder);
        char *file = run_source_find_result(folder);
        int status = file ? open_result(source, file, folder, err)
                          : error_set(err, "%s holds no run: it has no " RESULT_FILE, folder);
        bool moved = file && !file_is_regular(file);
        free(file);
        if (!moved && result_inode(folder) == before)
            return status;
    }
    return error_set(err, "%s keeps changing", folder);
}

/* A folder's result.json stands for the folder, and a link for what it leads to. */
static int open_saved(struct run_source *source, const char *name, struct error *err)
{
    struct stat info;
    if (stat(name, &info) == 0 && S_ISDIR(info.st_mode))
        return run_source_open_folder(source, name, err);
    char *real = file_kind(name) == S_IFLNK ? realpath(name, NULL) : NULL;
    const char *file = real ? real : name, *slash = strrchr(file, '/');
    char *copy = xstrdup(file);
    const char *folder = dirname(copy);
    int status = streq(slash ? slash + 1 : file, RESULT_FILE) && result_inode(folder)
                     ? run_source_open_folder(source, folder, err)
                     : open_result(source, file, folder, err);
    free(copy);
    free(real);
    return status;
}

/* A run's id has neither a slash nor a dot. */
static bool looks_like_path(const char *name)
{
    return strpbrk(name, "/.") != NULL;
}

static int ask_daemon(struct run_source *source, const char *run,
                      const struct client_options *options, struct client *client,
                      struct error *err)
{
    bool ready = client->server.port != 0 || client_init(client, options, err) == 0;
    cJSON *document = ready ? client_status(client, run, 0, err) : NULL;
    if (document) {
        run_source_take(source, document);
        source->client = client;
        return 0;
    }
    if (client->failure != EXIT_INCONCLUSIVE)
        return client->failure;
    if (run)
        error_wrap(err, "there is no folder \"%s\", and no daemon to ask for that run", run);
    return EXIT_INCONCLUSIVE;
}

static bool ask_private_daemon(struct run_source *source, const char *job, struct client *client)
{
    struct error ignored;
    if (client->server.port != 0 || !private_job_find(job, client))
        return false;
    source->private_daemon = ask_daemon(source, job, NULL, client, &ignored) == 0;
    if (!source->private_daemon) {
        client_close(client);
        *client = (struct client){0};
    }
    return source->private_daemon;
}

/* Another run may have been saved there since. */
static bool open_by_link(struct run_source *source, const char *kind, const char *name)
{
    char *folder = cache_link_follow(kind, name);
    struct error ignored;
    bool found = folder && run_source_open_folder(source, folder, &ignored) == 0 &&
                 (streq(source->result.job, name) || streq(source->result.run, name));
    if (!found)
        run_source_close(source);
    free(folder);
    return found;
}

/* A job may be named like a file, or like a folder that holds no run. */
static int open_by_name(struct run_source *source, const char *name,
                        const struct client_options *options, struct client *client,
                        struct error *err)
{
    bool own_daemons = !client_server_was_typed(options);
    if (own_daemons && ask_private_daemon(source, name, client))
        return 0;
    bool exists = access(name, F_OK) == 0;
    if (exists && open_saved(source, name, err) == 0)
        return 0;
    run_source_close(source);
    char *saved = xasprintf(RESULTS_FOLDER "/%s", name);
    bool is_saved = !exists && result_inode(saved);
    int status = is_saved ? (run_source_open_folder(source, saved, err) < 0 ? EXIT_USAGE : 0)
                          : ask_daemon(source, name, options, client, err);
    free(saved);
    if (is_saved || status == 0)
        return status;
    if (own_daemons && (open_by_link(source, LINKS_SAVED_JOBS, name) ||
                        open_by_link(source, LINKS_SAVED_RUNS, name)))
        return 0;
    if (exists || looks_like_path(name))
        return open_saved(source, name, err) < 0 ? EXIT_USAGE : 0;
    return status;
}

int run_source_open(struct run_source *source, const char *name,
                    const struct client_options *options, struct client *client, struct error *err)
{
    *source = (struct run_source){0};
    struct error ignored;
    if (!name)
        return ask_daemon(source, NULL, options, client, err);
    /* Every run's id would do as a job's name. */
    if (job_check_name(name, &ignored) == 0)
        return open_by_name(source, name, options, client, err);
    if (access(name, F_OK) == 0 || looks_like_path(name))
        return open_saved(source, name, err) < 0 ? EXIT_USAGE : 0;
    return ask_daemon(source, name, options, client, err);
}

int run_source_open_run(struct run_source *source, const char *name,
                        const struct client_options *options, struct client *client,
                        struct error *err)
{
    int status = run_source_open(source, name, options, client, err);
    if (status != 0 || source->result.run)
        return status;
    if (source->folder)
        error_set(err, "%s holds no run", name);
    else
        error_set(err, "pool %s has had no run yet", client->pool ? client->pool : "default");
    return EXIT_INCONCLUSIVE;
}

void run_source_close(struct run_source *source)
{
    cJSON_Delete(source->document);
    result_free(&source->result);
    free(source->file);
    free(source->folder);
    if (source->rows)
        fclose(source->rows);
    if (source->reading)
        fclose(source->reading);
    *source = (struct run_source){0};
}

static int visit_lines(FILE *file, const char *step, row_visitor *visit, void *arg,
                       struct error *err)
{
    char *line = NULL;
    size_t capacity = 0;
    int status = 0;
    ssize_t length;
    for (size_t number = 1; status == 0 && (length = getline(&line, &capacity, file)) > 0;
         number++) {
        cJSON *row = json_parse(line, (size_t)length, err);
        if (!row)
            status = error_wrap(err, "row %zu", number);
        else if (!step || streq(json_text(row, "step", NULL), step))
            visit(arg, row);
        cJSON_Delete(row);
    }
    free(line);
    return ferror(file) ? error_errno(err, "cannot read") : status;
}

static int visit_saved_rows(const struct run_source *source, const char *step, row_visitor *visit,
                            void *arg, struct error *err)
{
    errno = source->rows_errno;
    int status = source->rows && fseek(source->rows, 0, SEEK_SET) == 0
                     ? visit_lines(source->rows, step, visit, arg, err)
                     : error_errno(err, "cannot open");
    return status < 0 ? error_wrap(err, "%s/" ROWS_FILE, source->folder) : 0;
}

static int visit_stored_rows(const struct run_source *source, const char *step, row_visitor *visit,
                             void *arg, struct error *err)
{
    cJSON *after = NULL;
    do {
        cJSON *request = client_request(source->client, "rows");
        json_add_text(request, "run", source->result.run ? source->result.run : "");
        if (step)
            json_add_text(request, "step", step);
        if (after)
            json_add(request, "after", after);
        cJSON *reply = client_call(source->client, request, err);
        if (!reply)
            return -1;
        const cJSON *row;
        cJSON_ArrayForEach(row, json_get(reply, "rows"))
            visit(arg, row);
        const cJSON *next = json_get(reply, "next");
        after = next && !cJSON_IsNull(next) ? json_copy(next) : NULL;
        cJSON_Delete(reply);
    } while (after);
    return 0;
}

int run_source_visit_rows(const struct run_source *source, const char *step, row_visitor *visit,
                          void *arg, struct error *err)
{
    if (source->folder)
        return visit_saved_rows(source, step, visit, arg, err);
    return visit_stored_rows(source, step, visit, arg, err);
}
