/* What is tried after a stall that names nobody, and in which order:
 *
 *     pairs ── a host or path stands out ──────────────────────────────▶ named
 *       │ all pass                       │ all fail, or too few hosts
 *       ▼                                ▼
 *     retry ─▶ the step itself in pairs ─▶ one setting at a time ─▶ more pairs ─▶ stalled
 *       │ passes                             │ passes, and stalls again without it
 *       ▼                                    ▼
 *     stalled, once                        config
 *
 * A mismatch without a majority is put to a vote of all ranks instead. */
#include <stdlib.h>

#include "daemon/strategy/strategies.h"
#include "daemon/strategy/workarounds.h"

enum move {
    MOVE_PAIRS,
    MOVE_REPLAY,
    MOVE_ATTEMPT,
    MOVE_NAMED,
    MOVE_RESOLVED,
    MOVE_GIVE_UP,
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
    STAGE_WORKAROUNDS,
    STAGE_LAST_PAIRS,
    STAGE_CONTROL,
    STAGE_CONTROLLED,
};

struct stall_strategy {
    struct step_run *step;
    enum stall_outcome *outcome;
    bool explained;
    struct ranks victims;
    char *symptom;
    const char *advice;

    enum stage stage;
    struct pair_search *search;
    bool owns_search;
    bool replaying;                      /* the search runs the step's own probe */
    const struct workaround *workaround; /* the one last tried, or NULL */
    struct buf ruled_out;                /* each clause begins with "; " */
    struct buf tried;                    /* the settings, each after ", " */
};

static void report(const struct stall_strategy *stall, enum finding_kind kind,
                   const char *conclusion, const char *advice, const cJSON *details)
{
    struct findings found = step_new_findings(stall->step);
    findings_add(&found,
                 &(struct finding_draft){kind, SEVERITY_FAIL, SCOPE_JOB, .waiting = &stall->victims,
                                         .advice = advice, .details = details},
                 "%s%s; %s", stall->symptom, buf_text(&stall->ruled_out), conclusion);
    step_report(stall->step, &found);
}

static void note_search(struct stall_strategy *stall)
{
    const char *outcome = pair_log_all_failed(&stall->search->evidence.whole.record)
                              ? "every pair failed"
                          : pair_failures_any(&stall->search->evidence) ? "some pairs failed"
                                                                        : "every pair passed";
    if (stall->search->evidence.whole.record.round == 0)
        return;
    buf_printf(&stall->ruled_out, "; %s %s (", outcome,
               stall->replaying ? "the step itself" : "a pair test");
    pair_evidence_state_coverage(&stall->ruled_out, &stall->search->evidence);
    buf_puts(&stall->ruled_out, ")");
}

static bool plan_search(struct stall_strategy *stall, struct step_run *step)
{
    if (!stall->replaying)
        pair_search_use_pair_test(step);
    if (!stall->replaying && stall->owns_search) {
        round_set_number(&step->round, "duration", PAIR_SECONDS);
    }
    return pair_search_plan(stall->search, &step->round);
}

static bool name_culprits(struct stall_strategy *stall)
{
    const struct pair_occasion occasion = {stall->symptom, stall->advice, NULL, &stall->victims};
    struct findings found = step_new_findings(stall->step);
    pair_failures_report(&stall->search->evidence, &occasion, &found);
    return step_report_and_work_around(stall->step, &found);
}

static bool anyone_set_aside(const struct stall_strategy *stall)
{
    return !participants_has_all(&stall->step->run->participants, &stall->victims);
}

static bool try_next_workaround(struct stall_strategy *stall, struct step_run *step)
{
    if (stall->workaround)
        buf_printf(&stall->tried, ", %s=%s", stall->workaround->variable, stall->workaround->value);
    const struct workaround *workaround = stall->workaround ? stall->workaround + 1 : workarounds;
    while (workaround->variable &&
           streq(json_text(step->round.terms.env, workaround->variable, NULL), workaround->value))
        workaround++;
    stall->workaround = workaround->variable ? workaround : NULL;
    if (!stall->workaround)
        return false;
    json_set(step->round.terms.env, workaround->variable, cJSON_CreateString(workaround->value));
    round_explain(&step->round, "retrying with %s=%s", workaround->variable, workaround->value);
    return true;
}

