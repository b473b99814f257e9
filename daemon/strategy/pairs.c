/* The step as a search in pairs for whatever is slow or broken. */
#include <stdlib.h>

#include "daemon/analysis/pair_baseline.h"
#include "daemon/strategy/strategies.h"

enum {
    MAX_RESTARTS = 3 /* after stalls that came and went */
};

struct pairs_strategy {
    enum {
        PAIRS_STARTING,
        PAIRS_SEARCHING,
        PAIRS_STALLED, /* until `outcome` is in */
        PAIRS_AGAINST_BASELINE,
    } stage;
    struct pair_search *search;
    enum stall_outcome outcome;
    int restarts;
    struct ranks unmeasured; /* they finished a pair test of the search without its row */
    struct pair_baseline baseline;
    struct pair_class *retested; /* in the round under way, by this pair: */
    const struct path *retested_path;
};

/* Pairs can go around a broken path, given a third host, so both of its ends take part in them. */
static void choose_participants(struct run_state *run)
{
    struct ranks ranks = {0};
    participants_allow_avoided_links(&run->participants);
    participants_list(&run->participants, &ranks);
    if (cluster_count_hosts(run->cluster, &ranks) < 3)
        participants_avoid_links(&run->participants);
    ranks_free(&ranks);
}

static bool begin_search(struct pairs_strategy *pairs, struct step_run *step)
{
    choose_participants(step->run);
    if (step_begin_attempt(step) && step->ranks.count == 1)
        text_replace(&step->skipped, "a pair takes two ranks");
    if (step->skipped)
        return false;
    bool all = streq(json_text(step->step->params, "coverage", NULL), "all");
    pair_search_destroy(pairs->search);
    ranks_free(&pairs->unmeasured);
    pairs->search = pair_search_create(&step->run->participants, AIM_HEALTH,
                                       all ? COVER_ALL : COVER_NEIGHBOURS);
    pairs->stage = PAIRS_SEARCHING;
    return true;
}

static void report_speeds(struct pairs_strategy *pairs, struct step_run *step)
{
    struct findings found = step_new_findings(step);
    if (pairs->unmeasured.count > 0) {
        step_lacks_rows(step, &pairs->unmeasured);
        pair_baseline_free(&pairs->baseline);
        return;
    }
    const struct pair_evidence *evidence = &pairs->search->evidence;
    pair_speeds_report(evidence, &found);
    fabric_findings_report(evidence, &found);
    bool predicted = !step->run->allow_busy &&
                     pair_underspeed_report(evidence, &step->transports, step->env, &found);
    pair_baseline_report(&pairs->baseline, evidence, step->run->allow_busy, &found);
    pair_doubts_report(evidence, predicted && evidence->whole.record.unit_count == 2, &found);
    pair_baseline_drop_faulty(&pairs->baseline, &found);
    for (size_t i = 0; i < found.count; i++)
        if (found.at[i].severity == SEVERITY_FAIL && found.at[i].scope == SCOPE_HOST)
            participants_work_around(&step->run->participants, &found.at[i], NULL);
    step_report(step, &found);
}

/* Otherwise whatever failed has passed when it was retested. */
static bool failures_persist(const struct pair_evidence *evidence, const struct step_run *step)
{
    struct findings found = step_new_findings(step);
    pair_failures_report(evidence, &(struct pair_trigger){0}, &found);
    bool persist = found.count > 0 || pair_failures_go_on(evidence);
    findings_free(&found);
    return persist;
}

/* A pair that has lost a rank since is passed over as one that did not finish. */
static bool retest_against_baseline(struct pairs_strategy *pairs, struct step_run *step)
{
    const struct path *path;
    struct pair_class *class = pair_baseline_next_retest(&pairs->baseline, &path);
    if (!class || pairs->unmeasured.count > 0) {
        report_speeds(pairs, step);
        return false;
    }
    const struct ranks *a = &class->table->units[path->a], *b = &class->table->units[path->b];
    if (!participants_has_all(&step->run->participants, a) ||
        !participants_has_all(&step->run->participants, b)) {
        pair_baseline_take_retest(class, path, 0);
        return true;
    }
    pairs->retested = class;
    pairs->retested_path = path;
    step->round.kind = ROUND_MEASURE;
    pair_search_use_pair_test(step);
    round_add(&step->round, a, b)->fresh = true;
    if (class->table->rail != NO_RAIL)
        pair_search_use_nics(pairs->search, &step->round);
    round_explain(&step->round, "retesting a pair that is slower than the baseline");
    return true;
}

