/* A step is attempted on all ranks in play, again and again while culprits are named and set aside.
 * A stall that names nobody is pursued, and wrong data is traced. The step `pairs` is a survey
 * instead of an attempt, and is otherwise treated alike. */
#include "daemon/judge/hearing.h"

#include <stdlib.h>

#include "daemon/judge/names.h"
#include "daemon/judge/postmortem.h"
#include "daemon/judge/pursuit.h"
#include "daemon/judge/rule.h"
#include "daemon/judge/tracing.h"
#include "daemon/judge/verdicts.h"

enum {
    MAX_SURVEY_RESTARTS = 3
};

enum phase {
    PHASE_START,
    PHASE_ATTEMPT,
    PHASE_SURVEY,
    PHASE_PURSUIT,
    PHASE_TRACING,
    PHASE_OVER,
};

struct hearing {
    const struct world *world;
    const struct step *step;
    struct findings *findings;
    cJSON *cures;

    enum phase phase;
    struct docket docket;
    int attempt, round;
    int resolved; /* pursuits that ended in a finished attempt */

    /* The latest attempt. */
    struct ranks ranks;
    struct rule_scene scene;
    const struct rule *rule;
    void *rule_state;
    size_t rows;
    struct sighting wrong;
    char *skipped; /* why */

    struct survey *survey;
    struct pursuit *pursuit;
    struct tracing *tracing;
};

struct hearing *hearing_create(const struct world *world, const struct step *step,
                               struct findings *findings, cJSON *cures, int attempts_made)
{
    static const struct rule no_rule = {0};
    const struct rule *rule = rule_find(step->probe->name);
    struct hearing *hearing = xcalloc(1, sizeof *hearing);
    *hearing = (struct hearing){
        .world = world,
        .step = step,
        .findings = findings,
        .cures = cures,
        .attempt = attempts_made,
        .scene = {world, step, &hearing->ranks},
        .rule = rule ? rule : &no_rule,
    };
    return hearing;
}

static void forget_attempt(struct hearing *hearing)
{
    if (hearing->rule_state && hearing->rule->release)
        hearing->rule->release(hearing->rule_state);
    free(hearing->rule_state);
    hearing->rule_state = NULL;
    hearing->rows = 0;
    ranks_free(&hearing->ranks);
}

static void drop_pursuit(struct hearing *hearing)
{
    pursuit_destroy(hearing->pursuit);
    hearing->pursuit = NULL;
}

void hearing_destroy(struct hearing *hearing)
{
    if (!hearing)
        return;
    forget_attempt(hearing);
    pursuit_destroy(hearing->pursuit);
    survey_destroy(hearing->survey);
    tracing_destroy(hearing->tracing);
    sighting_clear(&hearing->wrong);
    docket_clear(&hearing->docket);
    free(hearing->skipped);
    free(hearing);
}

static bool is_survey(const struct hearing *hearing)
{
    return streq(hearing->step->probe->name, "pairs");
}

/* Round 0 is the step itself, and supersedes whatever ran as the step before. */
static void supersede(struct hearing *hearing)
{
    hearing->attempt++;
    hearing->round = 0;
}

static void begin_attempt(struct hearing *hearing)
{
    forget_attempt(hearing);
    findings_ranks_in_play(hearing->findings, &hearing->ranks);
    supersede(hearing);
}

/* The step is over, once any wrong data that it saw has been traced. */
static enum phase wind_up(struct hearing *hearing)
{
    if (!hearing->wrong.row)
        return PHASE_OVER;
    hearing->tracing = tracing_create(hearing->world, hearing->findings, &hearing->wrong);
    return PHASE_TRACING;
}

static const char *reason_to_skip(const struct hearing *hearing)
{
    if (hearing->ranks.count == 0)
        return "no rank is left to test";
    if (is_survey(hearing) && hearing->ranks.count == 1)
        return "a pair takes two ranks";
    return hearing->rule->skip ? hearing->rule->skip(&hearing->scene) : NULL;
}

