#include "daemon/judge/pursuit.h"

#include <stdlib.h>

#include "daemon/judge/causes.h"
#include "daemon/judge/verdicts.h"

enum {
    BARREN_ROUNDS = 2
};

/* Only whether a pair passes is of interest. */
static const double PAIR_SECONDS = 0.02;

static const char PASSING_ADVICE[] =
    "The fault comes and goes. Run a long soak, and look for links that flap and for Xid errors.";

enum stage {
    STAGE_VOTE,
    STAGE_VOTED,
    STAGE_PAIRS,
    STAGE_RETRY,
    STAGE_REPLAY,
    STAGE_REMEDIES,
    STAGE_LAST_PAIRS,
    STAGE_CONTROL,
    STAGE_CONTROLLED,
};

struct pursuit {
    const struct world *world;
    struct findings *findings;
    struct ranks victims;
    char *symptom;
    const char *advice;

    enum stage stage;
    struct survey *survey;
    bool owns_survey;
    bool replaying;              /* the survey runs the step's own probe */
    const struct remedy *remedy; /* the one last tried, or NULL */
    struct buf ruled_out;        /* each clause begins with "; " */
    struct buf tried;            /* the settings, each after ", " */
};

static enum stage first_stage(const struct task_order *order, const struct trial *trial)
{
    if (trial->mismatched)
        return STAGE_VOTE;
    /* A probe that keeps off the GPUs may not yet know whether they are free. */
    return order->probe->without_device ? STAGE_RETRY : STAGE_PAIRS;
}

struct pursuit *pursuit_create(const struct world *world, struct findings *findings,
                               const struct task_order *order, const struct trial *trial)
{
    struct pursuit *pursuit = xcalloc(1, sizeof *pursuit);
    *pursuit = (struct pursuit){
        .world = world,
        .findings = findings,
        .symptom = xstrdup(trial->account ? trial->account : "the task did not finish"),
        .advice = trial->advice,
        .stage = first_stage(order, trial),
        .survey = survey_create(world, findings, AIM_STALL, COVER_UNTIL_FAILURE),
        .owns_survey = true,
    };
    ranks_add_all(&pursuit->victims, &order->ranks);
    return pursuit;
}

struct pursuit *pursuit_create_from_survey(struct survey *survey)
{
    struct pursuit *pursuit = xcalloc(1, sizeof *pursuit);
    *pursuit = (struct pursuit){
        .world = survey->world,
        .findings = survey->findings,
        .symptom = xstrdup(survey->mishaps->account),
        .advice = survey->mishaps->advice,
        .stage = STAGE_REMEDIES,
        .survey = survey,
    };
    findings_ranks_in_play(survey->findings, &pursuit->victims);
    return pursuit;
}

void pursuit_destroy(struct pursuit *pursuit)
{
    if (!pursuit)
        return;
    if (pursuit->owns_survey)
        survey_destroy(pursuit->survey);
    ranks_free(&pursuit->victims);
    buf_free(&pursuit->ruled_out);
    buf_free(&pursuit->tried);
    free(pursuit->symptom);
    free(pursuit);
}

bool pursuit_should_interrupt(const struct survey *survey)
{
    const struct locator *locator = &survey->whole.locator;
    return locator->ledger.round >= BARREN_ROUNDS && locator_is_barren(locator);
}

static void report(const struct pursuit *pursuit, const char *kind, const char *conclusion,
                   const char *advice, const cJSON *details)
{
    char *evidence =
        xasprintf("%s%s; %s", pursuit->symptom, buf_text(&pursuit->ruled_out), conclusion);
    findings_add(pursuit->findings, &(struct finding){.kind = kind,
                                                      .severity = SEVERITY_FAIL,
                                                      .scope = SCOPE_JOB,
                                                      .waiting = &pursuit->victims,
                                                      .evidence = evidence,
                                                      .advice = advice,
                                                      .details = details});
    free(evidence);
}

static void note_survey(struct pursuit *pursuit)
{
    const char *outcome = locator_is_barren(&pursuit->survey->whole.locator) ? "every pair failed"
                          : verdicts_any_failure(pursuit->survey)            ? "some pairs failed"
                                                                             : "every pair passed";
    if (pursuit->survey->whole.locator.ledger.round == 0)
        return;
    buf_printf(&pursuit->ruled_out, "; %s %s (", outcome,
               pursuit->replaying ? "the step itself" : "a pair test");
    verdicts_state_coverage(&pursuit->ruled_out, pursuit->survey);
    buf_puts(&pursuit->ruled_out, ")");
}