static bool go_on_searching(struct pairs_strategy *pairs, struct step_run *step)
{
    struct pair_search *search = pairs->search;
    const struct pair_evidence *evidence = &search->evidence;
    step_end_diagnosis(step);
    step->round.kind = ROUND_MEASURE;
    pair_search_use_pair_test(step);
    if (!pair_search_keeps_failing(search) && pair_search_plan(search, &step->round)) {
        if (pair_failures_any_unexplained(evidence))
            step_begin_diagnosis(step, evidence->failed_pairs->symptom.headline);
        return true;
    }
    if (failures_persist(evidence, step)) {
        stall_start_from_search(step, search, &pairs->outcome);
        pairs->stage = PAIRS_STALLED;
        return true;
    }
    stall_report_unexplained(step, search);
    pair_baseline_start(&pairs->baseline, &search->evidence, step->rule_context.accepted);
    pairs->stage = PAIRS_AGAINST_BASELINE;
    return true;
}

static bool pairs_plan(void *state, struct step_run *step)
{
    struct pairs_strategy *pairs = state;
    if (pairs->stage == PAIRS_SEARCHING)
        return go_on_searching(pairs, step);
    if (pairs->stage == PAIRS_AGAINST_BASELINE)
        return retest_against_baseline(pairs, step);
    if (pairs->outcome == STALL_NAMED && pairs->search->evidence.whole.record.timing_count > 0) {
        pair_baseline_start(&pairs->baseline, &pairs->search->evidence, NULL);
        report_speeds(pairs, step);
        return false;
    }
    if (pairs->outcome == STALL_UNRESOLVED)
        return false;
    if (pairs->outcome == STALL_RESOLVED && ++pairs->restarts > MAX_RESTARTS) {
        text_replace(&step->unmeasured, "pair tests kept stalling, and recovering");
        return false;
    }
    return begin_search(pairs, step);
}

static void pairs_review(void *state, struct step_run *step)
{
    struct pairs_strategy *pairs = state;
    const struct round *round = &step->round;
    if (pairs->stage == PAIRS_AGAINST_BASELINE) {
        pair_baseline_take_retest(pairs->retested, pairs->retested_path,
                                  round->results->end == TASK_FINISHED ? round->results->busbw : 0);
        return;
    }
    for (size_t i = 0; i < round->task_count; i++) {
        const struct task_result *result = &round->results[i];
        if (result->end == TASK_SKIPPED || (result->end == TASK_FINISHED && !(result->busbw > 0)))
            ranks_add_all(&pairs->unmeasured, &round->tasks[i].ranks);
    }
    pair_search_review(pairs->search, round);
}

static void pairs_describe(const void *state, struct step_result *result)
{
    const struct pairs_strategy *pairs = state;
    if (!pairs->search)
        return;
    const struct pair_evidence *evidence = &pairs->search->evidence;
    pair_evidence_figures(evidence, result->figures);
    if (result->state != STEP_DONE)
        return;
    fabric_figures_add(evidence, result->figures);
    pair_baseline_add_classes(&pairs->baseline, evidence, result->figures);
    result->sensitivity = pair_doubts_sensitivity(evidence);
    if (!result->reason && !evidence->timed)
        result->reason = xstrdup("speed is not judged, because ranks share a GPU");
    else if (!result->reason && evidence->whole.record.unit_count == 2 && result->sensitivity == 0)
        result->reason = xstrdup("with only one pair, it is undecidable whether it is slow");
}

static void pairs_destroy(void *state)
{
    struct pairs_strategy *pairs = state;
    pair_search_destroy(pairs->search);
    ranks_free(&pairs->unmeasured);
    pair_baseline_free(&pairs->baseline);
    free(pairs);
}

void pairs_start(struct step_run *step)
{
    static const struct strategy strategy = {pairs_plan, pairs_review, pairs_describe,
                                             pairs_destroy};
    step_push(step, &strategy, xcalloc(1, sizeof(struct pairs_strategy)));
}
