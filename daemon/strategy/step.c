#include "daemon/strategy/step.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/analysis/proof.h"

struct step_run *step_create(struct run_state *run, const struct step *step, int attempts)
{
    static const struct rule no_rule;
    const struct rule *rule = rule_find(step->probe);
    struct step_run *made = xcalloc(1, sizeof *made);
    *made = (struct step_run){
        .run = run,
        .step = step,
        .attempt = attempts,
        .rule = rule ? rule : &no_rule,
        .rule_context = {run->cluster, step, &made->ranks, run->allow_busy},
    };
    return made;
}

static void forget_attempt(struct step_run *step)
{
    if (step->rule_state && step->rule->release)
        step->rule->release(step->rule_state);
    free(step->rule_state);
    step->rule_state = NULL;
    step->rows = 0;
    ranks_free(&step->ranks);
}

void step_push(struct step_run *step, const struct strategy *strategy, void *state)
{
    const struct stacked_strategy pushed = {strategy, state};
    assert(step->round.task_count == 0 && !(strategy->describe && step->describer.strategy));
    *ARRAY_PUSH(step->stack, step->depth) = pushed;
    if (strategy->describe)
        step->describer = pushed;
}

static void pop(struct step_run *step)
{
    const struct stacked_strategy *top = &step->stack[--step->depth];
    if (!top->strategy->describe)
        top->strategy->destroy(top->state);
}

void step_destroy(struct step_run *step)
{
    if (!step)
        return;
    while (step->depth > 0)
        pop(step);
    if (step->describer.strategy)
        step->describer.strategy->destroy(step->describer.state);
    forget_attempt(step);
    round_clear(&step->round);
    wrong_data_clear(&step->wrong);
    free(step->stack);
    free(step->skipped);
    free(step);
}

struct findings step_new_findings(const struct step_run *step)
{
    return (struct findings){step->run->cluster};
}

void step_report(struct step_run *step, struct findings *found)
{
    for (size_t i = 0; i < found->count; i++)
        text_replace(&found->at[i].step, step->step->name);
    if (found->count == 0)
        return;
    findings_merge(&step->run->findings, found);
    proof_review(&step->run->findings);
}

bool step_report_and_work_around(struct step_run *step, struct findings *found)
{
    bool any = found->count > 0;
    for (size_t i = 0; i < found->count; i++)
        participants_work_around(&step->run->participants, &found->at[i], NULL);
    step_report(step, found);
    return any;
}

void step_reopen_round(struct step_run *step)
{
    round_open(&step->round, step->step, step->run->workarounds);
}

void step_supersede(struct step_run *step)
{
    step->attempt++;
    step->next_round = 0;
}

bool step_begin_attempt(struct step_run *step)
{
    forget_attempt(step);
    step_supersede(step);
    participants_list(&step->run->participants, &step->ranks);
    if (step->ranks.count == 0)
        text_replace(&step->skipped, "no rank is left to test");
    else if (step->rule->skip)
        text_replace(&step->skipped, step->rule->skip(&step->rule_context));
    return !step->skipped;
}

void step_add_attempt(struct step_run *step)
{
    assert(!step->rule_state && step->round.task_count == 0);
    step->rule_state = xcalloc(1, step->rule->state_size + 1);
    step->round.kind = ROUND_ATTEMPT;
    round_add(&step->round, &step->ranks, NULL);
}

void step_row(struct step_run *step, size_t task, int rank, const char *table, const cJSON *data)
{
    round_row(&step->round, task, rank, table, data);
    step->rows += step->round.kind != ROUND_DIAGNOSIS;
    if (step->round.kind == ROUND_ATTEMPT && step->rule->row)
        step->rule->row(step->rule_state, &step->rule_context, rank, table, data);
}

/* Ranks that skip while others finish had no part to play; the task still counts. */
static bool ran_to_its_end(const struct task_order *order, const struct task_outcome *outcome,
                           struct task_result *result)
{
    size_t skipped = 0;
    for (size_t i = 0; i < order->ranks.count; i++) {
        enum rank_fate fate = outcome->ranks[i].fate;
        if (fate != FATE_FINISHED && fate != FATE_SKIPPED)
            return false;
        skipped += fate == FATE_SKIPPED;
    }
    result->end = skipped == order->ranks.count ? TASK_SKIPPED : TASK_FINISHED;
    if (result->end == TASK_SKIPPED) {
        const char *reason = outcome->ranks[0].reason;
        result->symptom.account = xstrdup(reason ? reason : "every rank skipped it");
    }
    return true;
}

