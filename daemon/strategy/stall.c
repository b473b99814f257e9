/* What is tried after a failure that names nobody, and in which order:
 *
 *     pair tests ─ all pass ─▶ retry ─ stalls ─▶ the step's own probe in pairs
 *         │ some fail            │ passes             │
 *         ▼                      ▼                    │
 *     workarounds ◀──────────────┼────────────────────┘
 *         ├─ a setting cures it ─┼─▶ config
 *         ├─ something stands out, and hangs all the same ─▶ broken_host, _path or _fabric
 *         ▼ otherwise            │
 *     more pairs, and a last attempt with full patience ─ stalls ─▶ stalled
 *         │ passes               │
 *         ▼                      ▼
 *     stalled, once; or nothing, if the cluster is just that slow
 *
 * If no pair of hosts passes at all, each rail is tested by itself before the workarounds.
 * A rank that was behind at an early deadline gets a patient retry instead of pair tests, and a
 * mismatch without a majority is put to all ranks. */
#include <assert.h>
#include <stdlib.h>

#include "daemon/strategy/hanging_pairs.h"
#include "daemon/strategy/rail_check.h"
#include "daemon/strategy/strategies.h"
#include "daemon/strategy/workaround_search.h"

static const char PASSING_ADVICE[] =
    "The fault comes and goes. Run a long soak, and look for links that flap and for Xid errors.";

/* Each names what is to be done next. */
enum stall_stage {
    STAGE_CALL_VOTE,
    STAGE_COUNT_VOTE,
    STAGE_SEARCH,
    STAGE_RETRY,
    STAGE_REPLAY,
    STAGE_WEIGH_RAILS,
    STAGE_WEIGH_WORKAROUNDS,
    STAGE_SEARCH_ON,
    STAGE_LAST_ATTEMPT,
    STAGE_GIVE_UP,
    STAGE_REPORT_RECOVERY,
    STAGE_OVER,
};

struct stall_strategy {
    struct step_run *step;
    enum stall_stage stage;
    enum stall_outcome *outcome;
    struct symptom symptom;
    struct ranks victims;
    struct buf ruled_out; /* each clause begins with "; " */

    struct pair_search *search;
    bool owns_search;          /* otherwise it is the step's own, whose failures are looked into */
    bool replaying;            /* it runs the step's own probe */
    struct findings suspected; /* what it shows, until the workarounds have been tried */
    struct ranks retried;      /* which of those, by index, have a task among them */
    struct rail_check rails;
    struct workaround_search workarounds;
};

static void finish(struct stall_strategy *stall, enum stall_outcome outcome)
{
    *stall->outcome = outcome;
    stall->stage = STAGE_OVER;
}

static void report(struct stall_strategy *stall, struct finding_draft draft, const char *conclusion)
{
    struct findings found = step_new_findings(stall->step);
    draft.scope = SCOPE_JOB;
    draft.waiting = &stall->victims;
    findings_add(&found, &draft, "%s%s; %s", stall->symptom.account, buf_text(&stall->ruled_out),
                 conclusion);
    step_report(stall->step, &found);
}

static void note_search(struct stall_strategy *stall)
{
    const struct pair_evidence *evidence = &stall->search->evidence;
    const char *outcome = pair_log_all_failed(&evidence->whole.record) ? "every pair failed"
                          : pair_failures_any(evidence)                ? "some pairs failed"
                                                                       : "every pair passed";
    if (evidence->whole.record.round == 0)
        return;
    buf_printf(&stall->ruled_out, "; %s %s (", outcome,
               stall->replaying ? "the step itself" : "a pair test");
    pair_evidence_state_coverage(&stall->ruled_out, evidence);
    buf_puts(&stall->ruled_out, ")");
}

static void list_failures(const struct stall_strategy *stall, struct findings *found)
{
    struct pair_trigger trigger = {0};
    if (stall->owns_search)
        trigger = (struct pair_trigger){stall->symptom.account, stall->symptom.advice, NULL,
                                        &stall->victims};
    pair_failures_report(&stall->search->evidence, &trigger, found);
}

static bool anyone_set_aside(const struct stall_strategy *stall)
{
    return !participants_has_all(&stall->step->run->participants, &stall->victims);
}

