/* A GPU that has failed also makes its rank die, freeze or compute wrongly. Such a finding becomes
 * a sentence of the driver's finding, if that is confirmed. A warning, such as of throttling or a
 * narrow link, is dropped where a graver finding about the same ranks says as much. */
#include "daemon/analysis/gpu_merge.h"

#include <stdlib.h>

#include "daemon/analysis/gpu_review.h"

static bool has_cause(const struct finding *finding, const char *const *causes)
{
    return finding->cause && name_index(causes, finding->cause) >= 0;
}

static void add_symptom(struct finding *fault, const char *symptom, const struct ranks *waiting)
{
    ranks_add_all(&fault->waiting, waiting);
    ranks_remove_all(&fault->waiting, &fault->ranks);
    if (!symptom || json_get(fault->details, "symptom"))
        return;
    char *sentence = xasprintf("It showed as: %s", symptom);
    finding_add_evidence(fault, sentence);
    json_add_text(fault->details, "symptom", symptom);
    free(sentence);
}

void gpu_merge_inherit(struct finding *new, const struct finding *old)
{
    add_symptom(new, json_text(old->details, "symptom", NULL), &old->waiting);
}

/* Whether a GPU that has failed would bring that about. */
static bool is_symptom_of(const struct finding *other, const struct finding *fault)
{
    static const char *const of_the_gpu[] = {CAUSE_ECC, CAUSE_KERNEL_FAULT, CAUSE_NVLINK,
                                             CAUSE_NO_GPU, NULL};
    if (gpu_review_made(other) || other->hosts.count != 1 ||
        !strings_contain(&fault->hosts, other->hosts.at[0]))
        return false;
    if (other->kind == FINDING_BROKEN_HOST)
        return ranks_overlap(&fault->ranks, &other->ranks);
    return (other->kind == FINDING_DEAD || other->kind == FINDING_FROZEN ||
            other->kind == FINDING_BEHIND ||
            (other->kind == FINDING_CORRUPT && streq(fault->cause, CAUSE_ECC)) ||
            has_cause(other, of_the_gpu)) &&
           other->ranks.count > 0 && ranks_contain_all(&fault->ranks, &other->ranks);
}

static bool absorb_symptom(struct findings *findings, const struct finding *other)
{
    for (struct finding *fault = findings->at; fault < findings->at + findings->count; fault++)
        if (fault->confirmed && gpu_review_made(fault) && is_symptom_of(other, fault)) {
            add_symptom(fault, other->evidence, &other->waiting);
            return true;
        }
    return false;
}

static bool blames_throttling(const struct finding *finding)
{
    for (int i = 0; i < THROTTLE_COUNT; i++)
        if (streq(finding->cause, throttle_specs[i].cause))
            return true;
    return false;
}

/* Returns whether every rank that it warns of has a finding that now says so. A cause that a test
 * found by its own samples stands, and ranks that run on no GPU are not slowed by one. */
static bool explain_slowness(struct findings *findings, const struct finding *warning)
{
    struct ranks explained = {0};
    for (struct finding *slow = findings->at; slow < findings->at + findings->count; slow++) {
        if ((slow->kind != FINDING_SLOW_GPU && slow->kind != FINDING_SLOW_HOST) ||
            !ranks_overlap(&slow->ranks, &warning->ranks))
            continue;
        if (!slow->cause && findings->cluster->on_gpus) {
            char *why = xasprintf("The likely cause is that %s", warning->evidence);
            finding_add_evidence(slow, why);
            free(why);
            text_replace(&slow->cause, json_text(warning->details, "throttle", NULL));
            text_replace(&slow->advice, warning->advice);
        }
        if (blames_throttling(slow))
            ranks_add_all(&explained, &slow->ranks);
    }
    bool all = explained.count > 0 && ranks_contain_all(&explained, &warning->ranks);
    ranks_free(&explained);
    return all;
}

/* Whether graver findings of that cause name all of its ranks. */
static bool is_covered(const struct findings *findings, const struct finding *lesser,
                       const char *cause)
{
    struct ranks named = {0};
    for (size_t i = 0; i < findings->count; i++)
        if (&findings->at[i] != lesser && findings->at[i].kind != FINDING_LINK_ERRORS &&
            streq(findings->at[i].cause, cause))
            ranks_add_all(&named, &findings->at[i].ranks);
    bool covered = named.count > 0 && ranks_contain_all(&named, &lesser->ranks);
    ranks_free(&named);
    return covered;
}

static bool all_lack_gpus(const struct findings *findings, const struct strings *hosts)
{
    size_t lacking = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        bool lacks = false;
        for (const struct finding *fault = findings->at; fault < findings->at + findings->count;
             fault++)
            lacks |=
                (streq(fault->cause, CAUSE_LOST_GPU) || streq(fault->cause, CAUSE_MISSING_GPU)) &&
                strings_contain(&fault->hosts, hosts->at[i]);
        lacking += lacks;
    }
    return lacking > 0 && lacking == hosts->count;
}

static bool is_told_elsewhere(struct findings *findings, const struct finding *finding)
{
    if (streq(finding->cause, CAUSE_THROTTLING))
        return explain_slowness(findings, finding);
    if (streq(finding->cause, CAUSE_GPU_COUNT))
        return all_lack_gpus(findings, &finding->hosts);
    if (streq(finding->cause, CAUSE_PCIE_WIDTH))
        return is_covered(findings, finding, CAUSE_PCIE_LINK);
    if (finding->kind == FINDING_LINK_ERRORS && streq(finding->cause, CAUSE_NVLINK_FABRIC))
        return is_covered(findings, finding, CAUSE_NVLINK_FABRIC);
    return false;
}

void gpu_merge_review(struct findings *findings)
{
    bool any_failed = false;
    for (size_t i = 0; i < findings->count; i++)
        any_failed |= findings->at[i].confirmed && gpu_review_made(&findings->at[i]);
    for (size_t i = 0; i < findings->count;)
        if (is_told_elsewhere(findings, &findings->at[i]) ||
            (any_failed && absorb_symptom(findings, &findings->at[i])))
            findings_remove(findings, i);
        else
            i++;
}
