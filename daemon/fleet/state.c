/* The fleet's hosts, and their stored form. */
#include "daemon/fleet/state.h"

#include <stdlib.h>

/* The record of the shared faults. No host has this name. */
#define SHARED_RECORD ""

struct fleet *fleet_create(void)
{
    return xcalloc(1, sizeof(struct fleet));
}

static void destroy_host(struct fleet_host *host)
{
    char *texts[] = {host->name, host->long_name, host->tested,        host->run,
                     host->plan, host->changed,   host->network_tested};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    open_faults_free(&host->faults);
    clearance_free(&host->cleared);
    trends_free(&host->trends);
    free(host);
}

void fleet_destroy(struct fleet *fleet)
{
    if (!fleet)
        return;
    for (size_t i = 0; i < fleet->host_count; i++)
        destroy_host(fleet->hosts[i]);
    free((void *)fleet->hosts);
    host_set_free(&fleet->names, NULL);
    open_faults_free(&fleet->shared);
    strings_free(&fleet->forgotten);
    map_clear(&fleet->classes, free);
    free(fleet);
}

struct fleet_host *fleet_find_host(const struct fleet *fleet, const char *name)
{
    const struct host_name *known = host_set_match(&fleet->names, name, NULL).host;
    return known ? known->value : NULL;
}

static void index_host(struct fleet *fleet, struct fleet_host *host)
{
    host_set_add(&fleet->names, host->name)->value = host;
    if (host->long_name)
        host_set_add(&fleet->names, host->long_name)->value = host;
}

struct fleet_host *fleet_enter_host(struct fleet *fleet, const char *name)
{
    struct fleet_host *host = fleet_find_host(fleet, name);
    if (!host && fleet->host_count == HOSTLIST_MAX_HOSTS)
        return NULL;
    if (!host) {
        host = xcalloc(1, sizeof *host);
        host->name = xstrdup(name);
        *ARRAY_PUSH(fleet->hosts, fleet->host_count) = host;
    }
    /* From now on, the same short name in another domain is another host. */
    if (!host->long_name && strlen(name) > strlen(host->name) + 1)
        host->long_name = xstrdup(name);
    index_host(fleet, host);
    host->unsaved = true;
    return host;
}

void fleet_remove_host(struct fleet *fleet, struct fleet_host *host)
{
    host_set_add(&fleet->names, host->name)->value = NULL;
    if (host->long_name)
        host_set_add(&fleet->names, host->long_name)->value = NULL;
    size_t index = 0;
    while (fleet->hosts[index] != host)
        index++;
    fleet->hosts[index] = fleet->hosts[--fleet->host_count];
    strings_add(&fleet->forgotten, host->name);
    destroy_host(host);
}

void fleet_list_names(const struct fleet *fleet, struct strings *names)
{
    for (size_t i = 0; i < fleet->host_count; i++)
        strings_add(names, fleet->hosts[i]->name);
}

static cJSON *host_to_json(const struct fleet_host *host)
{
    cJSON *json = json_object();
    json_add_known_text(json, "long_name", host->long_name);
    json_add_known_text(json, "tested", host->tested);
    json_add_known_text(json, "run", host->run);
    json_add_known_text(json, "plan", host->plan);
    json_add_known_text(json, "network_tested", host->network_tested);
    json_add_flag(json, "passed", host->passed);
    json_add_flag(json, "on_gpus", host->on_gpus);
    json_add_known_text(json, "changed", host->changed);
    json_add(json, "faults", open_faults_to_json(&host->faults));
    clearance_to_json(json, &host->cleared);
    json_add(json, "trends", trends_to_json(&host->trends));
    return json;
}

void fleet_save(struct fleet *fleet, void (*save)(void *arg, const char *name, const cJSON *record),
                void *arg)
{
    for (size_t i = 0; i < fleet->forgotten.count; i++)
        save(arg, fleet->forgotten.at[i], NULL);
    strings_free(&fleet->forgotten);
    for (size_t i = 0; i < fleet->host_count; i++) {
        if (!fleet->hosts[i]->unsaved)
            continue;
        cJSON *record = host_to_json(fleet->hosts[i]);
        save(arg, fleet->hosts[i]->name, record);
        cJSON_Delete(record);
        fleet->hosts[i]->unsaved = false;
    }
    if (fleet->shared_unsaved) {
        cJSON *record = open_faults_to_json(&fleet->shared);
        save(arg, SHARED_RECORD, record);
        cJSON_Delete(record);
        fleet->shared_unsaved = false;
    }
}

void fleet_restore(struct fleet *fleet, const char *name, const cJSON *record)
{
    if (streq(name, SHARED_RECORD)) {
        open_faults_free(&fleet->shared);
        fleet->shared = open_faults_from_json(record);
        return;
    }
    struct fleet_host *host = xcalloc(1, sizeof *host);
    *host = (struct fleet_host){
        .name = xstrdup(name),
        .long_name = json_dup_text(record, "long_name"),
        .tested = json_dup_text(record, "tested"),
        .run = json_dup_text(record, "run"),
        .plan = json_dup_text(record, "plan"),
        .network_tested = json_dup_text(record, "network_tested"),
        .passed = json_flag(record, "passed"),
        .on_gpus = json_flag(record, "on_gpus"),
        .changed = json_dup_text(record, "changed"),
        .faults = open_faults_from_json(json_get(record, "faults")),
        .cleared = clearance_from_json(record),
        .trends = trends_from_json(json_get(record, "trends")),
    };
    *ARRAY_PUSH(fleet->hosts, fleet->host_count) = host;
    index_host(fleet, host);
}