static bool plan_survey(struct pursuit *pursuit, struct docket *docket)
{
    if (!pursuit->replaying && pursuit->survey->aim == AIM_STALL) {
        docket_use_probe(docket, "pairs");
        docket_set(docket, "duration", PAIR_SECONDS);
    }
    return survey_plan(pursuit->survey, docket);
}

static bool name_culprits(struct pursuit *pursuit)
{
    const struct complaint complaint = {pursuit->symptom, pursuit->advice, NULL, &pursuit->victims};
    return verdicts_on_failures(pursuit->survey, &complaint) > 0;
}

static bool anyone_fell(const struct pursuit *pursuit)
{
    for (size_t i = 0; i < pursuit->victims.count; i++)
        if (!findings_in_play(pursuit->findings, pursuit->victims.at[i]))
            return true;
    return false;
}

static bool try_next_remedy(struct pursuit *pursuit, struct docket *docket)
{
    if (pursuit->remedy)
        buf_printf(&pursuit->tried, ", %s=%s", pursuit->remedy->variable, pursuit->remedy->value);
    const struct remedy *remedy = pursuit->remedy ? pursuit->remedy + 1 : remedies;
    while (remedy->variable &&
           streq(json_text(docket->terms.env, remedy->variable, NULL), remedy->value))
        remedy++;
    pursuit->remedy = remedy->variable ? remedy : NULL;
    if (!pursuit->remedy)
        return false;
    json_set(docket->terms.env, remedy->variable, cJSON_CreateString(remedy->value));
    docket_explain(docket, "retrying with %s=%s", remedy->variable, remedy->value);
    return true;
}

/* Where no two ranks work together, the remaining steps could only repeat all this. */
static enum move give_up(struct pursuit *pursuit)
{
    note_survey(pursuit);
    char *conclusion =
        pursuit->tried.length == 0
            ? xstrdup("no host or path stands out")
            : xasprintf("no host or path stands out, and it is not cured by any of%s",
                        buf_text(&pursuit->tried) + 1);
    report(pursuit, "stalled", conclusion,
           pursuit->advice ? pursuit->advice
                           : "Look at what the hosts share: the fabric, firewalls and NCCL's "
                             "settings. Run again with NCCL_DEBUG=INFO, and read the log table.",
           NULL);
    free(conclusion);
    if (!pursuit->replaying && locator_is_barren(&pursuit->survey->whole.locator))
        findings_set_aside(pursuit->findings, &pursuit->victims);
    return MOVE_GIVE_UP;
}

static void begin_replay(struct pursuit *pursuit)
{
    buf_puts(&pursuit->ruled_out, "; it stalled again when retried");
    survey_destroy(pursuit->survey);
    pursuit->survey = survey_create(pursuit->world, pursuit->findings, AIM_STALL, COVER_NEIGHBOURS);
    pursuit->replaying = true;
}

static enum move survey_move(const struct pursuit *pursuit)
{
    return pursuit->replaying ? MOVE_REPLAY : MOVE_PAIRS;
}

/* Each of these makes its stage's next move, or returns false to leave that to a later stage. */

/* Two members of a small group disagreed. In one group of everyone, the odd one is outvoted. */
static bool call_vote(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    pursuit->stage = STAGE_VOTED;
    if (pursuit->victims.count < 3)
        return false;
    docket_use_probe(docket, "pairs");
    docket_add(docket, &pursuit->victims, NULL);
    docket_explain(docket, "asking all ranks to make the same calls");
    *move = MOVE_PAIRS;
    return true;
}

static bool count_vote(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    *move = anyone_fell(pursuit) ? MOVE_NAMED : MOVE_GIVE_UP;
    if (*move == MOVE_GIVE_UP) {
        report(pursuit, "mismatch", "with no majority, it is undecidable which is right",
               pursuit->advice, NULL);
        findings_set_aside(pursuit->findings, &pursuit->victims);
    }
    return true;
}

static bool search_pairs(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    *move = survey_move(pursuit);
    if (!pursuit_should_interrupt(pursuit->survey) && plan_survey(pursuit, docket))
        return true;
    *move = MOVE_NAMED;
    if ((verdicts_stand_out(pursuit->survey) && name_culprits(pursuit)) || anyone_fell(pursuit))
        return true;
    if (pursuit->replaying || verdicts_any_failure(pursuit->survey)) {
        pursuit->stage = STAGE_REMEDIES;
    } else {
        note_survey(pursuit);
        pursuit->stage = STAGE_RETRY;
    }
    return false;
}

