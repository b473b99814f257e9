#include "tools/pgctl/lookup/history.h"

#include <dirent.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/util/log.h"
#include "tools/pgctl/lookup/run_source.h"

static bool has_gpu(const cJSON *worker, const char *uuid)
{
    const cJSON *device;
    cJSON_ArrayForEach(device, json_get(worker, "devices"))
        if (strcasecmp(json_text(device, "uuid", ""), uuid) == 0)
            return true;
    return false;
}

/* A run that may be listed. Which of its hosts are wanted is known only once all runs are read. */
struct saved_run {
    cJSON *summary;
    struct strings hosts; /* those that may be */
};

struct history_search {
    const struct history_filter *filter;
    struct host_set wanted, known;
    struct saved_run *runs;
    size_t count;
};

static void note_host(struct history_search *search, const char *host, bool has_part,
                      struct strings *hosts)
{
    host_set_add(&search->known, host);
    if (has_part &&
        (!search->filter->hosts.count || host_set_match(&search->wanted, host, NULL).host))
        strings_add(hosts, host);
}

static void note_hosts(struct history_search *search, const struct result *result,
                       struct strings *hosts)
{
    const char *gpu = search->filter->gpu;
    const cJSON *worker;
    cJSON_ArrayForEach(worker, result->inventory)
        note_host(search, json_text(worker, "host", ""), !gpu || has_gpu(worker, gpu), hosts);
    /* A watched job has no inventory. */
    for (size_t i = 0; result->job && i < result->tested.count; i++)
        note_host(search, result->tested.at[i], !gpu, hosts);
    /* A host that never joined has a record all the same. */
    for (size_t i = 0; i < result->untested.count; i++)
        note_host(search, result->untested.at[i], !gpu, hosts);
    for (size_t i = 0; i < result->findings.count; i++)
        for (size_t j = 0; j < result->findings.at[i].hosts.count; j++)
            note_host(search, result->findings.at[i].hosts.at[j], !gpu, hosts);
}

static bool is_about_parts(const struct history_filter *filter)
{
    return filter->hosts.count > 0 || filter->gpu;
}

static void note_run(struct history_search *search, const struct result *result, const char *folder)
{
    const struct history_filter *filter = search->filter;
    if (filter->pool && !streq(result->pool, filter->pool))
        return;
    struct saved_run *run = ARRAY_PUSH(search->runs, search->count);
    run->summary = result_summary(result);
    json_add_text(run->summary, "folder", folder);
    if (is_about_parts(filter))
        note_hosts(search, result, &run->hosts);
}

static void read_run(struct history_search *search, const char *folder)
{
    char *path = run_source_find_result(folder);
    if (!path)
        return;
    struct error err;
    struct run_source source = {0};
    if (run_source_read(&source, path, &err) == 0)
        note_run(search, &source.result, folder);
    else
        log_warn("%s", err.text);
    run_source_close(&source);
    free(path);
}

static int read_runs(struct history_search *search, const char *folder, struct error *err)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return error_errno(err, "cannot read %s", folder);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char *path = xasprintf("%s/%s", folder, entry->d_name);
        if (!streq(entry->d_name, "..") && !starts_with(entry->d_name, HIDDEN_PREFIX))
            read_run(search, path);
        free(path);
    }
    closedir(listing);
    return 0;
}

static int compare_newest_first(const void *left, const void *right)
{
    const struct saved_run *a = left, *b = right;
    return strcmp(json_text(b->summary, "ended", ""), json_text(a->summary, "ended", ""));
}

/* Narrows the summary to the wanted parts. False if the run had none of them. */
static bool narrow(const struct history_search *search, struct saved_run *run)
{
    const struct history_filter *filter = search->filter;
    struct strings hosts = {0};
    for (size_t i = 0; i < run->hosts.count; i++)
        if (!filter->hosts.count || host_set_fits(&search->wanted, run->hosts.at[i]))
            strings_add(&hosts, run->hosts.at[i]);
    bool any = hosts.count > 0;
    if (any)
        result_narrow_summary(run->summary, &hosts, filter->gpu);
    strings_free(&hosts);
    return any;
}

static void list_runs(struct history_search *search, cJSON *runs)
{
    if (!search->runs)
        return;
    qsort(search->runs, search->count, sizeof *search->runs, compare_newest_first);
    int left = search->filter->limit;
    for (size_t i = 0; left > 0 && i < search->count; i++) {
        if (is_about_parts(search->filter) && !narrow(search, &search->runs[i]))
            continue;
        json_add(runs, NULL, json_copy(search->runs[i].summary));
        left--;
    }
}

/* Adds `near` if no run has any of the hosts. */
static void add_near_misses(const struct history_search *search, cJSON *reply)
{
    struct strings found = {0}, known = {0};
    hostlist_select(&search->filter->hosts, &search->known, &found);
    MAP_FOREACH(entry, &search->known.names)
        strings_add(&known, ((const struct host_name *)map_value(entry))->text);
    if (found.count == 0)
        hostlist_add_near(reply, &search->filter->hosts, &known);
    strings_free(&found);
    strings_free(&known);
}

cJSON *history_read(const char *folder, const struct history_filter *filter, struct error *err)
{
    struct history_search search = {.filter = filter};
    for (size_t i = 0; i < filter->hosts.count; i++)
        host_set_add(&search.wanted, filter->hosts.at[i].name);
    cJSON *reply = json_object();
    if (read_runs(&search, folder, err) == 0) {
        add_near_misses(&search, reply);
        list_runs(&search, json_add_array(reply, "runs"));
    } else {
        cJSON_Delete(reply);
        reply = NULL;
    }
    for (size_t i = 0; i < search.count; i++) {
        cJSON_Delete(search.runs[i].summary);
        strings_free(&search.runs[i].hosts);
    }
    free(search.runs);
    host_set_free(&search.wanted, NULL);
    host_set_free(&search.known, NULL);
    return reply;
}
