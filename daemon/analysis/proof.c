#include "daemon/analysis/proof.h"

#include <stdlib.h>

static bool fails_a_host(const struct finding *finding)
{
    return finding->severity == SEVERITY_FAIL && finding->scope == SCOPE_HOST;
}

static bool have_one_cause(const struct finding *a, const struct finding *b)
{
    return fails_a_host(b) && finding_same_fault(a, b);
}

static void collect_accused(const struct findings *findings, const struct finding *like,
                            struct ranks *accused)
{
    for (size_t i = 0; i < findings->count; i++)
        if (have_one_cause(like, &findings->at[i]))
            ranks_add_all(accused, &findings->at[i].ranks);
}

/* The first one's evidence stands for all. */
static void blame_the_job(struct findings *findings, size_t first, const struct ranks *accused)
{
    struct finding example = finding_copy(&findings->at[first]);
    for (size_t i = findings->count; i-- > first;)
        if (have_one_cause(&example, &findings->at[i]))
            findings_remove(findings, i);
    char *advice =
        xasprintf("Look first for what the hosts share: the job's limits, the libraries, "
                  "the driver or the network. %s",
                  example.advice);
    const struct finding_draft draft = {
        example.kind,         SEVERITY_FAIL,          SCOPE_JOB,        accused,
        .step = example.step, .cause = example.cause, .advice = advice, .details = example.details};
    size_t hosts = cluster_count_hosts(findings->cluster, accused);
    findings_add(findings, &draft, "%s%zu hosts failed alike%s, such as: %s",
                 hosts == findings->cluster->host_count ? "all " : "", hosts,
                 hosts == findings->cluster->host_count ? "" : ", and none was shown to be spared",
                 example.evidence);
    free(advice);
    finding_free(&example);
}

/* It left the run before it could show whether it has another fault too. */
static bool took_hosts_out(const struct finding *finding)
{
    if (finding_kinds[finding->kind].unavailable)
        return finding->severity != SEVERITY_NOTE;
    return finding->severity == SEVERITY_FAIL &&
           (finding->kind == FINDING_DEAD || finding->kind == FINDING_SILENT ||
            finding->kind == FINDING_FROZEN);
}

/* Most hosts have the fault, and the others had no chance to. */
static bool spares_no_host(const struct findings *findings, const struct ranks *accused)
{
    const struct cluster *cluster = findings->cluster;
    if (2 * cluster_count_hosts(cluster, accused) <= cluster->host_count)
        return false;
    struct ranks out = {0};
    ranks_add_all(&out, accused);
    for (size_t i = 0; i < findings->count; i++)
        if (took_hosts_out(&findings->at[i]))
            ranks_add_all(&out, &findings->at[i].ranks);
    bool all_out = cluster_count_hosts(cluster, &out) == cluster->host_count;
    ranks_free(&out);
    return all_out;
}

/* One cause on all of several hosts is no host's, whether it strikes them at once or in turn. */
static void merge_common_causes(struct findings *findings)
{
    const struct cluster *cluster = findings->cluster;
    size_t named = 0;
    for (size_t i = 0; i < findings->count; i++)
        named += fails_a_host(&findings->at[i]) ? findings->at[i].hosts.count : 0;
    if (cluster->host_count < 2 || 2 * named <= cluster->host_count)
        return;
    for (size_t i = 0; i < findings->count;) {
        struct ranks accused = {0};
        if (fails_a_host(&findings->at[i]))
            collect_accused(findings, &findings->at[i], &accused);
        if (spares_no_host(findings, &accused))
            blame_the_job(findings, i, &accused);
        else
            i++;
        ranks_free(&accused);
    }
}

/* A setting or limit that some hosts have and others do not. */
static bool sets_hosts_apart(const struct finding *finding, const struct cluster *cluster)
{
    return finding->kind == FINDING_CONFIG && finding->scope == SCOPE_JOB &&
           finding->severity != SEVERITY_NOTE && finding->ranks.count < cluster->size &&
           (cluster->host_count == 1 || finding->hosts.count < cluster->host_count);
}

/* No setting makes hardware report a fault of its own, or compute wrongly alone. */
static void doubt_where_settings_differ(struct findings *findings, const struct finding *setting)
{
    for (struct finding *finding = findings->at; finding < findings->at + findings->count;
         finding++) {
        if (!finding->confirmed || finding->kind == FINDING_HARDWARE ||
            finding->kind == FINDING_CORRUPT || !ranks_overlap(&finding->ranks, &setting->ranks))
            continue;
        char *why = xasprintf("It is not excluded, because a setting or limit may explain it: %s",
                              setting->evidence);
        finding_add_evidence(finding, why);
        free(why);
        finding->confirmed = false;
    }
}

void proof_review(struct findings *findings)
{
    merge_common_causes(findings);
    for (size_t i = 0; i < findings->count; i++)
        if (sets_hosts_apart(&findings->at[i], findings->cluster))
            doubt_where_settings_differ(findings, &findings->at[i]);
}
