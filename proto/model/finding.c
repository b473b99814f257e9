#include "proto/model/finding.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/plan/hostlist.h"

const struct finding_kind_spec finding_kinds[] = {
    [FINDING_ABSENT] = {"absent", .unavailable = true},
    [FINDING_BEHIND] = {"behind", .may_exclude = true},
    [FINDING_BROKEN_FABRIC] = {"broken_fabric"},
    [FINDING_BROKEN_HOST] = {"broken_host", .may_exclude = true},
    [FINDING_BROKEN_PATH] = {"broken_path"},
    [FINDING_BUSY] = {"busy", .unavailable = true},
    [FINDING_CONFIG] = {"config"},
    [FINDING_CONTRACT] = {"contract"},
    [FINDING_CORRUPT] = {"corrupt", .may_exclude = true},
    [FINDING_DEAD] = {"dead", .may_exclude = true},
    [FINDING_DEADLOCK] = {"deadlock"},
    [FINDING_DUPLICATE_GPU] = {"duplicate_gpu"},
    [FINDING_FROZEN] = {"frozen", .may_exclude = true},
    [FINDING_HARDWARE] = {"hardware", .may_exclude = true},
    [FINDING_LINK_ERRORS] = {"link_errors"},
    [FINDING_MISMATCH] = {"mismatch"},
    [FINDING_REGRESSION] = {"regression", .about_speed = true},
    [FINDING_SILENT] = {"silent"},
    [FINDING_SLOW_COMMUNICATOR] = {"slow_communicator", .about_speed = true},
    [FINDING_SLOW_FABRIC] = {"slow_fabric", .about_speed = true},
    [FINDING_SLOW_GPU] = {"slow_gpu", .may_exclude = true, .about_speed = true},
    [FINDING_SLOW_HOST] = {"slow_host", .may_exclude = true, .about_speed = true},
    [FINDING_SLOW_PATH] = {"slow_path", .about_speed = true},
    [FINDING_SLOW_RAIL] = {"slow_rail", .about_speed = true},
    [FINDING_STALLED] = {"stalled"},
    [FINDING_STRAGGLER] = {"straggler", .about_speed = true},
    [FINDING_STUCK] = {"stuck", .may_exclude = true},
    [FINDING_UNDERSPEED] = {"underspeed", .about_speed = true},
    [FINDING_UNEVEN] = {"uneven"},
    [FINDING_UNJUDGED] = {"unjudged"},
    [FINDING_UNKNOWN] = {"unknown"},
};

const char *const severity_names[] = {"note", "warn", "fail", NULL};
const char *const scope_names[] = {"job", "host", "path", "fabric", NULL};

/* Any other field is a detail. */
static const char *const own_fields[] = {
    "kind",  "severity",  "scope",   "step",     "cause",    "confirmed", "hosts", "ranks",
    "parts", "endpoints", "waiting", "affected", "evidence", "advice",    NULL,
};

const char *finding_kind_name(const struct finding *finding)
{
    return finding->unknown_kind ? finding->unknown_kind : finding_kinds[finding->kind].name;
}

bool finding_same_fault(const struct finding *a, const struct finding *b)
{
    return a->kind == b->kind && (a->cause == b->cause || streq(a->cause, b->cause));
}

void finding_add_evidence(struct finding *finding, const char *sentence)
{
    char *evidence = xasprintf("%s. %s", finding->evidence, sentence);
    free(finding->evidence);
    finding->evidence = evidence;
}

void finding_details_add_slowdown(cJSON *details, double slowdown, const char *baseline)
{
    json_add_number(details, "slowdown", round(1000 * slowdown) / 1000);
    json_add_known_text(details, "baseline", baseline);
}

void finding_set_unjudged_hosts(struct finding *finding, const struct strings *hosts)
{
    finding->details = finding->details ? finding->details : json_object();
    cJSON_DeleteItemFromObjectCaseSensitive(finding->details, "unjudged");
    hostlist_to_json(finding->details, "unjudged", hosts);
}

void finding_set_unjudged_ranks(struct finding *finding, const struct cluster *cluster,
                                const struct ranks *ranks)
{
    struct ranks parts = {0};
    struct strings hosts = {0};
    cluster_hosts_of(cluster, ranks, &parts);
    for (size_t i = 0; i < parts.count; i++)
        strings_add(&hosts, cluster->parts[parts.at[i]].name);
    finding_set_unjudged_hosts(finding, &hosts);
    strings_free(&hosts);
    ranks_free(&parts);
}

bool finding_leaves_unjudged(const struct finding *finding, const char *host)
{
    if (finding->kind != FINDING_UNJUDGED)
        return false;
    struct strings hosts = {0};
    hostlist_from_json(finding->details, "unjudged", &hosts);
    strings_add_all(&hosts, &finding->hosts);
    bool about = hosts.count == 0 || strings_contain(&hosts, host);
    strings_free(&hosts);
    return about;
}

bool finding_accuses(const struct finding *finding, const char *host, const char *uuid)
{
    bool names_other_gpu = false;
    for (size_t i = 0; uuid && i < finding->endpoint_count; i++) {
        const struct endpoint *endpoint = &finding->endpoints[i];
        if (endpoint->uuid && strcasecmp(endpoint->uuid, uuid) == 0)
            return true;
        names_other_gpu |= endpoint->uuid && streq(endpoint->host, host);
    }
    return host && strings_contain(&finding->hosts, host) && !names_other_gpu;
}

