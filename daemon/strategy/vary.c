/* Compares settings. Each round is one trial: the collective on every rank, in fresh processes.
 *
 *     check     the default, untimed: at the start, and after a setting has hung or failed
 *     survey    passes over all settings, to choose the finalists
 *     retest    twice as many over those and the default, to decide
 *
 * A pass in shuffled order is followed by its reverse, which cancels a steady drift.
 *
 * A setting's failure is not looked into. It is the setting's if the next check passes, and the
 * setting is then dropped. The default's failure is the cluster's, and is traced as in any step,
 * once the other settings have had a first trial: one of them may be the cure. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/vary_figures.h"
#include "daemon/strategy/strategies.h"
#include "proto/plan/probes/specs.h"
#include "proto/plan/variations.h"
#include "proto/util/units.h"

enum {
    RETEST_FACTOR = 2,
    /* With the default failing too, so many hangs in a row mean that none will work. */
    MOST_HANGS_IN_A_ROW = 3,
};

static const char DEFAULT_FAILED[] = "the default failed";

struct vary_strategy {
    struct vary_log *log;
    struct step trial_step; /* what the rounds run, and any diagnosis */
    struct rule_context context;
    const struct rule *rule;
    void *totals; /* the rule's, of the trial under way */
    struct vary_trial trial;

    enum vary_phase phase;
    int pass, passes;
    size_t order[MOST_COMBINATIONS + 1], next;
    uint64_t random;
    bool begun, over, check_due;
    size_t suspect; /* the setting whose failure awaits a check, or DEFAULT_SETTING */
    int hangs_in_a_row;

    struct symptom stalled; /* the default's, until it is looked into */
    enum stall_outcome stall_outcome;
    char *shortfall;
};

static bool default_works(const struct vary_strategy *vary)
{
    return !vary->log->settings[DEFAULT_SETTING].failure;
}

static bool takes_part(const struct vary_strategy *vary, size_t index)
{
    const struct varied_setting *setting = &vary->log->settings[index];
    return !setting->failure && (vary->phase == PHASE_SURVEY || setting->finalist);
}

static size_t count_taking_part(const struct vary_strategy *vary)
{
    size_t count = 0;
    for (size_t i = 0; i < vary->log->count; i++)
        count += takes_part(vary, i);
    return count;
}

static void swap(size_t *order, size_t a, size_t b)
{
    size_t moved = order[a];
    order[a] = order[b];
    order[b] = moved;
}

static void order_pass(struct vary_strategy *vary)
{
    size_t count = vary->log->count;
    bool reverses = vary->pass % 2 == 1;
    for (size_t i = 0; reverses && i < count / 2; i++)
        swap(vary->order, i, count - 1 - i);
    for (size_t left = count; !reverses && left > 1; left--) {
        vary->random = vary->random * 6364136223846793005U + 1442695040888963407U;
        swap(vary->order, left - 1, (size_t)(vary->random >> 33) % left);
    }
    vary->next = 0;
}

static void begin_phase(struct vary_strategy *vary, enum vary_phase phase)
{
    vary->phase = phase;
    vary->pass = 0;
    vary->passes = json_int(vary->log->step->params, "passes", 0) *
                   (phase == PHASE_RETEST ? RETEST_FACTOR : 1);
    order_pass(vary);
}

static void give_up(struct vary_strategy *vary, struct step_run *step, const char *why)
{
    vary->over = true;
    text_replace(&vary->shortfall, why);
    text_replace(&step->unmeasured, why);
}

static bool lost_a_finalist(const struct vary_log *log)
{
    for (size_t i = 0; i < log->count; i++)
        if (log->settings[i].finalist && log->settings[i].failure)
            return true;
    return false;
}

static bool any_setting_works(const struct vary_log *log)
{
    for (size_t i = 1; i < log->count; i++)
        if (!log->settings[i].failure)
            return true;
    return false;
}

/* A finalist that fails makes room for the next rival, so the retest starts again. */
static void end_pass(struct vary_strategy *vary, struct step_run *step)
{
    struct vary_log *log = vary->log;
    bool again = lost_a_finalist(log);
    if (!default_works(vary)) {
        give_up(vary, step, DEFAULT_FAILED);
    } else if (!any_setting_works(log)) {
        give_up(vary, step, "no setting but the default worked");
    } else if (!again && ++vary->pass < vary->passes) {
        order_pass(vary);
    } else if ((again || vary->phase == PHASE_SURVEY) && vary_choose_finalists(log)) {
        begin_phase(vary, PHASE_RETEST);
    } else {
        vary->over = true;
        vary_decide(log);
    }
}

