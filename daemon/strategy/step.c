/* The loop of a step. step_next_round reviews the round that has ended, and then asks the top
 * strategy for the next one, popping each strategy that is done. When none is left, it judges what
 * all probes show alike: the GPUs' errors, the transports and the ports' counters.
 *
 * An attempt is one try at the whole step, on whoever still takes part. A later attempt supersedes
 * the rows of earlier ones, so the probe's rule starts afresh with each. */
#include "daemon/strategy/step.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/analysis/gpu_report.h"
#include "daemon/analysis/reconcile.h"

struct step_run *step_create(struct run_state *run, const struct step *step, int attempts)
{
    static const struct rule no_rule;
    const struct rule *rule = rule_find(step->probe);
    struct step_run *made = xcalloc(1, sizeof *made);
    *made = (struct step_run){
        .run = run,
        .planned = step,
        .step = step,
        .attempt = attempts,
        .transports.cluster = run->cluster,
        .retransmits.cluster = run->cluster,
        .rule = rule ? rule : &no_rule,
        .rule_context = {run->cluster, step, &made->ranks, run->allow_busy, run->baseline},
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
    ranks_free(&step->measured);
    text_replace(&step->unmeasured, NULL);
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
    transport_log_free(&step->transports);
    retransmit_log_free(&step->retransmits);
    for (size_t i = 0; i < step->wrong_task_count; i++)
        ranks_free(&step->wrong_tasks[i]);
    participants_end_step(&step->run->participants);
    free(step->wrong_tasks);
    free(step->diagnosis);
    cJSON_Delete(step->env);
    free(step->stack);
    free(step->skipped);
    free(step);
}

void step_begin_diagnosis(struct step_run *step, const char *trouble)
{
    text_replace(&step->diagnosis, trouble);
}

void step_end_diagnosis(struct step_run *step)
{
    text_replace(&step->diagnosis, NULL);
}

void step_set_aside(struct step_run *step, const struct ranks *ranks)
{
    if (step->step->clean_env || cJSON_GetArraySize(step->step->env) > 0)
        ranks_add_all(&step->run->participants.out_for_step, ranks);
    else
        participants_set_aside(&step->run->participants, ranks);
}

void step_lacks_rows(struct step_run *step, const struct ranks *ranks)
{
    struct buf why = {0};
    cluster_name_ranks(&why, step->run->cluster, ranks);
    buf_printf(&why, " finished step %s without sending a measurement", step->step->name);
    text_replace(&step->unmeasured, buf_text(&why));
    buf_free(&why);
}

struct findings step_new_findings(const struct step_run *step)
{
    return (struct findings){step->run->cluster};
}

void step_adopt_findings(struct step_run *step, struct findings *found)
{
    for (size_t i = 0; i < found->count; i++)
        text_replace(&found->at[i].step, step->step->name);
    findings_merge(&step->run->findings, found);
}

void step_report(struct step_run *step, struct findings *found)
{
    if (found->count == 0)
        return;
    step_adopt_findings(step, found);
    reconcile_findings(&step->run->findings);
}

bool step_report_and_work_around(struct step_run *step, struct findings *found)
{
    bool any = found->count > 0;
    for (size_t i = 0; i < found->count; i++) {
        if (found->at[i].scope == SCOPE_JOB)
            step_set_aside(step, &found->at[i].ranks);
        else
            participants_work_around(&step->run->participants, &found->at[i], NULL);
    }
    step_report(step, found);
    return any;
}

void step_reopen_round(struct step_run *step)
{
    round_open(&step->round, step->step, step->run->workarounds);
    /* The job that shares the GPUs may want more memory at any moment. */
    if (step->run->allow_busy && step->step->probe->tests_gpus &&
        findings_have(&step->run->findings, FINDING_BUSY, SEVERITY_NOTE))
        round_spare_memory(&step->round);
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

static void conclude_rule(struct step_run *step)
{
    const struct rule *rule = step->rule;
    struct findings found = step_new_findings(step);
    struct ranks unfit = {0};
    if (rule->conclude)
        rule->conclude(step->rule_state, &step->rule_context, &found);
    if (rule->unfit)
        rule->unfit(step->rule_state, &unfit);
    if (rule->unreached)
        rule->unreached(step->rule_state, &step->run->pace.unreached);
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

static void conclude_attempt(struct step_run *step, const struct task_result *result)
{
    struct ranks silent = {0};
    if (step->step->probe->owed_table && !result->wrong.row) {
        ranks_add_all(&silent, &step->ranks);
        ranks_remove_all(&silent, &step->measured);
    }
    if (silent.count > 0) {
        step_lacks_rows(step, &silent);
    } else {
        participants_mark_tested(&step->run->participants, &step->ranks);
        /* Given wrong data, a rule would only restate the symptoms. */
        if (!result->wrong.row)
            conclude_rule(step);
    }
    ranks_free(&silent);
}

/* Ranks that make different calls get different results, which is no corruption. */
static void note_wrong_data(struct step_run *step)
{
    const struct round *round = &step->round;
    for (size_t i = 0; i < round->task_count; i++) {
        if (!round->results[i].wrong.row || round->results[i].symptom.mismatched ||
            round->tasks[i].on_trial)
            continue;
        wrong_data_merge(&step->wrong, &round->results[i].wrong);
        ranks_add_all(ARRAY_PUSH(step->wrong_tasks, step->wrong_task_count),
                      &round->tasks[i].ranks);
    }
}

static void review_round(struct step_run *step)
{
    const struct round *round = &step->round;
    if (round->kind != ROUND_DIAGNOSIS)
        note_wrong_data(step);
    for (size_t i = 0; round->kind == ROUND_MEASURE && i < round->task_count; i++)
        if (round->results[i].end == TASK_FINISHED && round->results[i].busbw > 0)
            participants_mark_tested(&step->run->participants, &round->tasks[i].ranks);
    if (round->kind == ROUND_ATTEMPT && round->results->end == TASK_SKIPPED)
        text_replace(&step->skipped, round->results->symptom.account);
    else if (round->kind == ROUND_ATTEMPT && round->results->end == TASK_FINISHED)
        conclude_attempt(step, round->results);

    const struct stacked_strategy *top = &step->stack[step->depth - 1];
    top->strategy->review(top->state, step);
    for (size_t i = 0; round->kind == ROUND_MEASURE && i < round->task_count; i++)
        if (round->results[i].end == TASK_FINISHED)
            retransmit_log_test(&step->retransmits, &round->tasks[i].ranks);
    retransmit_log_end_round(&step->retransmits);
}

void step_judge_gpus(struct step_run *step)
{
    if (!step->run->gpu_errors.changed)
        return;
    gpu_report(&step->run->gpu_errors, step->step->name, &step->run->findings);
    reconcile_findings(&step->run->findings);
}

static void judge_network(struct step_run *step)
{
    struct findings *findings = &step->run->findings;
    transport_log_report(&step->transports, step->step->name, findings);
    link_log_report(&step->run->links, step->step->name, findings);
    reconcile_findings(findings);
}

static void note_env(struct step_run *step)
{
    const cJSON *env = step->round.terms.env;
    cJSON_Delete(step->env);
    step->env = env->child ? json_copy(env) : NULL;
    cJSON *params = json_copy(step->step->params);
    json_add_flag(params, "clean_env", step->step->clean_env);
    cJSON *whole = step_whole_env(step->step, env);
    step->rule_context.accepted =
        baseline_find_step(step->run->baseline, step->step->name,
                           &(struct step_terms){step->step->probe, params, whole});
    cJSON_Delete(whole);
    cJSON_Delete(params);
}

static void finish_planning(struct step_run *step)
{
    struct round *round = &step->round;
    if (round->kind != ROUND_DIAGNOSIS)
        note_env(step);
    round->attempt = step->attempt;
    round->number = step->next_round++;
    round->diagnosing = step->diagnosis || round->kind == ROUND_DIAGNOSIS;
    if (step->diagnosis) {
        char *action = xstrdup(round->purpose);
        round_explain(round, "%.150s; %s", step->diagnosis, action);
        free(action);
    }
    for (struct task_order *order = round->tasks; order < round->tasks + round->task_count; order++)
        order->deadline = deadline_choose(step->step, &order->ranks, order->patience,
                                          step->any_failure || order->on_trial, &step->run->pace);
}

struct round *step_next_round(struct step_run *step)
{
    struct round *round = &step->round;
    if (round->task_count > 0)
        review_round(step);
    step_judge_gpus(step); /* a GPU whose driver reports a failure needs no retest */
    while (step->depth > 0) {
        step_reopen_round(step);
        size_t depth = step->depth;
        const struct stacked_strategy top = step->stack[depth - 1];
        if (!top.strategy->plan(top.state, step)) {
            assert(round->task_count == 0 && step->depth == depth);
            pop(step);
        } else if (round->task_count > 0) {
            finish_planning(step);
            /* After a failure the step may go on for long, and be cancelled. */
            if (step->any_failure && round->kind != ROUND_MEASURE)
                link_log_report(&step->run->links, step->step->name, &step->run->findings);
            return round;
        }
    }
    step->run->gpu_errors.settled = true;
    gpu_report(&step->run->gpu_errors, step->step->name, &step->run->findings);
    judge_network(step);
    return NULL;
}

/* As far as the step itself can tell; verdict_decide adds what its findings say. */
static enum verdict verdict_of(const struct step_run *step)
{
    if (step->skipped)
        return VERDICT_SKIPPED;
    return step->unmeasured ? VERDICT_INCONCLUSIVE : VERDICT_PASS;
}

static bool any_held_against_baseline(const cJSON *figures)
{
    const cJSON *figure;
    cJSON_ArrayForEach(figure, figures)
        if (json_get(figure, "accepted"))
            return true;
    return false;
}

struct step_result step_describe(const struct step_run *step)
{
    struct step_result result = step_result_pending(step->planned);
    result.state = step->depth > 0 ? STEP_RUNNING : STEP_DONE;
    result.verdict = step->depth > 0 ? VERDICT_NONE : verdict_of(step);
    result.reason = text_dup(step->skipped ? step->skipped : step->unmeasured);
    if (!result.reason)
        result.reason = text_dup(step->diagnosis);
    if (step->env || cJSON_GetArraySize(step->step->plan_env) > 0)
        result.env = step_whole_env(step->step, step->env);
    result.rows = step->rows;
    result.figures = json_array();
    if (step->describer.strategy)
        step->describer.strategy->describe(step->describer.state, &result);
    else if (step->rule_state && step->rule->figures)
        step->rule->figures(step->rule_state, &step->rule_context, result.figures);
    result.by_baseline = step->rule_context.accepted && any_held_against_baseline(result.figures);
    if (!result.reason && step->ranks.count == 1 && probe_needs_peers(step->step->probe))
        result.reason = xstrdup("it ran on one rank, so no data was exchanged");
    return result;
}
