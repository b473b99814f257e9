#include "tools/pgctl/history.h"

#include <dirent.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "proto/util/log.h"
#include "tools/pgctl/run_source.h"

/* Where a host or GPU was in one run. */
struct appearance {
    bool took_part;
    const char *host; /* NULL for a GPU that was not there */
    int rank;         /* -1 for a whole host */
};

static bool has_text(const cJSON *array, const char *text)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, array)
        if (streq(cJSON_GetStringValue(item), text))
            return true;
    return false;
}

static bool has_number(const cJSON *array, int number)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, array)
        if (cJSON_IsNumber(item) && item->valueint == number)
            return true;
    return false;
}

static struct appearance find_part(const cJSON *result, const struct history_filter *filter)
{
    const cJSON *worker;
    cJSON_ArrayForEach(worker, json_get(result, "inventory")) {
        const char *host = json_text(worker, "host", "");
        if (filter->host && !streq(host, filter->host))
            continue;
        if (!filter->gpu)
            return (struct appearance){true, host, -1};
        int index = 0;
        const cJSON *device;
        cJSON_ArrayForEach(device, json_get(worker, "devices")) {
            const cJSON *rank = cJSON_GetArrayItem(json_get(worker, "ranks"), index++);
            if (strcasecmp(json_text(device, "uuid", ""), filter->gpu) == 0)
                return (struct appearance){true, host, rank ? rank->valueint : -1};
        }
    }
    /* A host that never joined has a record all the same. */
    return (struct appearance){false, filter->gpu ? NULL : filter->host, -1};
}

static bool accuses(const cJSON *finding, struct appearance part)
{
    const cJSON *ranks = json_get(finding, "ranks");
    return has_text(json_get(finding, "hosts"), part.host) &&
           (part.rank < 0 || cJSON_GetArraySize(ranks) == 0 || has_number(ranks, part.rank));
}

/* NULL if the filter leaves the run out. */
static cJSON *summarize(const cJSON *result, const struct history_filter *filter)
{
    static const char *const fields[] = {"run",     "pool",  "state",      "verdict", "backend",
                                         "started", "ended", "world_size", "tested",  "exclude"};
    bool of_part = filter->host || filter->gpu;
    struct appearance part = find_part(result, filter);
    cJSON *run = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (json_get(result, fields[i]))
            json_add(run, fields[i], json_copy(json_get(result, fields[i])));
    json_add_text(run, "plan", json_text(json_get(result, "plan"), "name", NULL));
    cJSON *findings = json_add_array(run, "findings");
    const cJSON *finding;
    cJSON_ArrayForEach(finding, json_get(result, "findings"))
        if (!of_part || accuses(finding, part))
            json_add(findings, NULL, json_copy(finding));

    bool in_pool = !filter->pool || streq(json_text(result, "pool", NULL), filter->pool);
    if (in_pool && (!of_part || part.took_part || findings->child))
        return run;
    cJSON_Delete(run);
    return NULL;
}

/* NULL if there is no run to list there. */
static cJSON *read_run(const char *folder, const struct history_filter *filter)
{
    char *path = xasprintf("%s/" RESULT_FILE, folder);
    cJSON *run = NULL;
    if (access(path, F_OK) == 0) {
        struct error err;
        cJSON *result = run_source_read_result(path, &err);
        if (result)
            run = summarize(result, filter);
        else
            log_warn("%s", err.text);
        cJSON_Delete(result);
    }
    if (run)
        json_add_text(run, "folder", folder);
    free(path);
    return run;
}

static int compare_newest_first(const void *left, const void *right)
{
    const cJSON *a = *(cJSON *const *)left, *b = *(cJSON *const *)right;
    return strcmp(json_text(b, "ended", ""), json_text(a, "ended", ""));
}

cJSON *history_read(const char *folder, const struct history_filter *filter, struct error *err)
{
    DIR *listing = opendir(folder);
    if (!listing) {
        error_errno(err, "cannot read %s", folder);
        return NULL;
    }
    cJSON **found = NULL;
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char *path = xasprintf("%s/%s", folder, entry->d_name);
        cJSON *run = streq(entry->d_name, "..") ? NULL : read_run(path, filter);
        if (run)
            *ARRAY_PUSH(found, count) = run;
        free(path);
    }
    closedir(listing);

    if (found)
        qsort(found, count, sizeof(cJSON *), compare_newest_first);
    cJSON *runs = json_array();
    for (size_t i = 0; i < count; i++) {
        if (i < (size_t)filter->limit)
            json_add(runs, NULL, found[i]);
        else
            cJSON_Delete(found[i]);
    }
    free(found);
    return runs;
}
