/* A rank that crashes, freezes or falls behind once may have met bad luck or a fault in the
 * program, and its host is only avoided. So once the rest have been through the step, the rank
 * does it again, in a fresh process and with one of them. If it fails alike, the fault is its own.
 * That takes a rest who worked together, or the fault may be one that strikes any group. */
#include <stdlib.h>

#include "daemon/analysis/reconcile.h"
#include "daemon/strategy/strategies.h"

enum {
    MAX_ROUNDS = 4 /* more are needed only if nearly every host has failed */
};

struct suspect {
    enum finding_kind kind;
    struct ranks ranks;
    bool retested;
    int task; /* in the round under way, or -1 */
};

struct confirm_strategy {
    struct suspect *suspects;
    size_t count;
    int rounds;
};

/* Whatever killed a process or took its worker away would prove nothing by doing so again. */
static bool wants_retest(const struct step_run *step, const struct finding *finding)
{
    return streq(finding->step, step->step->name) && finding->severity == SEVERITY_FAIL &&
           finding->scope == SCOPE_HOST && !finding->confirmed && finding->ranks.count > 0 &&
           (finding->kind == FINDING_BEHIND || finding->kind == FINDING_FROZEN ||
            (finding->kind == FINDING_HARDWARE && streq(finding->cause, CAUSE_KERNEL_FAULT)) ||
            (finding->kind == FINDING_DEAD &&
             streq(finding->cause, error_code_names[ERROR_CRASHED])));
}

static void add_suspect(struct confirm_strategy *confirm, enum finding_kind kind,
                        const struct ranks *ranks)
{
    struct suspect *suspect = ARRAY_PUSH(confirm->suspects, confirm->count);
    suspect->kind = kind;
    ranks_add_all(&suspect->ranks, ranks);
}

/* GPUs that failed alike, each in a task of its own, share a finding. The first stands for all. */
static void list_suspects(struct confirm_strategy *confirm, const struct step_run *step)
{
    const struct findings *findings = &step->run->findings;
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        bool apart = step->step->probe->strategy == STRATEGY_EACH && finding->waiting.count == 0;
        if (wants_retest(step, finding))
            add_suspect(confirm, finding->kind,
                        apart ? ONE_RANK(finding->ranks.at[0]) : &finding->ranks);
    }
}

/* Findings may merge in the meantime, so this is NULL if the suspect's is no longer its own. */
static struct finding *finding_of(const struct step_run *step, const struct suspect *suspect)
{
    const struct findings *findings = &step->run->findings;
    for (struct finding *finding = findings->at; finding < findings->at + findings->count;
         finding++)
        if (finding->kind == suspect->kind && wants_retest(step, finding) &&
            ranks_contain(&finding->ranks, suspect->ranks.at[0]))
            return finding;
    return NULL;
}

/* A free rank, and if there is one, not a partner that it failed with. Otherwise -1. */
static int choose_partner(const struct ranks *free_ranks, const struct finding *finding)
{
    for (size_t i = 0; i < free_ranks->count; i++)
        if (!ranks_contain(&finding->waiting, free_ranks->at[i]))
            return free_ranks->at[i];
    return free_ranks->count > 0 ? free_ranks->at[0] : -1;
}

/* A test of the GPUs themselves is repeated as it was: alone, or within the host. False if there is
 * nobody to do it with. */
static bool choose_partners(const struct step_run *step, const struct ranks *free_ranks,
                            const struct finding *finding, struct ranks *partners)
{
    if (step->step->probe->strategy != STRATEGY_EACH) {
        int partner = choose_partner(free_ranks, finding);
        if (partner >= 0)
            ranks_add(partners, partner);
        return partner >= 0;
    }
    for (size_t i = 0; i < finding->waiting.count && partners->count == 0; i++)
        if (ranks_contain(free_ranks, finding->waiting.at[i]))
            ranks_add(partners, finding->waiting.at[i]);
    return true;
}

static bool confirm_plan(void *state, struct step_run *step)
{
    struct confirm_strategy *confirm = state;
    struct round *round = &step->round;
    if (confirm->rounds++ == 0 && step->can_be_done)
        list_suspects(confirm, step);
    if (confirm->count == 0 || confirm->rounds > MAX_ROUNDS)
        return false;

    struct ranks free_ranks = {0}, retested = {0};
    participants_list(&step->run->participants, &free_ranks);
    pair_search_use_retest(step, true);
    round->terms.patience = PATIENCE_DECIDING;
    round->terms.experiment = true;
    round->terms.fresh = true;
    for (struct suspect *suspect = confirm->suspects; suspect < confirm->suspects + confirm->count;
         suspect++) {
        const struct finding *finding = suspect->retested ? NULL : finding_of(step, suspect);
        struct ranks partners = {0};
        suspect->task = -1;
        if (!finding || ranks_overlap(&retested, &suspect->ranks) ||
            !choose_partners(step, &free_ranks, finding, &partners))
            continue;
        suspect->task = (int)round->task_count;
        suspect->retested = true;
        ranks_add_all(&retested, &suspect->ranks);
        ranks_remove_all(&free_ranks, &round_add(round, &suspect->ranks, &partners)->ranks);
        ranks_free(&partners);
    }
    struct buf who = {0};
    cluster_name_briefly(&who, step->run->cluster, &retested);
    round_explain(round, "retesting %s in fresh processes", buf_text(&who));
    buf_free(&who);
    ranks_free(&free_ranks);
    ranks_free(&retested);
    return round->task_count > 0;
}

static bool failed_alike(const struct finding *finding, const struct findings *again)
{
    for (size_t i = 0; i < again->count; i++)
        if (finding_same_fault(finding, &again->at[i]) && again->at[i].scope == SCOPE_HOST &&
            ranks_contain_all(&finding->ranks, &again->at[i].ranks) &&
            again->at[i].hosts.count == finding->hosts.count)
            return true;
    return false;
}

static void confirm_review(void *state, struct step_run *step)
{
    struct confirm_strategy *confirm = state;
    for (const struct suspect *suspect = confirm->suspects;
         suspect < confirm->suspects + confirm->count; suspect++) {
        struct finding *finding = suspect->task < 0 ? NULL : finding_of(step, suspect);
        if (!finding)
            continue;
        const struct task_result *result = &step->round.results[suspect->task];
        finding->confirmed = failed_alike(finding, &result->found);
        if (finding->confirmed)
            finding_add_evidence(finding,
                                 step->round.tasks[suspect->task].ranks.count > 1
                                     ? "It recurred in a fresh process, with a partner that works"
                                     : "It recurred in a fresh process, while other GPUs work");
        else if (result->end == TASK_FINISHED)
            finding_add_evidence(finding, "It did not recur in a fresh process");
    }
    reconcile_findings(&step->run->findings);
}

static void confirm_destroy(void *state)
{
    struct confirm_strategy *confirm = state;
    for (size_t i = 0; i < confirm->count; i++)
        ranks_free(&confirm->suspects[i].ranks);
    free(confirm->suspects);
    free(confirm);
}

void confirm_start(struct step_run *step)
{
    static const struct strategy strategy = {confirm_plan, confirm_review,
                                             .destroy = confirm_destroy};
    step_push(step, &strategy, xcalloc(1, sizeof(struct confirm_strategy)));
}
