/* Each analysis sees only its own evidence, so one cause can yield several findings, or accuse a
 * host wrongly. These passes go over all of a run's findings, in this order:
 *
 *  1. Drop what a faulty fabric or cuBLAS explains, and keep at most one `underspeed`.
 *  2. Join what the driver says of a GPU with the symptoms that the tests saw.
 *  3. Make a slow host or pair the evidence of the setting or link that slows it.
 *  4. Blame the job, and no host, for one cause that spared none of several hosts.
 *  5. Exclude no host whose settings differ from the others' in a way that may explain its fault.
 *  6. Join NCCL's choice of a lesser transport with the setting that brought it about.
 *
 * They run again whenever findings are added, so a pass must be safe to repeat. */
#include "daemon/analysis/reconcile.h"

#include <stdlib.h>

#include "daemon/analysis/gpu_merge.h"
#include "daemon/analysis/underspeed.h"
#include "proto/model/transport.h"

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
    findings_add(findings, &draft, "%s%zu hosts failed in the same way%s, such as: %s",
                 hosts == findings->cluster->host_count ? "all " : "", hosts,
                 hosts == findings->cluster->host_count ? "" : ", and no other was shown to work",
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
    struct ranks tried = {0}; /* findings, one for each cause */
    for (size_t i = 0; i < findings->count;) {
        struct ranks accused = {0};
        bool new_cause = fails_a_host(&findings->at[i]);
        for (size_t j = 0; j < tried.count; j++)
            new_cause &= !finding_same_fault(&findings->at[tried.at[j]], &findings->at[i]);
        if (!new_cause) {
            i++;
            continue;
        }
        collect_accused(findings, &findings->at[i], &accused);
        if (spares_no_host(findings, &accused))
            blame_the_job(findings, i, &accused);
        else
            ranks_add(&tried, (int)i++);
        ranks_free(&accused);
    }
    ranks_free(&tried);
}

/* A setting or limit that some hosts have and others do not. */
static bool sets_hosts_apart(const struct finding *finding, const struct cluster *cluster)
{
    return finding->kind == FINDING_CONFIG && finding->scope == SCOPE_JOB &&
           finding->severity != SEVERITY_NOTE && finding->ranks.count < cluster->size &&
           (cluster->host_count == 1 || finding->hosts.count < cluster->host_count);
}

/* A lone host's settings set it apart from no other, and may still not be those of the baseline. */
static bool may_explain(const struct finding *setting, const struct finding *finding,
                        const struct cluster *cluster)
{
    if (sets_hosts_apart(setting, cluster))
        return ranks_overlap(&finding->ranks, &setting->ranks);
    return json_get(finding->details, "baseline") &&
           ranks_overlap(&finding->ranks, &setting->ranks);
}

/* No setting makes hardware report a fault of its own, or compute wrongly alone. */
static void doubt_where_settings_differ(struct findings *findings, const struct finding *setting)
{
    for (struct finding *finding = findings->at; finding < findings->at + findings->count;
         finding++) {
        if (!finding->confirmed || finding->kind == FINDING_HARDWARE ||
            finding->kind == FINDING_CORRUPT || !may_explain(setting, finding, findings->cluster))
            continue;
        char *why = xasprintf("It is not excluded, because a setting or limit may explain it: %s",
                              setting->evidence);
        finding_add_evidence(finding, why);
        free(why);
        finding->confirmed = false;
        text_replace(&finding->advice, setting->advice);
    }
}

static bool slows_some_hosts(const struct finding *finding, const struct cluster *cluster)
{
    static const char *const causes[] = {
        CAUSE_CPU_BINDING, CAUSE_IB_HCA, CAUSE_MTU, CAUSE_PEER_MEMORY,
        CAUSE_ROUTE,       CAUSE_SUBNET, NULL};
    if (streq(finding->cause, CAUSE_ODD_TRANSPORT))
        return finding->severity == SEVERITY_FAIL; /* else most hosts are as slow */
    return finding->kind == FINDING_CONFIG && finding->severity != SEVERITY_NOTE &&
           finding->hosts.count < cluster->host_count && finding->cause &&
           name_index(causes, finding->cause) >= 0;
}

static void add_affected(struct finding *finding, const struct strings *hosts)
{
    strings_remove_all(&finding->affected, hosts);
    strings_add_all(&finding->affected, hosts);
    strings_sort(&finding->affected);
}

/* One cause is one finding: the measurement becomes its evidence, and the hosts are avoided. */
static bool absorb_slow_host(struct findings *findings, const struct finding *slow)
{
    for (struct finding *cause = findings->at; cause < findings->at + findings->count; cause++) {
        if (!slows_some_hosts(cause, findings->cluster) ||
            !ranks_contain_all(&cause->ranks, &slow->ranks))
            continue;
        char *measured = xasprintf("That slows it: %s", slow->evidence);
        if (!cause->affected.count)
            finding_add_evidence(cause, measured);
        free(measured);
        add_affected(cause, &slow->hosts);
        return true;
    }
    return false;
}