/* On what stands out, or else on pairs that failed, or else on everyone. */
static void try_workarounds(struct stall_strategy *stall)
{
    struct workaround_search *search = &stall->workarounds;
    const struct hanging_pairs pairs = {&stall->search->evidence, &stall->step->run->participants,
                                        search};
    workaround_search_free(search);
    search->own_probe = stall->replaying;
    search->others_work = pair_failures_stand_out(&stall->search->evidence);
    if (search->others_work) {
        list_failures(stall, &stall->suspected);
        hanging_pairs_add_suspects(&pairs, &stall->suspected, &stall->retried);
    } else {
        hanging_pairs_add_latest(&pairs);
    }
    stall->stage = STAGE_WEIGH_WORKAROUNDS;
    if (search->task_count == 0 && stall->suspected.count > 0)
        return;
    if (search->task_count == 0 && anyone_set_aside(stall)) {
        finish(stall, STALL_RESTART);
        return;
    }
    if (search->task_count == 0)
        workaround_search_add(search, &stall->victims);
    step_reopen_round(stall->step);
    workaround_search_start(stall->step, search);
}

static void look_into_failures(struct stall_strategy *stall)
{
    const struct pair_evidence *evidence = &stall->search->evidence;
    if (stall->replaying || !evidence->by_host || evidence->cluster->rail_count == 1 ||
        !pair_log_all_failed(&evidence->whole.record)) {
        try_workarounds(stall);
        return;
    }
    stall->stage = STAGE_WEIGH_RAILS;
    step_reopen_round(stall->step);
    rail_check_start(stall->step, &stall->rails);
}

static bool plan_search(struct stall_strategy *stall)
{
    struct step_run *step = stall->step;
    if (stall->owns_search)
        pair_search_use_retest(step, stall->replaying);
    else
        pair_search_use_pair_test(step);
    if (stall->replaying)
        step->round.terms.experiment = true;
    else if (!stall->owns_search)
        step->round.kind = ROUND_MEASURE;
    return pair_search_plan(stall->search, &step->round);
}

static void attempt(struct stall_strategy *stall, enum patience patience, const char *purpose)
{
    struct step_run *step = stall->step;
    if (!step_begin_attempt(step)) {
        finish(stall, STALL_UNRESOLVED);
        return;
    }
    if (!stall->owns_search)
        pair_search_use_pair_test(step);
    step->round.terms.patience = patience;
    round_explain(&step->round, "%s", purpose);
    step_add_attempt(step);
}

/* The stages. Each adds tasks to the open round, pushes a strategy, or moves on. */

/* Two members of a small group disagreed. In one group of everyone, the odd one is outvoted. */
static void call_vote(struct stall_strategy *stall)
{
    stall->stage = STAGE_COUNT_VOTE;
    if (stall->victims.count < 3)
        return;
    pair_search_use_retest(stall->step, false);
    round_add(&stall->step->round, &stall->victims, NULL);
    round_explain(&stall->step->round, "asking all ranks to make the same calls");
}

static void count_vote(struct stall_strategy *stall)
{
    if (anyone_set_aside(stall)) {
        finish(stall, STALL_RESTART);
        return;
    }
    report(stall,
           (struct finding_draft){FINDING_MISMATCH, SEVERITY_FAIL, .advice = stall->symptom.advice},
           "with no majority, it is undecidable which is right");
    step_set_aside(stall->step, &stall->victims);
    finish(stall, STALL_UNRESOLVED);
}

static void search_pairs(struct stall_strategy *stall)
{
    const struct pair_evidence *evidence = &stall->search->evidence;
    if (!pair_search_keeps_failing(stall->search) && plan_search(stall))
        return;
    if (!pair_failures_stand_out(evidence) && anyone_set_aside(stall)) {
        finish(stall, STALL_RESTART);
    } else if (stall->replaying || pair_failures_any(evidence)) {
        look_into_failures(stall);
    } else {
        note_search(stall);
        stall->stage = STAGE_RETRY;
    }
}

static void retry(struct stall_strategy *stall)
{
    stall->stage = STAGE_REPLAY;
    if (stall->symptom.behind)
        attempt(stall, PATIENCE_DECIDING, "trying again, and waiting longer");
    else
        attempt(stall, PATIENCE_FIRST, "trying again");
}

