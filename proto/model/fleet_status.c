#include "proto/model/fleet_status.h"

#include <math.h>
#include <stdlib.h>

const char *const host_state_names[] = {"healthy", "unknown", "suspect", "failed", NULL};

void clearance_to_json(cJSON *object, const struct clearance *cleared)
{
    if (!cleared->time)
        return;
    cJSON *json = json_add_object(object, "cleared");
    json_add_text(json, "time", cleared->time);
    json_add_text(json, "user", cleared->user);
    json_add_text(json, "reason", cleared->reason);
}

struct clearance clearance_from_json(const cJSON *object)
{
    const cJSON *json = json_get(object, "cleared");
    return (struct clearance){json_dup_text(json, "time"), json_dup_text(json, "user"),
                              json_dup_text(json, "reason")};
}

void clearance_free(struct clearance *cleared)
{
    free(cleared->time);
    free(cleared->user);
    free(cleared->reason);
    *cleared = (struct clearance){0};
}

static void write_trend(cJSON *json, const struct part_trend *trend)
{
    json_add_text(json, "part_kind", part_kind_names[trend->part.kind]);
    json_add_text(json, "part", trend->part.name);
    json_add_known_text(json, "pci", trend->pci);
    json_add_text(json, "test", trend->test);
    json_add_number(json, "speed", trend->speed);
    json_add_text(json, "unit", trend->unit);
    json_add_number(json, "relative", trend->relative);
    json_add_number(json, "weekly", trend->weekly);
    json_add_integer(json, "days", trend->days);
    json_add_flag(json, "drifting", trend->drifting);
    cJSON *history = trend->history_count > 0 ? json_add_array(json, "history") : NULL;
    for (size_t i = 0; i < trend->history_count; i++)
        json_add_number(history, NULL, trend->history[i]);
}

static struct part_trend read_trend(const cJSON *json)
{
    struct part_trend trend = {
        .part = {json_choice(json, "part_kind", part_kind_names, PART_HOST),
                 xstrdup(json_text(json, "part", ""))},
        .pci = json_dup_text(json, "pci"),
        .test = xstrdup(json_text(json, "test", "")),
        .unit = xstrdup(json_text(json, "unit", "")),
        .speed = json_number(json, "speed", NAN),
        .relative = json_number(json, "relative", NAN),
        .weekly = json_number(json, "weekly", NAN),
        .days = json_int(json, "days", 0),
        .drifting = json_flag(json, "drifting"),
    };
    const cJSON *speed;
    cJSON_ArrayForEach(speed, json_get(json, "history"))
        *ARRAY_PUSH(trend.history, trend.history_count) = cJSON_GetNumberValue(speed);
    return trend;
}

static void write_host(cJSON *json, const struct host_status *host)
{
    json_add_text(json, "host", host->host);
    json_add_text(json, "state", host_state_names[host->state]);
    json_add_text(json, "reason", host->reason);
    json_add_text(json, "since", host->since);
    json_add_text(json, "tested", host->tested);
    json_add_text(json, "run", host->run);
    json_add_text(json, "network_tested", host->network_tested);
    json_add_flag(json, "avoid", host->avoid);
    json_add(json, "faults", open_faults_to_json(&host->faults));
    clearance_to_json(json, &host->cleared);
    cJSON *trends = json_add_array(json, "trends");
    for (size_t i = 0; i < host->trend_count; i++)
        write_trend(json_add_object(trends, NULL), &host->trends[i]);
}

static struct host_status read_host(const cJSON *json)
{
    struct host_status host = {
        .host = xstrdup(json_text(json, "host", "")),
        .state = json_choice(json, "state", host_state_names, HOST_UNKNOWN),
        .reason = xstrdup(json_text(json, "reason", "")),
        .since = json_dup_text(json, "since"),
        .tested = json_dup_text(json, "tested"),
        .run = json_dup_text(json, "run"),
        .network_tested = json_dup_text(json, "network_tested"),
        .avoid = json_flag(json, "avoid"),
        .faults = open_faults_from_json(json_get(json, "faults")),
        .cleared = clearance_from_json(json),
    };
    const cJSON *trend;
    cJSON_ArrayForEach(trend, json_get(json, "trends"))
        *ARRAY_PUSH(host.trends, host.trend_count) = read_trend(trend);
    return host;
}

void fleet_status_to_json(cJSON *json, const struct fleet_status *status)
{
    cJSON *hosts = json_add_array(json, "hosts");
    for (size_t i = 0; i < status->host_count; i++)
        write_host(json_add_object(hosts, NULL), &status->hosts[i]);
    json_add(json, "fabric", open_faults_to_json(&status->fabric));
    json_add_known_text(json, "near", status->near);
}

struct fleet_status fleet_status_from_json(const cJSON *json)
{
    struct fleet_status status = {.fabric = open_faults_from_json(json_get(json, "fabric")),
                                  .near = json_dup_text(json, "near")};
    const cJSON *host;
    cJSON_ArrayForEach(host, json_get(json, "hosts"))
        *ARRAY_PUSH(status.hosts, status.host_count) = read_host(host);
    return status;
}

static void free_host(struct host_status *host)
{
    for (size_t i = 0; i < host->trend_count; i++) {
        struct part_trend *trend = &host->trends[i];
        free(trend->part.name);
        free(trend->pci);
        free(trend->test);
        free(trend->unit);
        free(trend->history);
    }
    free(host->trends);
    char *texts[] = {host->host,   host->reason, host->since,
                     host->tested, host->run,    host->network_tested};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    open_faults_free(&host->faults);
    clearance_free(&host->cleared);
}

void fleet_status_free(struct fleet_status *status)
{
    for (size_t i = 0; i < status->host_count; i++)
        free_host(&status->hosts[i]);
    free(status->hosts);
    free(status->near);
    open_faults_free(&status->fabric);
    *status = (struct fleet_status){0};
}