static bool slows_its_network(const struct finding *finding, const struct cluster *cluster)
{
    static const char *const causes[] = {CAUSE_RDMA_PORT, CAUSE_NIC_PCIE, CAUSE_PCIE_LINK,
                                         CAUSE_PCIE_WIDTH, NULL};
    bool of_a_link = finding->kind == FINDING_LINK_ERRORS ||
                     (finding->cause && name_index(causes, finding->cause) >= 0);
    return (of_a_link && finding->scope == SCOPE_HOST && finding->severity != SEVERITY_NOTE) ||
           slows_some_hosts(finding, cluster);
}

/* The gravest finding that tells which end of a slow pair it is; NULL if none does, or both have
 * one. */
static struct finding *find_slow_end(struct findings *findings, const struct finding *pair)
{
    struct finding *found = NULL;
    int found_end = -1;
    for (struct finding *cause = findings->at; cause < findings->at + findings->count; cause++)
        for (int end = 0; end < 2 && slows_its_network(cause, findings->cluster); end++) {
            if (!strings_contain(&cause->hosts, pair->hosts.at[end]))
                continue;
            if (found && end != found_end)
                return NULL;
            found_end = end;
            found = !found || cause->severity > found->severity ? cause : found;
        }
    return found;
}

/* The pair's finding stays where that end's is only a warning, or the run would pass. */
static void narrow_slow_pair(struct findings *findings, size_t index)
{
    struct finding *cause = find_slow_end(findings, &findings->at[index]);
    if (!cause)
        return;
    struct finding pair = finding_copy(&findings->at[index]);
    const char *host = pair.hosts.at[strings_contain(&cause->hosts, pair.hosts.at[1])];
    char *sentence = xasprintf("The likely end is %s: %s", host, cause->evidence);
    bool absorbed = cause->severity == SEVERITY_FAIL && cause->scope == SCOPE_HOST;
    text_replace(&pair.advice, cause->advice);
    if (absorbed)
        finding_add_evidence(cause, pair.evidence);
    findings_remove(findings, index);
    struct ranks ranks = {0};
    for (size_t i = 0; i < pair.ranks.count; i++)
        if (streq(cluster_host_of(findings->cluster, pair.ranks.at[i])->name, host))
            ranks_add(&ranks, pair.ranks.at[i]);
    const struct finding_draft draft = {pair.kind,
                                        pair.severity,
                                        SCOPE_PATH,
                                        &ranks,
                                        .step = pair.step,
                                        .advice = pair.advice,
                                        .details = pair.details};
    if (!absorbed)
        finding_add_evidence(findings_add(findings, &draft, "%s", pair.evidence), sentence);
    ranks_free(&ranks);
    free(sentence);
    finding_free(&pair);
}

static bool is_about_speed(const struct finding *finding)
{
    return finding->kind == FINDING_SLOW_HOST || finding->kind == FINDING_SLOW_GPU ||
           finding->kind == FINDING_SLOW_PATH || finding->kind == FINDING_SLOW_RAIL ||
           finding->kind == FINDING_SLOW_FABRIC || finding->kind == FINDING_UNDERSPEED ||
           (finding->kind == FINDING_REGRESSION && finding->hosts.count > 0);
}

/* Ranks that share a CPU core measure the kernel's scheduler, and no part of the cluster. */
static bool absorb_into_cpu_binding(struct findings *findings, const struct finding *slow)
{
    static const char unjudged[] = "Some were slow, and no host is blamed for that.";
    for (struct finding *cause = findings->at; cause < findings->at + findings->count; cause++) {
        if (!streq(cause->cause, CAUSE_CPU_BINDING) || cause->kind != FINDING_CONFIG ||
            !(ranks_overlap(&cause->ranks, &slow->ranks) ||
              ranks_overlap(&cause->ranks, &slow->waiting) ||
              cause->ranks.count == findings->cluster->size))
            continue;
        if (!strstr(cause->evidence, unjudged))
            finding_add_evidence(cause, unjudged);
        return true;
    }
    return false;
}

/* Whether preflight saw why NCCL made the choice that `choice` reports, on some of its hosts. */
static bool explains_transport(const struct finding *setting, const struct finding *choice)
{
    const char *used = json_text(choice->details, "transport", TRANSPORT_SOCKETS);
    bool sockets = starts_with(used, TRANSPORT_SOCKETS);
    return starts_with(used, "NET/") &&
           streq(setting->cause, sockets ? CAUSE_IB_HCA : CAUSE_PEER_MEMORY) &&
           setting->severity != SEVERITY_NOTE && ranks_overlap(&setting->ranks, &choice->ranks);
}

