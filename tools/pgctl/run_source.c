#include "tools/pgctl/run_source.h"

#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"

static const size_t LARGEST_RESULT = (size_t)1 << 30;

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
    source->result = result_from_json(document);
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

static int open_saved(struct run_source *source, const char *name, bool is_folder,
                      struct error *err)
{
    char *path = is_folder ? xasprintf("%s/" RESULT_FILE, name) : xstrdup(name);
    int status = run_source_read(source, path, err);
    source->folder = xstrdup(dirname(path));
    free(path);
    return status == 0 ? 0 : EXIT_USAGE;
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
    else if (access(RESULTS_FOLDER, F_OK) == 0)
        error_wrap(err,
                   "name a run that `pgctl runs " RESULTS_FOLDER "` lists, for there is no daemon");
    return EXIT_INCONCLUSIVE;
}

int run_source_open(struct run_source *source, const char *name,
                    const struct client_options *options, struct client *client, struct error *err)
{
    *source = (struct run_source){0};
    struct stat info;
    if (name && stat(name, &info) == 0)
        return open_saved(source, name, S_ISDIR(info.st_mode), err);
    if (name && looks_like_path(name)) {
        error_errno(err, "%s", name);
        return EXIT_USAGE;
    }

    char *saved = xasprintf(RESULTS_FOLDER "/%s", name ? name : "");
    int status = name && stat(saved, &info) == 0 ? open_saved(source, saved, true, err)
                                                 : ask_daemon(source, name, options, client, err);
    free(saved);
    return status;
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
    free(source->folder);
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

static int visit_saved_rows(const char *folder, const char *step, row_visitor *visit, void *arg,
                            struct error *err)
{
    char *path = xasprintf("%s/" ROWS_FILE, folder);
    FILE *file = fopen(path, "re");
    int status = file ? visit_lines(file, step, visit, arg, err) : error_errno(err, "cannot open");
    if (status < 0)
        error_wrap(err, "%s", path);
    if (file)
        fclose(file);
    free(path);
    return status;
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
        return visit_saved_rows(source->folder, step, visit, arg, err);
    return visit_stored_rows(source, step, visit, arg, err);
}