/* Where no two ranks work together, the remaining steps could only repeat all this. */
static enum move give_up(struct stall_strategy *stall)
{
    note_search(stall);
    char *conclusion =
        stall->tried.length == 0
            ? xstrdup("no host or path stands out")
            : xasprintf("no host or path stands out, and it is not cured by any of%s",
                        buf_text(&stall->tried) + 1);
    report(stall, FINDING_STALLED, conclusion,
           stall->advice ? stall->advice
                         : "Look at what the hosts share: the fabric, firewalls and NCCL's "
                           "settings. Run again with NCCL_DEBUG=INFO, and read the log table.",
           NULL);
    free(conclusion);
    if (!stall->replaying && pair_log_all_failed(&stall->search->evidence.whole.record))
        participants_set_aside(&stall->step->run->participants, &stall->victims);
    return MOVE_GIVE_UP;
}

static void begin_replay(struct stall_strategy *stall)
{
    buf_puts(&stall->ruled_out, "; it stalled again when retried");
    pair_search_destroy(stall->search);
    stall->search =
        pair_search_create(&stall->step->run->participants, AIM_STALL, COVER_NEIGHBOURS);
    stall->replaying = true;
}

static enum move search_move(const struct stall_strategy *stall)
{
    return stall->replaying ? MOVE_REPLAY : MOVE_PAIRS;
}

/* Each of these makes its stage's next move, or returns false to leave that to a later stage. */

/* Two members of a small group disagreed. In one group of everyone, the odd one is outvoted. */
static bool call_vote(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    stall->stage = STAGE_VOTED;
    if (stall->victims.count < 3)
        return false;
    pair_search_use_pair_test(step);
    round_add(&step->round, &stall->victims, NULL);
    round_explain(&step->round, "asking all ranks to make the same calls");
    *move = MOVE_PAIRS;
    return true;
}

static bool count_vote(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    *move = anyone_set_aside(stall) ? MOVE_NAMED : MOVE_GIVE_UP;
    if (*move == MOVE_GIVE_UP) {
        report(stall, FINDING_MISMATCH, "with no majority, it is undecidable which is right",
               stall->advice, NULL);
        participants_set_aside(&stall->step->run->participants, &stall->victims);
    }
    return true;
}

static bool search_pairs(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    *move = search_move(stall);
    if (!pair_search_keeps_failing(stall->search) && plan_search(stall, step))
        return true;
    *move = MOVE_NAMED;
    if ((pair_failures_stand_out(&stall->search->evidence) && name_culprits(stall)) ||
        anyone_set_aside(stall))
        return true;
    if (stall->replaying || pair_failures_any(&stall->search->evidence)) {
        stall->stage = STAGE_WORKAROUNDS;
    } else {
        note_search(stall);
        stall->stage = STAGE_RETRY;
    }
    return false;
}

static bool retry(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    round_explain(&step->round, "retrying after a stall");
    stall->stage = STAGE_REPLAY;
    *move = MOVE_ATTEMPT;
    return true;
}

static bool replay_in_pairs(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    if (!stall->replaying)
        begin_replay(stall);
    return search_pairs(stall, step, move);
}

static bool try_workarounds(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    *move = MOVE_ATTEMPT;
    if (!step->round.terms.probe->without_device && try_next_workaround(stall, step))
        return true;
    stall->stage = STAGE_LAST_PAIRS;
    return false;
}

static bool finish_pairs(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    if (plan_search(stall, step))
        *move = search_move(stall);
    else
        *move = name_culprits(stall) || anyone_set_aside(stall) ? MOVE_NAMED : give_up(stall);
    return true;
}

/* The fault may simply have passed while settings were tried, so it must show again without. */
static bool run_control(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    stall->stage = STAGE_CONTROLLED;
    if (!stall->workaround || stall->replaying)
        return false;
    pair_search_use_pair_test(step);
    round_add(&step->round, &stall->victims, NULL);
    round_explain(&step->round, "checking that %s makes the difference",
                  stall->workaround->variable);
    *move = MOVE_PAIRS;
    return true;
}

static void report_cure(struct stall_strategy *stall, cJSON *cures)
{
    const struct workaround *workaround = stall->workaround;
    note_search(stall);
    cJSON *details = json_object();
    json_add_textf(details, "cure", "%s=%s", workaround->variable, workaround->value);
    const char *cure = json_text(details, "cure", "");
    char *conclusion =
        xasprintf("it passes with %s, which turns %s off", cure, workaround->feature);
    char *advice = xasprintf("%s Until then, set %s.", workaround->advice, cure);
    report(stall, FINDING_CONFIG, conclusion, advice, details);
    json_set(cures, workaround->variable, cJSON_CreateString(workaround->value));
    cJSON_Delete(details);
    free(conclusion);
    free(advice);
}

static bool explain_success(struct stall_strategy *stall, struct step_run *step, enum move *move)
{
    if (stall->workaround)
        report_cure(stall, step->run->workarounds);
    else
        report(stall, FINDING_STALLED, "it did not recur when tried again", PASSING_ADVICE, NULL);
    *move = MOVE_RESOLVED;
    return true;
}