static void replay_in_pairs(struct stall_strategy *stall)
{
    buf_puts(&stall->ruled_out, "; it stalled again when retried");
    /* A probe that keeps off the GPUs may not yet know whether they are free. */
    if (stall->step->step->probe->without_device) {
        stall->stage = STAGE_GIVE_UP;
        return;
    }
    pair_search_destroy(stall->search);
    stall->search =
        pair_search_create(&stall->step->run->participants, AIM_STALL, COVER_NEIGHBOURS);
    stall->replaying = true;
    stall->stage = STAGE_SEARCH;
}

static void suspect_rails(struct stall_strategy *stall)
{
    struct ranks parts = {0};
    struct buf text = {0};
    struct finding_draft draft = broken_fabric_draft(stall->step->run->cluster, &stall->rails.split,
                                                     "passed no data", &parts, &text);
    draft.kind = FINDING_BROKEN_FABRIC;
    findings_add(&stall->suspected, &draft, "%s. First seen: %s", buf_text(&text),
                 stall->symptom.account);
    ranks_free(&parts);
    buf_free(&text);
}

static void weigh_rails(struct stall_strategy *stall)
{
    if (stall->rails.split.lost.count == 0) {
        try_workarounds(stall);
        return;
    }
    suspect_rails(stall);
    ranks_add(&stall->retried, 0);
    workaround_search_add(&stall->workarounds, &stall->rails.example);
    stall->workarounds.others_work = true;
    stall->stage = STAGE_WEIGH_WORKAROUNDS;
    workaround_search_start(stall->step, &stall->workarounds);
}

/* The first of the settings to which the step gives another value itself, or NULL. */
static const cJSON *find_overridden(const struct step *step, const cJSON *settings)
{
    const cJSON *setting;
    cJSON_ArrayForEach(setting, settings)
        if (!streq(json_text(step->env, setting->string, setting->valuestring),
                   setting->valuestring))
            break;
    return setting;
}

static void report_workaround(struct stall_strategy *stall)
{
    const struct workaround_search *search = &stall->workarounds;
    struct ranks needing = {0};
    struct buf cure = {0};
    cJSON *details = json_object();
    for (size_t i = 0; i < stall->retried.count; i++)
        ranks_add_all(&needing, &stall->suspected.at[stall->retried.at[i]].ranks);
    workarounds_format(&cure, search->found);
    json_add_text(details, "cure", buf_text(&cure));
    char *conclusion =
        xasprintf("it passes with %s, which turns %s off", buf_text(&cure), search->feature);
    char *advice = xasprintf("%s Until then, set %s.", search->advice, buf_text(&cure));
    note_search(stall);
    report(stall,
           (struct finding_draft){FINDING_CONFIG, SEVERITY_FAIL, .ranks = &needing,
                                  .cause = CAUSE_TRANSPORT, .advice = advice, .details = details},
           conclusion);
    free(conclusion);
    free(advice);
    cJSON_Delete(details);
    buf_free(&cure);
    ranks_free(&needing);
}

static void adopt_workaround(struct stall_strategy *stall)
{
    const cJSON *found = stall->workarounds.found;
    report_workaround(stall);
    json_set_all(stall->step->run->workarounds, found);
    finish(stall, find_overridden(stall->step->step, found) ? STALL_UNRESOLVED : STALL_RESTART);
}

/* Any that passed after all are looked into again, once the rest are out of the way. */
static void name_suspects(struct stall_strategy *stall)
{
    const struct workaround_search *search = &stall->workarounds;
    size_t suspected = stall->suspected.count;
    for (size_t i = search->task_count; i-- > 0;)
        if (search->tasks[i].passed)
            findings_remove(&stall->suspected, (size_t)stall->retried.at[i]);
    finish(stall, stall->suspected.count == suspected ? STALL_NAMED : STALL_RESTART);
    step_report_and_work_around(stall->step, &stall->suspected);
}

static void weigh_workarounds(struct stall_strategy *stall)
{
    const struct workaround_search *search = &stall->workarounds;
    if (search->outcome == WORKAROUND_INTERRUPTED)
        finish(stall, STALL_RESTART);
    else if (search->outcome == WORKAROUND_FOUND)
        adopt_workaround(stall);
    else if (search->outcome == WORKAROUND_NOT_NEEDED &&
             stall->suspected.count <= search->task_count)
        stall->stage = STAGE_LAST_ATTEMPT;
    else if (stall->suspected.count > 0)
        name_suspects(stall);
    else
        stall->stage = STAGE_SEARCH_ON;
}