static void write_accused(cJSON *json, const struct finding *finding)
{
    json_add_texts(json, "hosts", &finding->hosts);
    json_add(json, "ranks", ranks_to_json(&finding->ranks));
    cJSON *list = json_add_array(json, "parts");
    for (size_t i = 0; i < finding->part_count; i++) {
        cJSON *part = json_add_object(list, NULL);
        json_add_text(part, "kind", part_kind_names[finding->parts[i].kind]);
        json_add_text(part, "name", finding->parts[i].name);
    }
    list = json_add_array(json, "endpoints");
    for (size_t i = 0; i < finding->endpoint_count; i++)
        json_add(list, NULL, endpoint_to_json(&finding->endpoints[i]));
}

cJSON *finding_to_json(const struct finding *finding)
{
    cJSON *json = json_object();
    json_add_text(json, "kind", finding_kind_name(finding));
    json_add_text(json, "severity", severity_names[finding->severity]);
    json_add_text(json, "scope", scope_names[finding->scope]);
    json_add_text(json, "step", finding->step);
    json_add_known_text(json, "cause", finding->cause);
    json_add_flag(json, "confirmed", finding->confirmed);
    json_add_text(json, "evidence", finding->evidence);
    json_add_text(json, "advice", finding->advice);
    const cJSON *detail;
    cJSON_ArrayForEach(detail, finding->details)
        json_add(json, detail->string, json_copy(detail));
    write_accused(json, finding);

    struct buf waiting = {0};
    ranks_format(&waiting, &finding->waiting);
    json_add_text(json, "waiting", buf_text(&waiting));
    buf_free(&waiting);
    hostlist_to_json(json, "affected", &finding->affected);
    return json;
}

static void read_accused(struct finding *finding, const cJSON *json)
{
    const cJSON *item;
    json_texts(json, "hosts", &finding->hosts);
    ranks_from_json(&finding->ranks, json_get(json, "ranks"));
    cJSON_ArrayForEach(item, json_get(json, "parts")) {
        int kind = name_index(part_kind_names, json_text(item, "kind", NULL));
        if (kind >= 0)
            *ARRAY_PUSH(finding->parts, finding->part_count) =
                (struct part_name){kind, xstrdup(json_text(item, "name", ""))};
    }
    cJSON_ArrayForEach(item, json_get(json, "endpoints")) {
        struct endpoint borrowed = endpoint_from_json(item);
        *ARRAY_PUSH(finding->endpoints, finding->endpoint_count) = endpoint_copy(&borrowed);
    }
}

struct finding finding_from_json(const cJSON *json)
{
    const char *kind = json_text(json, "kind", "");
    struct finding finding = {
        .severity = json_choice(json, "severity", severity_names, SEVERITY_NOTE),
        .scope = json_choice(json, "scope", scope_names, SCOPE_JOB),
        .step = json_dup_text(json, "step"),
        .cause = json_dup_text(json, "cause"),
        .confirmed = json_flag(json, "confirmed"),
        .evidence = xstrdup(json_text(json, "evidence", "")),
        .advice = xstrdup(json_text(json, "advice", "")),
    };
    while (finding.kind < FINDING_UNKNOWN && !streq(finding_kinds[finding.kind].name, kind))
        finding.kind++;
    if (finding.kind == FINDING_UNKNOWN && *kind)
        finding.unknown_kind = xstrdup(kind);
    read_accused(&finding, json);
    ranks_parse(&finding.waiting, json_text(json, "waiting", ""));
    hostlist_from_json(json, "affected", &finding.affected);

    const cJSON *field;
    cJSON_ArrayForEach(field, json) {
        if (!field->string || name_index(own_fields, field->string) >= 0)
            continue;
        finding.details = finding.details ? finding.details : json_object();
        json_set(finding.details, field->string, json_copy(field));
    }
    return finding;
}

struct finding finding_copy(const struct finding *finding)
{
    struct finding copy = {
        .kind = finding->kind,
        .unknown_kind = text_dup(finding->unknown_kind),
        .severity = finding->severity,
        .scope = finding->scope,
        .step = text_dup(finding->step),
        .cause = text_dup(finding->cause),
        .confirmed = finding->confirmed,
        .evidence = xstrdup(finding->evidence),
        .advice = xstrdup(finding->advice),
        .details = finding->details ? json_copy(finding->details) : NULL,
    };
    ranks_add_all(&copy.ranks, &finding->ranks);
    ranks_add_all(&copy.waiting, &finding->waiting);
    strings_add_all(&copy.hosts, &finding->hosts);
    strings_add_all(&copy.affected, &finding->affected);
    for (size_t i = 0; i < finding->part_count; i++)
        *ARRAY_PUSH(copy.parts, copy.part_count) =
            (struct part_name){finding->parts[i].kind, xstrdup(finding->parts[i].name)};
    for (size_t i = 0; i < finding->endpoint_count; i++)
        *ARRAY_PUSH(copy.endpoints, copy.endpoint_count) = endpoint_copy(&finding->endpoints[i]);
    return copy;
}

void finding_free(struct finding *finding)
{
    for (size_t i = 0; i < finding->part_count; i++)
        free(finding->parts[i].name);
    for (size_t i = 0; i < finding->endpoint_count; i++)
        endpoint_free(&finding->endpoints[i]);
    free(finding->parts);
    free(finding->endpoints);
    ranks_free(&finding->ranks);
    ranks_free(&finding->waiting);
    strings_free(&finding->hosts);
    strings_free(&finding->affected);
    free(finding->unknown_kind);
    free(finding->step);
    free(finding->cause);
    free(finding->evidence);
    free(finding->advice);
    cJSON_Delete(finding->details);
}