/* Pairs can go around a broken path, given a third host, so both of its ends take part in them. */
static void settle_detours(const struct hearing *hearing)
{
    struct ranks ranks = {0};
    findings_lift_detours(hearing->findings);
    findings_ranks_in_play(hearing->findings, &ranks);
    if (!is_survey(hearing) || world_count_hosts(hearing->world, &ranks) < 3)
        findings_apply_detours(hearing->findings);
    ranks_free(&ranks);
}

/* Each phase's planner adds tasks to the open docket and stays, or names the phase to go on in. */

static enum phase plan_start(struct hearing *hearing)
{
    drop_pursuit(hearing);
    settle_detours(hearing);
    begin_attempt(hearing);
    const char *skip = reason_to_skip(hearing);
    if (skip) {
        hearing->skipped = xstrdup(skip);
        return wind_up(hearing);
    }
    findings_mark_tested(hearing->findings, &hearing->ranks);
    if (!is_survey(hearing))
        return PHASE_ATTEMPT;
    bool all = streq(json_text(hearing->step->params, "coverage", NULL), "all");
    survey_destroy(hearing->survey);
    hearing->survey = survey_create(hearing->world, hearing->findings, AIM_HEALTH,
                                    all ? COVER_ALL : COVER_NEIGHBOURS);
    return PHASE_SURVEY;
}

static enum phase plan_attempt(struct hearing *hearing)
{
    hearing->rule_state = xcalloc(1, hearing->rule->state_size + 1);
    docket_add(&hearing->docket, &hearing->ranks, NULL);
    return PHASE_ATTEMPT;
}

static enum phase plan_survey(struct hearing *hearing)
{
    struct survey *survey = hearing->survey;
    if (!pursuit_should_interrupt(survey) && survey_plan(survey, &hearing->docket))
        return PHASE_SURVEY;
    if (locator_is_barren(&survey->whole.locator)) {
        hearing->pursuit = pursuit_create_from_survey(survey);
        return PHASE_PURSUIT;
    }
    if (verdicts_on_failures(survey, &(struct complaint){0}) == 0)
        pursuit_report_loose_ends(survey);
    verdicts_on_speed(survey);
    return wind_up(hearing);
}

static enum phase plan_pursuit(struct hearing *hearing)
{
    switch (pursuit_plan(hearing->pursuit, &hearing->docket)) {
    case MOVE_REPLAY:
        supersede(hearing);
        return PHASE_PURSUIT;
    case MOVE_PAIRS:
        return PHASE_PURSUIT;
    case MOVE_ATTEMPT:
        begin_attempt(hearing);
        return plan_attempt(hearing);
    case MOVE_NAMED:
        return PHASE_START;
    case MOVE_RESOLVED:
        /* A survey starts over, unless stalls keep coming and going. */
        return is_survey(hearing) && ++hearing->resolved <= MAX_SURVEY_RESTARTS ? PHASE_START
                                                                                : wind_up(hearing);
    case MOVE_GIVE_UP:
        break;
    }
    return wind_up(hearing);
}

static enum phase plan_tracing(struct hearing *hearing)
{
    hearing->round = MAX_OF(hearing->round, 1);
    return tracing_plan(hearing->tracing, &hearing->docket) ? PHASE_TRACING : PHASE_OVER;
}

/* Each phase's reviewer takes in the round that has ended, and names the next phase. */

static enum phase review_finished_attempt(struct hearing *hearing, const struct trial *trial)
{
    /* Given wrong data, a rule would only restate the symptoms. */
    if (trial->result == TRIAL_SKIPPED)
        hearing->skipped = xstrdup(trial->account);
    else if (hearing->rule->conclude && !trial->wrong.row)
        hearing->rule->conclude(hearing->rule_state, &hearing->scene, hearing->findings);
    if (!hearing->pursuit)
        return wind_up(hearing);
    pursuit_succeeded(hearing->pursuit);
    return PHASE_PURSUIT;
}

/* Ranks that make different calls get different results, which is no corruption. */
static void keep_sighting(struct hearing *hearing, const struct trial *trial)
{
    if (!trial->mismatched)
        sighting_merge(&hearing->wrong, &trial->wrong);
}