/* If most hosts are broken, it takes a few rounds for two that work to meet. */
static void search_on(struct stall_strategy *stall)
{
    if (plan_search(stall))
        return;
    if (pair_failures_stand_out(&stall->search->evidence))
        try_workarounds(stall);
    else if (anyone_set_aside(stall))
        finish(stall, STALL_RESTART);
    else if (stall->symptom.early && !pair_failures_only_on_rails(&stall->search->evidence))
        stall->stage = STAGE_LAST_ATTEMPT;
    else
        stall->stage = STAGE_GIVE_UP;
}

static void make_last_attempt(struct stall_strategy *stall)
{
    stall->stage = STAGE_GIVE_UP;
    attempt(stall, PATIENCE_FULL, "trying once more, in case it is only slow");
}

static void report_stall(struct stall_strategy *stall)
{
    struct buf conclusion = {0};
    buf_puts(&conclusion, "no host or path stands out");
    if (stall->workarounds.outcome == WORKAROUND_NOT_NEEDED) {
        buf_puts(&conclusion, ", and it comes and goes");
    } else if (stall->workarounds.tried && stall->workarounds.tried->child) {
        buf_puts(&conclusion, ", and it is not cured by ");
        workarounds_format(&conclusion, stall->workarounds.tried);
    }
    note_search(stall);
    const char *advice = "Look at what the hosts share: the fabric, firewalls and NCCL's settings. "
                         "Run again with NCCL_DEBUG=INFO, and read the log table.";
    report(stall,
           (struct finding_draft){FINDING_STALLED, SEVERITY_FAIL,
                                  .advice = stall->symptom.advice ? stall->symptom.advice : advice},
           buf_text(&conclusion));
    buf_free(&conclusion);
}

/* Between the only two hosts, a path fails without standing out. */
static void give_up(struct stall_strategy *stall)
{
    struct findings found = step_new_findings(stall->step);
    if (stall->workarounds.outcome == WORKAROUND_NONE)
        list_failures(stall, &found);
    if (step_report_and_work_around(stall->step, &found)) {
        finish(stall, STALL_NAMED);
        return;
    }
    report_stall(stall);
    /* Where no two ranks work together, the remaining steps could only repeat all this. */
    if (!stall->replaying && pair_log_all_failed(&stall->search->evidence.whole.record))
        step_set_aside(stall->step, &stall->victims);
    finish(stall, STALL_UNRESOLVED);
}

/* Work that finished has since paused for nearly as long, so the deadline was merely too short. An
 * earlier pause cannot pass for that, as the deadline was twice the longest. */
static bool was_only_slow(const struct step_run *step, const struct symptom *symptom)
{
    const struct pace_seen *seen = &step->run->pace;
    int64_t longest = symptom->in_setup ? seen->setup : seen->pause;
    return symptom->early && longest >= symptom->waited * 2 / 3;
}

/* What an early deadline stopped might have finished, so it is no proof of a hang. */
static struct finding_draft draft_passing_stall(const struct symptom *symptom)
{
    return (struct finding_draft){FINDING_STALLED, symptom->early ? SEVERITY_WARN : SEVERITY_FAIL,
                                  SCOPE_JOB, .advice = PASSING_ADVICE};
}

static void report_recovery(struct stall_strategy *stall)
{
    if (!was_only_slow(stall->step, &stall->symptom))
        report(stall, draft_passing_stall(&stall->symptom), "it did not recur when tried again");
    finish(stall, STALL_RESOLVED);
}

static bool stall_plan(void *state, struct step_run *step)
{
    static void (*const stages[])(struct stall_strategy *) = {
        [STAGE_CALL_VOTE] = call_vote,
        [STAGE_COUNT_VOTE] = count_vote,
        [STAGE_SEARCH] = search_pairs,
        [STAGE_RETRY] = retry,
        [STAGE_REPLAY] = replay_in_pairs,
        [STAGE_WEIGH_WORKAROUNDS] = weigh_workarounds,
        [STAGE_WEIGH_RAILS] = weigh_rails,
        [STAGE_SEARCH_ON] = search_on,
        [STAGE_LAST_ATTEMPT] = make_last_attempt,
        [STAGE_GIVE_UP] = give_up,
        [STAGE_REPORT_RECOVERY] = report_recovery,
    };
    struct stall_strategy *stall = state;
    if (stall->stage != STAGE_OVER)
        stages[stall->stage](stall);
    if (stall->stage == STAGE_OVER)
        step_end_diagnosis(step);
    return stall->stage != STAGE_OVER;
}