static int trials_left(const struct vary_strategy *vary)
{
    int left = (vary->passes - vary->pass - 1) * (int)count_taking_part(vary);
    for (size_t i = vary->next; i < vary->log->count; i++)
        left += takes_part(vary, vary->order[i]);
    return left;
}

static void add_trial(struct vary_strategy *vary, struct step_run *step, size_t index,
                      enum vary_phase phase)
{
    const struct varied_setting *setting = &vary->log->settings[index];
    struct round *round = &step->round;
    round->kind = ROUND_MEASURE;
    round->planned = step->next_round + 1 + trials_left(vary);
    round->terms.fresh = true;
    round->terms.patience = PATIENCE_DECIDING;
    round->terms.on_trial = index != DEFAULT_SETTING;
    struct task_order *order = round_add(round, &step->ranks, NULL);
    const cJSON *variable;
    cJSON_ArrayForEach(variable, setting->env)
        round_set_task_variable(round, order, variable->string, variable->valuestring);
    if (phase == PHASE_CHECK)
        round_explain(round, "checking the default");
    else
        round_explain(round, "%s %d of %d", phase == PHASE_RETEST ? "retest" : "pass",
                      vary->pass + 1, vary->passes);
    vary->trial = (struct vary_trial){step->next_round, vary->pass, phase, index, .time = NAN};
    vary->totals = xcalloc(1, vary->rule->state_size);
}

static bool begin(struct vary_strategy *vary, struct step_run *step)
{
    vary->begun = vary->check_due = true;
    participants_allow_avoided_links(&step->run->participants);
    participants_avoid_links(&step->run->participants);
    if (step_begin_attempt(step) && step->ranks.count == 1)
        text_replace(&step->skipped, "one rank exchanges no data, so no setting can matter");
    return !step->skipped;
}

static bool vary_plan(void *state, struct step_run *step)
{
    struct vary_strategy *vary = state;
    if (!vary->begun && !begin(vary, step))
        give_up(vary, step, step->skipped);
    if (vary->over) {
        if (!vary->stalled.account)
            return false;
        stall_start(step, &vary->stalled, &vary->stall_outcome);
        symptom_free(&vary->stalled);
    } else if (!participants_has_all(&step->run->participants, &step->ranks)) {
        give_up(vary, step, default_works(vary) ? "ranks dropped out" : DEFAULT_FAILED);
    } else if (!default_works(vary) && (vary->phase == PHASE_RETEST || vary->pass > 0 ||
                                        vary->hangs_in_a_row >= MOST_HANGS_IN_A_ROW)) {
        give_up(vary, step, DEFAULT_FAILED);
    } else if (vary->check_due && default_works(vary)) {
        add_trial(vary, step, DEFAULT_SETTING, PHASE_CHECK);
    } else if (vary->next == vary->log->count) {
        end_pass(vary, step);
    } else if (takes_part(vary, vary->order[vary->next++])) {
        add_trial(vary, step, vary->order[vary->next - 1], vary->phase);
    }
    return true;
}

static void vary_row(void *state, int rank, const char *table, const cJSON *data)
{
    struct vary_strategy *vary = state;
    if (vary->totals)
        vary->rule->row(vary->totals, &vary->context, rank, table, data);
}

static void forget_totals(struct vary_strategy *vary)
{
    if (vary->totals)
        vary->rule->release(vary->totals);
    free(vary->totals);
    vary->totals = NULL;
}

/* False unless the trial has timed every size. */
static bool take_times(struct vary_strategy *vary)
{
    cJSON *figures = json_array();
    vary->rule->figures(vary->totals, &vary->context, figures);
    bool complete = vary_log_take_times(vary->log, &vary->trial, figures);
    cJSON_Delete(figures);
    return complete;
}

static enum setting_failure judge_trial(struct vary_strategy *vary,
                                        const struct task_result *result, struct buf *reason)
{
    char waited[UNITS_TEXT_SIZE];
    if (result->wrong.row && !result->symptom.mismatched) {
        corruption_describe(reason, &result->wrong);
        return SETTING_CORRUPT;
    }
    if (result->end == TASK_FINISHED) {
        if (take_times(vary))
            return SETTING_WORKS;
        buf_puts(reason, "it did not time every size, which may be for lack of memory");
        return SETTING_FAILED;
    }
    /* NCCL reads its settings as it connects, so an unknown error then is a refusal too. */
    bool refused =
        result->found.count > 0
            ? result->found.at->kind == FINDING_CONFIG
            : result->end == TASK_SKIPPED || (result->symptom.in_setup && !result->symptom.waited);
    if (result->symptom.waited && !refused) {
        buf_printf(reason, "no progress for %s%s",
                   units_format_duration(result->symptom.waited, waited),
                   result->symptom.in_setup ? " while connecting" : "");
        return SETTING_HUNG;
    }
    buf_puts(reason, result->symptom.account ? result->symptom.account : "the task failed");
    return refused ? SETTING_REFUSED : SETTING_FAILED;
}