/* Every host of the choice must have the setting, and no other host may fail for having it. */
static bool settings_can_stand_for(const struct findings *findings, const struct finding *choice)
{
    struct ranks ranks = {0};
    bool raised = false;
    for (size_t i = 0; i < findings->count; i++) {
        if (!explains_transport(&findings->at[i], choice))
            continue;
        ranks_add_all(&ranks, &findings->at[i].ranks);
        raised |= findings->at[i].severity < choice->severity;
    }
    bool can = ranks.count > 0 && ranks_contain_all(&ranks, &choice->ranks) &&
               (!raised || cluster_count_hosts(findings->cluster, &ranks) == choice->hosts.count);
    ranks_free(&ranks);
    return can;
}

/* The setting's finding takes the choice's evidence and severity, and its hosts to avoid. */
static bool absorb_transport(struct findings *findings, const struct finding *choice)
{
    bool odd = streq(choice->cause, CAUSE_ODD_TRANSPORT);
    if (!(odd || streq(choice->cause, CAUSE_SOCKETS)) || !settings_can_stand_for(findings, choice))
        return false;
    for (struct finding *setting = findings->at; setting < findings->at + findings->count;
         setting++) {
        if (!explains_transport(setting, choice))
            continue;
        if (!strstr(setting->evidence, choice->evidence))
            finding_add_evidence(setting, choice->evidence);
        setting->severity = MAX_OF(setting->severity, choice->severity);
        if (odd && choice->severity == SEVERITY_FAIL)
            add_affected(setting, &choice->hosts);
    }
    return true;
}

/* A faulty fabric makes timings vary, and calls fail. That is one fault, to be fixed first. */
static void drop_symptoms_of_the_fabric(struct findings *findings)
{
    bool faulty = findings_have(findings, FINDING_SLOW_FABRIC, SEVERITY_NOTE) ||
                  findings_have(findings, FINDING_BROKEN_FABRIC, SEVERITY_NOTE);
    for (size_t i = findings->count; faulty && i-- > 0;)
        if (streq(findings->at[i].cause, CAUSE_NOISE) ||
            (streq(findings->at[i].cause, CAUSE_FAILED_CALLS) &&
             findings->at[i].severity == SEVERITY_NOTE))
            findings_remove(findings, i);
}

static bool library_explains(const struct finding *library, const struct finding *wrong)
{
    return wrong->kind == FINDING_CORRUPT &&
           (wrong->scope == SCOPE_HOST || streq(wrong->cause, CAUSE_LIBRARY)) &&
           streq(library->step, wrong->step) &&
           streq(json_text(library->details, "test", ""),
                 json_text(wrong->details, "test", NULL)) &&
           ranks_contain_all(&library->ranks, &wrong->ranks);
}

/* A burn reports each wrong GPU before it knows that all are wrong, and then the library anew at
 * each point. */
static void drop_symptoms_of_the_library(struct findings *findings)
{
    for (size_t library = 0; library < findings->count; library++) {
        if (!streq(findings->at[library].cause, CAUSE_LIBRARY))
            continue;
        for (size_t i = findings->count; i-- > 0;) {
            if (i == library || !library_explains(&findings->at[library], &findings->at[i]))
                continue;
            findings_remove(findings, i);
            library -= i < library;
        }
    }
}

void reconcile_findings(struct findings *findings)
{
    drop_symptoms_of_the_fabric(findings);
    drop_symptoms_of_the_library(findings);
    underspeed_review(findings);
    gpu_merge_review(findings);
    for (size_t i = findings->count; i-- > 0;)
        if (findings->at[i].kind == FINDING_SLOW_HOST &&
            absorb_slow_host(findings, &findings->at[i]))
            findings_remove(findings, i);
    for (size_t i = findings->count; i-- > 0;)
        if (findings->at[i].kind == FINDING_REGRESSION && findings->at[i].scope == SCOPE_PATH &&
            findings->at[i].hosts.count == 2)
            narrow_slow_pair(findings, i);
    for (size_t i = findings->count; i-- > 0;)
        if (is_about_speed(&findings->at[i]) && absorb_into_cpu_binding(findings, &findings->at[i]))
            findings_remove(findings, i);
    merge_common_causes(findings);
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].kind == FINDING_CONFIG && findings->at[i].severity != SEVERITY_NOTE)
            doubt_where_settings_differ(findings, &findings->at[i]);
    for (size_t i = findings->count; i-- > 0;)
        if (absorb_transport(findings, &findings->at[i]))
            findings_remove(findings, i);
}
