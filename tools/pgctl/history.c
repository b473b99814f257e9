#include "tools/pgctl/history.h"

#include <dirent.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/util/log.h"
#include "tools/pgctl/run_source.h"

static bool has_gpu(const cJSON *worker, const char *uuid)
{
    const cJSON *device;
    cJSON_ArrayForEach(device, json_get(worker, "devices"))
        if (strcasecmp(json_text(device, "uuid", ""), uuid) == 0)
            return true;
    return false;
}

/* Where the filter's host or GPU was in the run; NULL if it took no part. */
static const char *find_host(const struct result *result, const struct history_filter *filter)
{
    const cJSON *worker;
    cJSON_ArrayForEach(worker, result->inventory) {
        const char *host = json_text(worker, "host", "");
        if ((!filter->host || streq(host, filter->host)) &&
            (!filter->gpu || has_gpu(worker, filter->gpu)))
            return host;
    }
    return NULL;
}

/* NULL if the filter leaves the run out. */
static cJSON *summarize(const struct result *result, const struct history_filter *filter)
{
    const char *host = find_host(result, filter);
    if ((filter->pool && !streq(result->pool, filter->pool)) || (filter->gpu && !host))
        return NULL;
    cJSON *summary = result_summary(result);
    if (!filter->host && !filter->gpu)
        return summary;
    result_narrow_summary(summary, host ? host : filter->host, filter->gpu);
    /* A host that never joined has a record all the same. */
    if (host || cJSON_GetArraySize(json_get(summary, "findings")) > 0)
        return summary;
    cJSON_Delete(summary);
    return NULL;
}

/* NULL if there is no run to list there. */
static cJSON *read_run(const char *folder, const struct history_filter *filter)
{
    char *path = run_source_find_result(folder);
    cJSON *run = NULL;
    if (path) {
        struct error err;
        struct run_source source = {0};
        if (run_source_read(&source, path, &err) == 0)
            run = summarize(&source.result, filter);
        else
            log_warn("%s", err.text);
        run_source_close(&source);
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
        bool skipped = streq(entry->d_name, "..") || starts_with(entry->d_name, HIDDEN_PREFIX);
        cJSON *run = skipped ? NULL : read_run(path, filter);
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