static void report_setting(struct step_run *step, const struct varied_setting *setting)
{
    bool corrupt = setting->failure == SETTING_CORRUPT;
    const struct finding_draft draft = {
        corrupt ? FINDING_CORRUPT : FINDING_STALLED,
        corrupt ? SEVERITY_FAIL : SEVERITY_WARN,
        SCOPE_JOB,
        .cause = CAUSE_SETTING,
        .advice = corrupt ? "Do not use this setting. Faulty hardware can also strike one trial by "
                            "chance, so run pgctl run soak on these hosts without it."
                          : "Do not use this setting. If it may only be slow, raise --timeout.",
    };
    struct findings found = step_new_findings(step);
    findings_add(&found, &draft, "with %s, %s%s", setting->name, setting->reason,
                 corrupt ? "" : "; the default worked before and after");
    step_report(step, &found);
}

static void review_default(struct vary_strategy *vary, struct step_run *step,
                           const struct task_result *result)
{
    struct varied_setting *suspect = &vary->log->settings[vary->suspect];
    if (vary->suspect != DEFAULT_SETTING && default_works(vary)) {
        report_setting(step, suspect);
    } else if (vary->suspect != DEFAULT_SETTING) {
        char *reason = xasprintf("%s; but the default failed next", suspect->reason);
        free(suspect->reason);
        suspect->reason = reason;
    }
    vary->suspect = DEFAULT_SETTING;
    vary->check_due = false;
    if (default_works(vary))
        participants_mark_tested(&step->run->participants, &step->ranks);
    if (result->end == TASK_STALLED)
        vary->stalled = symptom_copy(&result->symptom);
    if (result->end == TASK_SKIPPED) {
        text_replace(&step->skipped, result->symptom.account);
        give_up(vary, step, step->skipped);
    }
}

static void vary_review(void *state, struct step_run *step)
{
    struct vary_strategy *vary = state;
    struct vary_log *log = vary->log;
    struct varied_setting *setting = &log->settings[vary->trial.setting];
    struct buf reason = {0};
    setting->failure = vary->trial.failure = judge_trial(vary, step->round.results, &reason);
    setting->reason = setting->failure ? buf_take(&reason) : NULL;
    *ARRAY_PUSH(log->trials, log->trial_count) = vary->trial;
    forget_totals(vary);
    vary->hangs_in_a_row = setting->failure == SETTING_HUNG ? vary->hangs_in_a_row + 1 : 0;

    if (vary->trial.setting == DEFAULT_SETTING) {
        review_default(vary, step, step->round.results);
        return;
    }
    vary->check_due = setting->failure != SETTING_WORKS;
    /* Wrong data is told at once, in case the run is cancelled, unless the default has it too. */
    if (setting->failure == SETTING_CORRUPT && log->settings->failure != SETTING_CORRUPT)
        report_setting(step, setting);
    else if (setting->failure == SETTING_HUNG || setting->failure == SETTING_FAILED)
        vary->suspect = vary->trial.setting;
}

static void vary_describe(const void *state, struct step_result *result)
{
    const struct vary_strategy *vary = state;
    vary_figures(vary->log, vary->shortfall, result->figures);
    if (vary->shortfall && result->verdict == VERDICT_PASS) {
        /* A diagnosis has made attempts of its own, which measure nothing for this step. */
        result->verdict = VERDICT_INCONCLUSIVE;
        text_replace(&result->reason, vary->shortfall);
    }
}

static void vary_destroy(void *state)
{
    struct vary_strategy *vary = state;
    forget_totals(vary);
    vary_log_destroy(vary->log);
    cJSON_Delete(vary->trial_step.params);
    symptom_free(&vary->stalled);
    free(vary->shortfall);
    free(vary);
}

void vary_start(struct step_run *step)
{
    static const struct strategy strategy = {vary_plan, vary_review, vary_describe, vary_destroy,
                                             vary_row};
    struct error err;
    struct vary_strategy *vary = xcalloc(1, sizeof *vary);
    vary->log = vary_log_create(step->planned, step->run->cluster->on_gpus);
    vary->trial_step = *step->planned;
    vary->trial_step.probe = &collective_spec;
    vary->trial_step.params = vary_trial_params(step->planned->params, &err);
    vary->context = step->rule_context;
    vary->context.step = step->step = &vary->trial_step;
    vary->rule = rule_find(&collective_spec);
    for (size_t i = 0; i < vary->log->count; i++)
        vary->order[i] = i;
    begin_phase(vary, PHASE_SURVEY);
    step_push(step, &strategy, vary);
}