static bool retry(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    docket_explain(docket, "retrying after a stall");
    pursuit->stage = STAGE_REPLAY;
    *move = MOVE_ATTEMPT;
    return true;
}

static bool replay_in_pairs(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    if (!pursuit->replaying)
        begin_replay(pursuit);
    return search_pairs(pursuit, docket, move);
}

static bool try_remedies(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    *move = MOVE_ATTEMPT;
    if (!docket->terms.probe->without_device && try_next_remedy(pursuit, docket))
        return true;
    pursuit->stage = STAGE_LAST_PAIRS;
    return false;
}

static bool finish_pairs(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    if (plan_survey(pursuit, docket))
        *move = survey_move(pursuit);
    else
        *move = name_culprits(pursuit) || anyone_fell(pursuit) ? MOVE_NAMED : give_up(pursuit);
    return true;
}

/* The fault may simply have passed while settings were tried, so it must show again without. */
static bool run_control(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    pursuit->stage = STAGE_CONTROLLED;
    if (!pursuit->remedy || pursuit->replaying)
        return false;
    docket_use_probe(docket, "pairs");
    docket_add(docket, &pursuit->victims, NULL);
    docket_explain(docket, "checking that %s makes the difference", pursuit->remedy->variable);
    *move = MOVE_PAIRS;
    return true;
}

static void report_cure(struct pursuit *pursuit, cJSON *cures)
{
    const struct remedy *remedy = pursuit->remedy;
    note_survey(pursuit);
    cJSON *details = json_object();
    json_add_textf(details, "cure", "%s=%s", remedy->variable, remedy->value);
    const char *cure = json_text(details, "cure", "");
    char *conclusion = xasprintf("it passes with %s, which turns %s off", cure, remedy->feature);
    char *advice = xasprintf("%s Until then, set %s.", remedy->advice, cure);
    report(pursuit, "config", conclusion, advice, details);
    json_set(cures, remedy->variable, cJSON_CreateString(remedy->value));
    cJSON_Delete(details);
    free(conclusion);
    free(advice);
}

static bool explain_success(struct pursuit *pursuit, struct docket *docket, enum move *move)
{
    if (pursuit->remedy)
        report_cure(pursuit, docket->cures);
    else
        report(pursuit, "stalled", "it did not recur when tried again", PASSING_ADVICE, NULL);
    *move = MOVE_RESOLVED;
    return true;
}

enum move pursuit_plan(struct pursuit *pursuit, struct docket *docket)
{
    static bool (*const stages[])(struct pursuit *, struct docket *, enum move *) = {
        [STAGE_VOTE] = call_vote,
        [STAGE_VOTED] = count_vote,
        [STAGE_PAIRS] = search_pairs,
        [STAGE_RETRY] = retry,
        [STAGE_REPLAY] = replay_in_pairs,
        [STAGE_REMEDIES] = try_remedies,
        [STAGE_LAST_PAIRS] = finish_pairs,
        [STAGE_CONTROL] = run_control,
        [STAGE_CONTROLLED] = explain_success,
    };
    enum move move;
    while (!stages[pursuit->stage](pursuit, docket, &move))
        docket_reopen(docket);
    return move;
}

void pursuit_review(struct pursuit *pursuit, const struct docket *docket)
{
    if (pursuit->stage == STAGE_CONTROLLED && docket->trials->result == TRIAL_FINISHED)
        pursuit->remedy = NULL;
    else if (pursuit->stage != STAGE_CONTROLLED && pursuit->stage != STAGE_VOTED)
        survey_review(pursuit->survey, docket);
}

void pursuit_succeeded(struct pursuit *pursuit)
{
    pursuit->stage = STAGE_CONTROL;
}

void pursuit_report_loose_ends(const struct survey *survey)
{
    if (!verdicts_any_loose_end(survey))
        return;
    struct buf evidence = {0};
    buf_printf(&evidence, "%s; retests pinned it on no host or path (", survey->mishaps->account);
    verdicts_state_coverage(&evidence, survey);
    buf_puts(&evidence, ")");
    findings_add(survey->findings, &(struct finding){.kind = "stalled",
                                                     .severity = SEVERITY_FAIL,
                                                     .scope = SCOPE_JOB,
                                                     .evidence = buf_text(&evidence),
                                                     .advice = PASSING_ADVICE});
    buf_free(&evidence);
}