static void stall_review(void *state, struct step_run *step)
{
    struct stall_strategy *stall = state;
    enum task_end end = step->round.results->end;
    if (stall->stage == STAGE_SEARCH || stall->stage == STAGE_SEARCH_ON)
        pair_search_review(stall->search, &step->round);
    else if (step->round.kind == ROUND_ATTEMPT && end == TASK_EXPLAINED)
        finish(stall, STALL_RESTART);
    else if (step->round.kind == ROUND_ATTEMPT && end != TASK_STALLED)
        stall->stage = STAGE_REPORT_RECOVERY;
}

static void stall_destroy(void *state)
{
    struct stall_strategy *stall = state;
    if (stall->owns_search)
        pair_search_destroy(stall->search);
    workaround_search_free(&stall->workarounds);
    fabric_split_free(&stall->rails.split);
    ranks_free(&stall->rails.example);
    findings_free(&stall->suspected);
    symptom_free(&stall->symptom);
    ranks_free(&stall->victims);
    ranks_free(&stall->retried);
    buf_free(&stall->ruled_out);
    free(stall);
}

/* A step's own setting is never overruled, even by one that the cluster is known to need. */
static void report_override(struct stall_strategy *stall, const cJSON *needed)
{
    const char *own = json_text(stall->step->step->env, needed->string, "");
    char *conclusion = xasprintf("the step sets %s=%s, and an earlier one passed only with %s=%s",
                                 needed->string, own, needed->string, needed->valuestring);
    report(stall,
           (struct finding_draft){FINDING_CONFIG, SEVERITY_FAIL, .cause = CAUSE_TRANSPORT,
                                  .advice = "Follow the advice for the earlier step, or take the "
                                            "setting out of this one."},
           conclusion);
    free(conclusion);
    finish(stall, STALL_UNRESOLVED);
}

static struct stall_strategy *push_stall(struct step_run *step, const struct symptom *symptom,
                                         enum stall_outcome *outcome)
{
    static const struct strategy strategy = {stall_plan, stall_review, .destroy = stall_destroy};
    struct stall_strategy *stall = xcalloc(1, sizeof *stall);
    *stall = (struct stall_strategy){step, STAGE_SEARCH, outcome, symptom_copy(symptom),
                                     .suspected = step_new_findings(step)};
    participants_list(&step->run->participants, &stall->victims);
    step_begin_diagnosis(step, symptom->headline);
    step_push(step, &strategy, stall);
    const cJSON *overridden = find_overridden(step->step, step->run->workarounds);
    if (overridden && symptom->waited)
        report_override(stall, overridden);
    return stall;
}

void stall_start(struct step_run *step, const struct symptom *symptom, enum stall_outcome *outcome)
{
    struct stall_strategy *stall = push_stall(step, symptom, outcome);
    stall->search = pair_search_create(&step->run->participants, AIM_STALL, COVER_UNTIL_FAILURE);
    stall->owns_search = true;
    if (stall->stage == STAGE_OVER)
        return;
    if (symptom->mismatched)
        stall->stage = STAGE_CALL_VOTE;
    else if (symptom->behind || step->step->probe->without_device)
        stall->stage = STAGE_RETRY;
}

void stall_start_from_search(struct step_run *step, struct pair_search *search,
                             enum stall_outcome *outcome)
{
    assert(search->evidence.failed_pair_count > 0);
    struct stall_strategy *stall =
        push_stall(step, &search->evidence.failed_pairs->symptom, outcome);
    stall->search = search;
    if (stall->stage != STAGE_OVER)
        look_into_failures(stall);
}

void stall_report_unexplained(struct step_run *step, const struct pair_search *search)
{
    const struct pair_evidence *evidence = &search->evidence;
    if (!pair_failures_any_unexplained(evidence) ||
        was_only_slow(step, &evidence->failed_pairs->symptom))
        return;
    const struct symptom *symptom = &evidence->failed_pairs->symptom;
    const struct finding_draft draft = draft_passing_stall(symptom);
    struct buf coverage = {0};
    struct findings found = step_new_findings(step);
    pair_evidence_state_coverage(&coverage, evidence);
    findings_add(&found, &draft, "%s; retests pinned it on no host or path (%s)", symptom->account,
                 buf_text(&coverage));
    step_report(step, &found);
    buf_free(&coverage);
}