static enum move next_move(struct stall_strategy *stall, struct step_run *step)
{
    static bool (*const stages[])(struct stall_strategy *, struct step_run *, enum move *) = {
        [STAGE_VOTE] = call_vote,
        [STAGE_VOTED] = count_vote,
        [STAGE_PAIRS] = search_pairs,
        [STAGE_RETRY] = retry,
        [STAGE_REPLAY] = replay_in_pairs,
        [STAGE_WORKAROUNDS] = try_workarounds,
        [STAGE_LAST_PAIRS] = finish_pairs,
        [STAGE_CONTROL] = run_control,
        [STAGE_CONTROLLED] = explain_success,
    };
    enum move move;
    while (!stages[stall->stage](stall, step, &move))
        step_reopen_round(step);
    return move;
}

static bool stall_plan(void *state, struct step_run *step)
{
    struct stall_strategy *stall = state;
    enum move move = stall->explained ? MOVE_NAMED : next_move(stall, step);
    if (move == MOVE_REPLAY)
        step_supersede(step);
    if (move == MOVE_ATTEMPT) {
        if (!stall->owns_search)
            pair_search_use_pair_test(step);
        if (step_begin_attempt(step))
            step_add_attempt(step);
        else
            move = MOVE_NAMED;
    }
    *stall->outcome = move == MOVE_NAMED      ? STALL_NAMED
                      : move == MOVE_RESOLVED ? STALL_RESOLVED
                                              : STALL_UNRESOLVED;
    return move <= MOVE_ATTEMPT;
}

static void stall_review(void *state, struct step_run *step)
{
    struct stall_strategy *stall = state;
    enum task_end end = step->round.results->end;
    if (step->round.kind == ROUND_ATTEMPT) {
        stall->explained = end == TASK_EXPLAINED;
        if (end == TASK_FINISHED || end == TASK_SKIPPED)
            stall->stage = STAGE_CONTROL;
    } else if (stall->stage == STAGE_CONTROLLED && end == TASK_FINISHED) {
        stall->workaround = NULL;
    } else if (stall->stage != STAGE_CONTROLLED && stall->stage != STAGE_VOTED) {
        pair_search_review(stall->search, &step->round);
    }
}

static void stall_destroy(void *state)
{
    struct stall_strategy *stall = state;
    if (stall->owns_search)
        pair_search_destroy(stall->search);
    ranks_free(&stall->victims);
    buf_free(&stall->ruled_out);
    buf_free(&stall->tried);
    free(stall->symptom);
    free(stall);
}

static struct stall_strategy *push_stall(struct step_run *step, const struct symptom *symptom,
                                         enum stall_outcome *outcome)
{
    static const struct strategy strategy = {stall_plan, stall_review, .destroy = stall_destroy};
    struct stall_strategy *stall = xcalloc(1, sizeof *stall);
    *stall = (struct stall_strategy){step, outcome, .symptom = xstrdup(symptom->account),
                                     .advice = symptom->advice};
    participants_list(&step->run->participants, &stall->victims);
    step_push(step, &strategy, stall);
    return stall;
}

void stall_start(struct step_run *step, const struct symptom *symptom, enum stall_outcome *outcome)
{
    struct stall_strategy *stall = push_stall(step, symptom, outcome);
    /* A probe that keeps off the GPUs may not yet know whether they are free. */
    stall->stage = symptom->mismatched                 ? STAGE_VOTE
                   : step->step->probe->without_device ? STAGE_RETRY
                                                       : STAGE_PAIRS;
    stall->search = pair_search_create(&step->run->participants, AIM_STALL, COVER_UNTIL_FAILURE);
    stall->owns_search = true;
}

void stall_start_from_search(struct step_run *step, struct pair_search *search,
                             enum stall_outcome *outcome)
{
    struct stall_strategy *stall =
        push_stall(step, &search->evidence.failed_pairs->symptom, outcome);
    stall->stage = STAGE_WORKAROUNDS;
    stall->search = search;
}

void stall_report_unexplained(struct step_run *step, const struct pair_search *search)
{
    const struct pair_evidence *evidence = &search->evidence;
    if (!pair_failures_any_unexplained(evidence))
        return;
    struct buf coverage = {0};
    struct findings found = step_new_findings(step);
    pair_evidence_state_coverage(&coverage, evidence);
    findings_add(&found,
                 &(struct finding_draft){FINDING_STALLED, SEVERITY_FAIL, SCOPE_JOB,
                                         .advice = PASSING_ADVICE},
                 "%s; retests pinned it on no host or path (%s)",
                 evidence->failed_pairs->symptom.account, buf_text(&coverage));
    step_report(step, &found);
    buf_free(&coverage);
}