static enum phase review_attempt(struct hearing *hearing)
{
    const struct trial *trial = hearing->docket.trials;
    keep_sighting(hearing, trial);
    if (trial->result == TRIAL_EXPLAINED)
        return PHASE_START;
    if (trial->result != TRIAL_STALLED)
        return review_finished_attempt(hearing, trial);
    if (!hearing->pursuit)
        hearing->pursuit =
            pursuit_create(hearing->world, hearing->findings, hearing->docket.round.tasks, trial);
    return PHASE_PURSUIT;
}

static enum phase review_survey(struct hearing *hearing)
{
    for (size_t i = 0; i < hearing->docket.round.task_count; i++)
        keep_sighting(hearing, &hearing->docket.trials[i]);
    survey_review(hearing->survey, &hearing->docket);
    return PHASE_SURVEY;
}

static enum phase review_pursuit(struct hearing *hearing)
{
    pursuit_review(hearing->pursuit, &hearing->docket);
    return PHASE_PURSUIT;
}

static enum phase review_tracing(struct hearing *hearing)
{
    tracing_review(hearing->tracing, &hearing->docket);
    return PHASE_TRACING;
}

static const struct {
    enum phase (*plan)(struct hearing *hearing);
    enum phase (*review)(struct hearing *hearing);
} phases[] = {
    [PHASE_START] = {plan_start},
    [PHASE_ATTEMPT] = {plan_attempt, review_attempt},
    [PHASE_SURVEY] = {plan_survey, review_survey},
    [PHASE_PURSUIT] = {plan_pursuit, review_pursuit},
    [PHASE_TRACING] = {plan_tracing, review_tracing},
};

struct round *hearing_next_round(struct hearing *hearing)
{
    struct round *round = &hearing->docket.round;
    if (round->task_count > 0)
        hearing->phase = phases[hearing->phase].review(hearing);
    while (hearing->phase != PHASE_OVER) {
        docket_open(&hearing->docket, hearing->world, hearing->step, hearing->cures);
        hearing->phase = phases[hearing->phase].plan(hearing);
        if (round->task_count > 0) {
            round->attempt = hearing->attempt;
            round->number = hearing->round++;
            return round;
        }
    }
    return NULL;
}

void hearing_row(struct hearing *hearing, size_t task, int rank, const char *table,
                 const cJSON *data)
{
    docket_row(&hearing->docket, task, rank, table, data);
    hearing->rows += hearing->phase == PHASE_ATTEMPT || hearing->phase == PHASE_SURVEY;
    if (hearing->phase == PHASE_ATTEMPT && hearing->rule->row)
        hearing->rule->row(hearing->rule_state, &hearing->scene, rank, table, data);
}

void hearing_task_ended(struct hearing *hearing, size_t task, const struct task_outcome *outcome)
{
    const struct postmortem postmortem = {hearing->world, &hearing->docket.round.tasks[task],
                                          outcome, hearing->findings};
    postmortem_examine(&postmortem, &hearing->docket.trials[task]);
}

int hearing_attempts(const struct hearing *hearing)
{
    return hearing->attempt;
}

static const char *verdict_of(const struct hearing *hearing)
{
    if (hearing->phase != PHASE_OVER)
        return NULL;
    switch (findings_step_severity(hearing->findings)) {
    case SEVERITY_FAIL:
        return "fail";
    case SEVERITY_WARN:
        return "warn";
    case SEVERITY_NOTE:
        break;
    }
    return hearing->skipped ? "skipped" : "pass";
}

static const char *reason_of(const struct hearing *hearing)
{
    const struct survey *survey = hearing->survey;
    if (hearing->skipped || !survey)
        return hearing->skipped;
    if (!survey->timed)
        return "speed is not judged, because ranks share a GPU";
    if (survey->whole.locator.ledger.unit_count == 2)
        return "with only one pair, it is undecidable whether it is slow";
    return NULL;
}

void hearing_describe(const struct hearing *hearing, cJSON *step)
{
    json_add_text(step, "verdict", verdict_of(hearing));
    json_add_text(step, "reason", reason_of(hearing));
    json_add_integer(step, "rows", (int64_t)hearing->rows);
    cJSON *figures = json_add_array(step, "figures");
    if (hearing->survey)
        verdicts_figures(hearing->survey, figures);
    else if (hearing->rule_state && hearing->rule->figures)
        hearing->rule->figures(hearing->rule_state, &hearing->scene, figures);
}