void step_task_ended(struct step_run *step, size_t task, const struct task_outcome *outcome)
{
    const struct task_order *order = &step->round.tasks[task];
    struct task_result *result = &step->round.results[task];
    if (ran_to_its_end(order, outcome, result))
        return;
    const struct hang_evidence evidence = {&order->ranks, outcome->ranks, order->probe->name,
                                           outcome->waited, order->probe->provokes_errors};
    struct findings found = step_new_findings(step);
    result->end = hang_explain(&evidence, &found, &result->symptom) ? TASK_EXPLAINED : TASK_STALLED;
    step_report_and_work_around(step, &found);
}

static void conclude_rule(struct step_run *step)
{
    const struct rule *rule = step->rule;
    struct findings found = step_new_findings(step);
    struct ranks unfit = {0};
    if (rule->conclude)
        rule->conclude(step->rule_state, &step->rule_context, &found);
    if (rule->unfit)
        rule->unfit(step->rule_state, &unfit);
    for (size_t i = 0; rule->endpoint && i < step->ranks.count; i++) {
        struct endpoint endpoint = {.rank = step->ranks.at[i]};
        rule->endpoint(step->rule_state, endpoint.rank, &endpoint);
        cluster_learn_endpoint(step->run->cluster, &endpoint);
    }
    for (int severity = SEVERITY_FAIL; severity >= SEVERITY_NOTE; severity--)
        for (size_t i = 0; i < found.count; i++)
            if ((int)found.at[i].severity == severity)
                participants_work_around(&step->run->participants, &found.at[i], &unfit);
    /* The rest of them cannot work either, though nobody is accused: they stay untested. */
    participants_work_around(&step->run->participants,
                             &(struct finding){.severity = SEVERITY_NOTE, .ranks = unfit}, NULL);
    step_report(step, &found);
    ranks_free(&unfit);
}

static void review_round(struct step_run *step)
{
    const struct round *round = &step->round;
    /* Ranks that make different calls get different results, which is no corruption. */
    for (size_t i = 0; round->kind != ROUND_DIAGNOSIS && i < round->task_count; i++)
        if (!round->results[i].symptom.mismatched)
            wrong_data_merge(&step->wrong, &round->results[i].wrong);

    /* Given wrong data, a rule would only restate the symptoms. */
    const struct task_result *result = round->results;
    if (round->kind == ROUND_ATTEMPT && result->end == TASK_SKIPPED)
        text_replace(&step->skipped, result->symptom.account);
    else if (round->kind == ROUND_ATTEMPT && result->end == TASK_FINISHED && !result->wrong.row)
        conclude_rule(step);

    const struct stacked_strategy *top = &step->stack[step->depth - 1];
    top->strategy->review(top->state, step);
}

struct round *step_next_round(struct step_run *step)
{
    struct round *round = &step->round;
    if (round->task_count > 0)
        review_round(step);
    while (step->depth > 0) {
        step_reopen_round(step);
        size_t depth = step->depth;
        const struct stacked_strategy top = step->stack[depth - 1];
        if (!top.strategy->plan(top.state, step)) {
            assert(round->task_count == 0 && step->depth == depth);
            pop(step);
        } else if (round->task_count > 0) {
            round->attempt = step->attempt;
            round->number = step->next_round++;
            return round;
        }
    }
    return NULL;
}

/* As far as the step itself can tell; verdict_decide adds what its findings say. */
static enum verdict verdict_of(const struct step_run *step)
{
    return step->skipped ? VERDICT_SKIPPED : VERDICT_PASS;
}

struct step_result step_describe(const struct step_run *step)
{
    struct step_result result = step_result_pending(step->step);
    result.state = step->depth > 0 ? STEP_RUNNING : STEP_DONE;
    result.verdict = step->depth > 0 ? VERDICT_NONE : verdict_of(step);
    result.reason = text_dup(step->skipped);
    result.rows = step->rows;
    result.figures = json_array();
    if (step->describer.strategy)
        step->describer.strategy->describe(step->describer.state, &result);
    else if (step->rule_state && step->rule->figures)
        step->rule->figures(step->rule_state, &step->rule_context, result.figures);
    return result;
}
