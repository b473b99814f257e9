#include "proto/model/findings.h"

#include <assert.h>
#include <stdarg.h>
#include <stdlib.h>

static bool says_the_same(const struct finding *a, const struct finding *b)
{
    return finding_same_fault(a, b) && a->severity == b->severity && a->scope == b->scope &&
           a->confirmed == b->confirmed && streq(a->evidence, b->evidence) &&
           streq(a->advice, b->advice) && (a->step == b->step || streq(a->step, b->step)) &&
           (a->details == b->details || cJSON_Compare(a->details, b->details, true));
}

static struct finding *find_alike(const struct findings *findings, const struct finding *finding)
{
    for (size_t i = 0; i < findings->count; i++)
        if (says_the_same(&findings->at[i], finding))
            return &findings->at[i];
    return NULL;
}

static struct finding *adopt(struct findings *findings, struct finding finding)
{
    struct finding *adopted = ARRAY_PUSH(findings->at, findings->count);
    *adopted = finding;
    return adopted;
}

/* Puts the name where it belongs in natural order. False if it was there. */
static bool add_host(struct strings *hosts, const char *name)
{
    size_t at = hosts->count;
    while (at > 0 && text_compare_natural(hosts->at[at - 1], name) >= 0)
        if (streq(hosts->at[--at], name))
            return false;
    strings_add(hosts, name);
    char *added = hosts->at[hosts->count - 1];
    memmove(hosts->at + at + 1, hosts->at + at, (hosts->count - 1 - at) * sizeof *hosts->at);
    hosts->at[at] = added;
    return true;
}

static void add_part(struct finding *finding, enum part_kind kind, const char *name)
{
    *ARRAY_PUSH(finding->parts, finding->part_count) = (struct part_name){kind, xstrdup(name)};
}

static void add_part_once(struct finding *finding, const struct part *part)
{
    for (size_t i = finding->part_count; i > 0; i--)
        if (finding->parts[i - 1].kind == part->kind &&
            streq(finding->parts[i - 1].name, part->name))
            return;
    add_part(finding, part->kind, part->name);
}

/* The host stands for its GPUs once all of them are accused. */
static void replace_gpus(struct finding *finding, const struct cluster *cluster,
                         const struct part *host)
{
    size_t kept = host->ranks.count > 1 ? 0 : finding->part_count;
    for (size_t i = kept; i < finding->part_count; i++) {
        struct part_name part = finding->parts[i];
        bool on_host = false;
        for (size_t j = 0; part.kind == PART_GPU && j < host->ranks.count; j++)
            on_host |= streq(part.name, cluster->parts[cluster->ranks[host->ranks.at[j]].gpu].name);
        if (on_host)
            free(part.name);
        else
            finding->parts[kept++] = part;
    }
    finding->part_count = kept;
    add_part(finding, PART_HOST, host->name);
}

/* NCCL takes another port than the nearest if that one is down, or not selected. False if nothing
 * is known of the rank's ports. */
static bool add_nics(struct finding *finding, const struct cluster *cluster,
                     const struct cluster_rank *own)
{
    const char *used = cluster->on_gpus ? own->endpoint.interface : NULL;
    if (!used || !*used || strchr(used, '/')) { /* "IB/2" is a device that NCCL never named */
        if (own->nic != NO_PART)
            add_part_once(finding, &cluster->parts[own->nic]);
        return own->nic != NO_PART;
    }
    for (const char *port = used; *port; port += strspn(port, ",")) {
        char *device = xstrndup(port, strcspn(port, ":,"));
        char *name = xasprintf("%s/%s", own->endpoint.host, device);
        add_part_once(finding, &(struct part){PART_NIC, name});
        free(name);
        free(device);
        port += strcspn(port, ",");
    }
    return true;
}

static void accuse_rank(struct finding *finding, const struct cluster *cluster, int rank,
                        enum part_kind kind)
{
    assert(cluster && rank >= 0 && (size_t)rank < cluster->size);
    assert(kind == PART_HOST || kind == PART_GPU || kind == PART_NIC || kind == PART_RAIL);
    if (ranks_contain(&finding->ranks, rank))
        return;
    const struct cluster_rank *own = &cluster->ranks[rank];
    const struct part *host = cluster_host_of(cluster, rank);
    ranks_add(&finding->ranks, rank);
    add_host(&finding->hosts, host->name);
    if (kind == PART_HOST && ranks_contain_all(&finding->ranks, &host->ranks))
        replace_gpus(finding, cluster, host);
    else if (kind == PART_RAIL)
        add_part_once(finding, cluster_rail_of(cluster, rank));
    else if (kind != PART_NIC || !add_nics(finding, cluster, own))
        add_part(finding, PART_GPU, cluster->parts[own->gpu].name);
}

