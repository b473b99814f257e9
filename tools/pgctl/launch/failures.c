/* The hosts that could not be started. What that means for the run is the daemon's to say. */
#include <stdlib.h>

#include "proto/util/log.h"
#include "tools/pgctl/launch/internal.h"

enum {
    LONGEST_REASON = 300,
    MOST_REASONS_LOGGED = 20,
};

void launch_note_failure(struct launch *launch, const char *host, int status, const char *reason)
{
    /* This comes from other programs' output, and must not get the request refused. */
    struct error ignored;
    if (map_get_text(&launch->failures, host) || hostlist_check_name(host, &ignored) < 0 ||
        map_count(&launch->failures) >= HOSTLIST_MAX_HOSTS)
        return;
    struct buf text = {0};
    text_append_utf8(&text, reason, strnlen(reason, LONGEST_REASON));
    cJSON *failure = json_object();
    json_add_text(failure, "reason", buf_text(&text));
    if (status >= 0 && status <= 255)
        json_add_integer(failure, "status", status);
    map_put_text(&launch->failures, host, failure);
    mask_add_host(launch->mask, host);
    buf_free(&text);
}

bool launch_note_setup_failure(struct launch *launch, const char *line)
{
    const char *host = launch->options->setup ? strstr(line, SETUP_FAILED) : NULL;
    const char *reason = host ? strstr(host += strlen(SETUP_FAILED), ": ") : NULL;
    if (!reason)
        return false;
    char *name = xstrndup(host, (size_t)(reason - host));
    /* A launcher's word that the task has exited may have overtaken this one. */
    if (!json_flag(map_get_text(&launch->failures, name), "setup"))
        cJSON_Delete(map_remove_text(&launch->failures, name));
    launch_note_failure(launch, name, -1, reason + 2);
    cJSON *failure = map_get_text(&launch->failures, name);
    if (failure)
        json_set(failure, "setup", cJSON_CreateTrue());
    free(name);
    return true;
}

cJSON *launch_hosts_not_set_up(const struct launch *launch)
{
    cJSON *hosts = NULL;
    MAP_FOREACH(entry, &launch->failures) {
        if (!json_flag(map_value(entry), "setup"))
            continue;
        hosts = hosts ? hosts : json_array();
        json_add_text(hosts, NULL, map_key(entry, NULL));
    }
    return hosts;
}

struct map launch_index_by_host(const cJSON *workers)
{
    struct map joined = {0};
    cJSON *worker;
    cJSON_ArrayForEach(worker, workers)
        map_put_text(&joined, json_text(worker, "host", ""), worker);
    return joined;
}

size_t launch_report_failures(const struct launch *launch, const cJSON *workers, cJSON *request)
{
    struct map joined = launch_index_by_host(workers);
    cJSON *errors = json_add_object(request, "launch_errors");
    size_t count = 0;
    launch_mask_failures(launch);
    MAP_FOREACH(entry, &launch->failures) {
        const char *host = map_key(entry, NULL);
        if (map_get_text(&joined, host))
            continue;
        if (count < MAX_LAUNCH_ERRORS)
            json_add(errors, host, json_copy(map_value(entry)));
        if (++count <= MOST_REASONS_LOGGED)
            log_warn("%s could not be started: %s", host,
                     json_text(map_value(entry), "reason", ""));
    }
    if (count > MOST_REASONS_LOGGED)
        log_warn("nor could %zu more hosts", count - MOST_REASONS_LOGGED);
    if (count > MAX_LAUNCH_ERRORS)
        log_warn("the result has the reasons of the first %d", MAX_LAUNCH_ERRORS);
    map_clear(&joined, NULL);
    return count;
}
