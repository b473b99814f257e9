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

static bool has_part(const struct finding *finding, const struct part *part)
{
    for (size_t i = finding->part_count; i > 0; i--)
        if (finding->parts[i - 1].kind == part->kind &&
            streq(finding->parts[i - 1].name, part->name))
            return true;
    return false;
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

static void accuse_rank(struct finding *finding, const struct cluster *cluster, int rank,
                        enum part_kind kind)
{
    assert(cluster && rank >= 0 && (size_t)rank < cluster->size);
    assert(kind == PART_HOST || kind == PART_GPU || kind == PART_RAIL);
    if (ranks_contain(&finding->ranks, rank))
        return;
    const struct part *host = cluster_host_of(cluster, rank),
                      *rail = cluster_rail_of(cluster, rank);
    ranks_add(&finding->ranks, rank);
    add_host(&finding->hosts, host->name);
    if (kind == PART_HOST && ranks_contain_all(&finding->ranks, &host->ranks))
        replace_gpus(finding, cluster, host);
    else if (kind != PART_RAIL)
        add_part(finding, PART_GPU, cluster->parts[cluster->ranks[rank].gpu].name);
    else if (!has_part(finding, rail))
        add_part(finding, PART_RAIL, rail->name);
}

static void add_accused(struct finding *finding, const struct cluster *cluster,
                        const struct finding_draft *draft)
{
    for (size_t i = 0; draft->ranks && i < draft->ranks->count; i++)
        accuse_rank(finding, cluster, draft->ranks->at[i], draft->part);
    for (size_t i = 0; draft->hosts && i < draft->hosts->count; i++)
        if (add_host(&finding->hosts, draft->hosts->at[i]))
            add_part(finding, PART_HOST, draft->hosts->at[i]);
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