static void add_accused(struct finding *finding, const struct cluster *cluster,
                        const struct finding_draft *draft)
{
    for (size_t i = 0; draft->ranks && i < draft->ranks->count; i++)
        accuse_rank(finding, cluster, draft->ranks->at[i], draft->part);
    for (size_t i = 0; draft->hosts && i < draft->hosts->count; i++)
        if (add_host(&finding->hosts, draft->hosts->at[i]))
            add_part(finding, PART_HOST, draft->hosts->at[i]);
    for (size_t i = 0; draft->parts && i < draft->parts->count; i++)
        add_part_once(finding, &cluster->parts[draft->parts->at[i]]);
    for (size_t i = 0; draft->affected && i < draft->affected->count; i++)
        add_host(&finding->affected, cluster_host_of(cluster, draft->affected->at[i])->name);
    if (draft->waiting)
        ranks_add_all(&finding->waiting, draft->waiting);
    ranks_remove_all(&finding->waiting, &finding->ranks);
}

struct finding *findings_add(struct findings *findings, const struct finding_draft *draft,
                             const char *evidence_format, ...)
{
    assert(draft->kind < FINDING_UNKNOWN);
    assert(!draft->confirmed || finding_kinds[draft->kind].may_exclude);
    struct buf evidence = {0};
    va_list arguments;
    va_start(arguments, evidence_format);
    buf_vprintf(&evidence, evidence_format, arguments);
    va_end(arguments);

    struct finding made = {
        .kind = draft->kind,
        .severity = draft->severity,
        .scope = draft->scope,
        .step = text_dup(draft->step),
        .cause = text_dup(draft->cause),
        .confirmed = draft->confirmed,
        .evidence = buf_take(&evidence),
        .advice = xstrdup(draft->advice ? draft->advice : ""),
        .details = draft->details ? json_copy(draft->details) : NULL,
    };
    struct finding *finding = find_alike(findings, &made);
    if (finding)
        finding_free(&made);
    else
        finding = adopt(findings, made);
    add_accused(finding, findings->cluster, draft);
    return finding;
}

void findings_merge(struct findings *findings, struct findings *more)
{
    assert(findings->cluster == more->cluster);
    for (size_t i = 0; i < more->count; i++) {
        struct finding *next = &more->at[i], *alike = find_alike(findings, next);
        if (!alike) {
            adopt(findings, *next);
            continue;
        }
        add_accused(alike, findings->cluster,
                    &(struct finding_draft){.ranks = &next->ranks,
                                            .waiting = &next->waiting,
                                            .hosts = next->ranks.count ? NULL : &next->hosts,
                                            .part = next->parts ? next->parts->kind : PART_HOST});
        finding_free(next);
    }
    more->count = 0;
    findings_free(more);
}

void findings_append(struct findings *findings, const struct findings *more)
{
    assert(findings != more);
    for (size_t i = 0; i < more->count; i++) {
        struct finding copy = finding_copy(&more->at[i]);
        bool look_up = more->cluster && !findings->cluster && copy.endpoint_count == 0;
        for (size_t j = 0; look_up && j < copy.ranks.count; j++)
            *ARRAY_PUSH(copy.endpoints, copy.endpoint_count) =
                endpoint_copy(&more->cluster->ranks[copy.ranks.at[j]].endpoint);
        adopt(findings, copy);
    }
}

bool findings_have(const struct findings *findings, enum finding_kind kind, enum severity least)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].kind == kind && findings->at[i].severity >= least)
            return true;
    return false;
}

void findings_remove(struct findings *findings, size_t index)
{
    assert(index < findings->count);
    finding_free(&findings->at[index]);
    memmove(findings->at + index, findings->at + index + 1,
            (--findings->count - index) * sizeof *findings->at);
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        finding_free(&findings->at[i]);
    free(findings->at);
    *findings = (struct findings){findings->cluster};
}

cJSON *findings_to_json(const struct findings *findings)
{
    cJSON *array = json_array();
    for (size_t i = 0; i < findings->count; i++)
        json_add(array, NULL, finding_to_json(&findings->at[i]));
    return array;
}

void findings_from_json(struct findings *findings, const cJSON *array)
{
    const cJSON *json;
    cJSON_ArrayForEach(json, array) {
        struct finding finding = finding_from_json(json);
        if (findings->cluster && !cluster_has_ranks(findings->cluster, &finding.ranks))
            finding_free(&finding);
        else
            adopt(findings, finding);
    }
}
