/* Traces wrong data to its source. A reduction hands one rank's bad value to all, so those who saw
 * it need not be at fault. They are regrouped: first each rank alone, where a wrong value can only
 * be its own, and then in pairs, for what goes wrong on the way between two. A soak provokes most
 * faults soonest; for those that only the step's own probe shows, that is run too. */
#include <stdlib.h>

#include "daemon/strategy/strategies.h"
#include "proto/plan/probes/specs.h"
#include "proto/plan/sweep.h"

enum {
    QUICK_BYTES = 64 << 10,
    QUICK_ITERATIONS = 1000,
    /* A faithful rerun lasts this many times as long as the fault took to show. */
    RERUN_FACTOR = 4,
    LEAST_ITERATIONS = 200,
    MOST_ITERATIONS = 1000 * 1000,
    MOST_BYTES = 1 << 30,
};

enum corruption_stage {
    STAGE_ALONE_QUICK,  /* many small calls */
    STAGE_ALONE,        /* calls like the one that went wrong */
    STAGE_ALONE_REPLAY, /* the step's own probe, if that is not a soak */
    STAGE_PAIRS,
    STAGE_PAIRS_REPLAY,
    STAGE_OVER,
};

struct corruption_strategy {
    struct step_run *step;
    enum corruption_stage stage;
    struct pair_search *search;
    cJSON *details;
    struct buf symptom;
};

static void describe_value(struct buf *out, const cJSON *row, const char *key, const char *bits_key)
{
    if (cJSON_IsNumber(json_get(row, key)))
        buf_printf(out, "%.9g", json_number(row, key, 0));
    else
        buf_puts(out, "no finite number");
    buf_printf(out, " (%s)", json_text(row, bits_key, "?"));
}

static void describe_row(struct buf *out, const cJSON *row)
{
    buf_printf(out, "in iteration %.0f of %s, offset %.0f held ", json_number(row, "iteration", 0),
               json_text(row, "op", "?"), json_number(row, "offset", 0));
    describe_value(out, row, "actual", "actual_bits");
    buf_puts(out, " where ");
    describe_value(out, row, "expected", "expected_bits");
    buf_puts(out, " was expected");
}

void corruption_describe(struct buf *out, const struct wrong_data *wrong)
{
    ranks_name(out, &wrong->seen_by);
    buf_puts(out, " received wrong data: ");
    describe_row(out, wrong->row);
}

static cJSON *details_of(const cJSON *row)
{
    static const char *const copied[] = {"op",       "type",   "iteration",     "offset",
                                         "expected", "actual", "expected_bits", "actual_bits"};
    cJSON *details = json_object();
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        if (json_get(row, copied[i]))
            json_add(details, copied[i], json_copy(json_get(row, copied[i])));
    return details;
}

static void set_up_soak(const struct corruption_strategy *corruption, struct step_run *step)
{
    const cJSON *row = corruption->step->wrong.row;
    bool was_soak = step->round.terms.probe == &soak_spec;
    round_use_probe(&step->round, &soak_spec);
    if (corruption->stage == STAGE_ALONE_QUICK) {
        round_set_number(&step->round, "bytes", QUICK_BYTES);
        round_set_number(&step->round, "iterations", QUICK_ITERATIONS);
        return;
    }
    round_set_number(&step->round, "iterations",
                     CLAMP(RERUN_FACTOR * ((double)json_integer(row, "iteration", 0) + 1),
                           LEAST_ITERATIONS, was_soak ? MOST_ITERATIONS : QUICK_ITERATIONS));
    int type = name_index(data_type_names, json_text(row, "type", ""));
    if (was_soak || type < 0)
        return;
    double bytes = (double)json_integer(row, "count", 1) * (double)data_type_size(type);
    json_set(step->round.terms.params, "type", json_copy(json_get(row, "type")));
    if (name_index(group_op_names, json_text(row, "op", "")) >= 0)
        json_set(step->round.terms.params, "op", json_copy(json_get(row, "op")));
    round_set_number(&step->round, "bytes", CLAMP(bytes, QUICK_BYTES, MOST_BYTES));
}

static bool plan_alone(struct corruption_strategy *corruption, struct step_run *step)
{
    participants_allow_avoided_links(&step->run->participants);
    for (int rank = 0; rank < (int)corruption->step->run->cluster->size; rank++)
        if (participants_has(&step->run->participants, rank))
            round_add(&step->round, ONE_RANK(rank), NULL);
    round_explain(&step->round, "testing each rank alone");
    return step->round.task_count > 0;
}

void corruption_add_untraced(const struct wrong_data *wrong, const struct step *step,
                             const char *why, struct findings *findings)
{
    struct buf symptom = {0};
    cJSON *details = details_of(wrong->row);
    const struct finding_draft draft = {
        .kind = FINDING_CORRUPT,
        .severity = SEVERITY_FAIL,
        .scope = SCOPE_JOB,
        .waiting = &wrong->seen_by,
        .step = step->name,
        .advice = "Run a long soak on each half of these hosts, and look for Xid and ECC errors in "
                  "dmesg.",
        .details = details,
    };
    corruption_describe(&symptom, wrong);
    findings_add(findings, &draft, "%s. Its source is not known: %s", buf_text(&symptom), why);
    cJSON_Delete(details);
    buf_free(&symptom);
}

static void report_untraced(const struct corruption_strategy *corruption)
{
    struct buf why = {0};
    buf_printf(&why, "no rank computed wrongly alone, and %s (",
               pair_failures_any(&corruption->search->evidence)
                   ? "wrong data in pairs followed no one host"
                   : "it did not recur in pairs");
    pair_evidence_state_coverage(&why, &corruption->search->evidence);
    buf_puts(&why, ")");
    struct findings found = step_new_findings(corruption->step);
    corruption_add_untraced(&corruption->step->wrong, corruption->step->step, buf_text(&why),
                            &found);
    step_report(corruption->step, &found);
    buf_free(&why);
}

static void begin_search(struct corruption_strategy *corruption, struct step_run *step)
{
    participants_avoid_links(&step->run->participants);
    corruption->search =
        pair_search_create(&step->run->participants, AIM_CORRUPTION, COVER_NEIGHBOURS);
    for (size_t i = 0; corruption->stage == STAGE_PAIRS_REPLAY && i < step->wrong_task_count; i++)
        pair_search_recall_failure(corruption->search, &step->wrong_tasks[i]);
}

static void plan_pairs(struct corruption_strategy *corruption, struct step_run *step)
{
    if (!corruption->search)
        begin_search(corruption, step);
    if (pair_search_plan(corruption->search, &step->round)) {
        round_explain(&step->round, "testing pairs");
        return;
    }
    const struct pair_trigger trigger = {.account = buf_text(&corruption->symptom),
                                         .details = corruption->details,
                                         .victims = &step->wrong.seen_by};
    struct findings found = step_new_findings(step);
    pair_failures_report(&corruption->search->evidence, &trigger, &found);
    bool last = corruption->stage == STAGE_PAIRS_REPLAY || step->step->probe == &soak_spec;
    bool named = step_report_and_work_around(step, &found);
    if (last && !named)
        report_untraced(corruption);
    corruption->stage = last || named ? STAGE_OVER : STAGE_PAIRS_REPLAY;
    pair_search_destroy(corruption->search);
    corruption->search = NULL;
}

static void begin_tracing(struct corruption_strategy *corruption, struct step_run *step)
{
    corruption->details = details_of(step->wrong.row);
    corruption_describe(&corruption->symptom, &step->wrong);
    step_begin_diagnosis(step, "ranks received wrong data");
    /* Round 0 is the step itself, even if it was skipped in the end. */
    step->next_round = MAX_OF(step->next_round, 1);
}

static bool corruption_plan(void *state, struct step_run *step)
{
    struct corruption_strategy *corruption = state;
    if (!step->wrong.row || corruption->stage == STAGE_OVER) {
        step_end_diagnosis(step);
        wrong_data_clear(&step->wrong);
        return false;
    }
    if (!corruption->details)
        begin_tracing(corruption, step);
    if (corruption->stage == STAGE_ALONE_REPLAY && step->step->probe == &soak_spec)
        corruption->stage = STAGE_PAIRS;

    if (corruption->stage == STAGE_ALONE_REPLAY || corruption->stage == STAGE_PAIRS_REPLAY) {
        pair_search_use_retest(step, true);
        step->round.terms.experiment = true;
    } else {
        set_up_soak(corruption, step);
    }
    step->round.terms.patience = PATIENCE_FIRST;
    if (corruption->stage >= STAGE_PAIRS)
        plan_pairs(corruption, step);
    else if (!plan_alone(corruption, step))
        corruption->stage = STAGE_PAIRS;
    return true;
}

/* Where there are other sources, the value first seen may be theirs, so `row` gives the details. */
static void report_source(const struct corruption_strategy *corruption, const struct ranks *sources,
                          const struct ranks *all_sources, const cJSON *row, enum scope scope)
{
    bool sole = sources->count == all_sources->count;
    cJSON *details = sole ? json_copy(corruption->details) : details_of(row);
    struct ranks victims = {0};
    ranks_add_all(&victims, &corruption->step->wrong.seen_by);
    ranks_remove_all(&victims, all_sources);

    struct buf evidence = {0};
    buf_printf(&evidence, "%s. %s source is ", buf_text(&corruption->symptom),
               sole ? "The" : "One");
    cluster_name_ranks(&evidence, corruption->step->run->cluster, sources);
    buf_puts(&evidence, ", wrong even in a group of its own: ");
    describe_row(&evidence, row);
    struct findings found = step_new_findings(corruption->step);
    findings_add(&found,
                 &(struct finding_draft){
                     .kind = FINDING_CORRUPT,
                     .severity = SEVERITY_FAIL,
                     .scope = scope,
                     .ranks = sources,
                     .waiting = &victims,
                     .advice = scope == SCOPE_HOST
                                   ? "Drain the host, and distrust what this GPU has computed. Run "
                                     "pgctl run burn on it."
                                   : "Every rank on every host is wrong, so suspect what they "
                                     "share: the NCCL library, the driver, or a setting.",
                     .details = details,
                     .part = PART_GPU,
                     .confirmed = scope == SCOPE_HOST,
                 },
                 "%s", buf_text(&evidence));
    step_report_and_work_around(corruption->step, &found);
    cJSON_Delete(details);
    ranks_free(&victims);
    buf_free(&evidence);
}

/* Returns whether any rank was wrong by itself. */
static bool review_alone(const struct corruption_strategy *corruption, struct step_run *step)
{
    const struct round *round = &step->round;
    struct ranks sources = {0};
    const cJSON *example = NULL;
    bool any_right = false;
    for (size_t i = round->task_count; i-- > 0;) {
        const struct task_result *result = &round->results[i];
        any_right |= !result->wrong.row && result->end == TASK_FINISHED;
        if (!result->wrong.row)
            continue;
        ranks_add_all(&sources, &round->tasks[i].ranks);
        example = result->wrong.row;
    }

    if (!any_right && cluster_count_hosts(step->run->cluster, &sources) > 1) {
        report_source(corruption, &sources, &sources, example, SCOPE_JOB);
    } else {
        for (size_t i = 0; i < round->task_count; i++)
            if (step->round.results[i].wrong.row)
                report_source(corruption, &round->tasks[i].ranks, &sources,
                              step->round.results[i].wrong.row, SCOPE_HOST);
    }
    bool found = sources.count > 0;
    ranks_free(&sources);
    return found;
}

static void corruption_review(void *state, struct step_run *step)
{
    struct corruption_strategy *corruption = state;
    if (corruption->search)
        pair_search_review(corruption->search, &step->round);
    else
        corruption->stage = review_alone(corruption, step) ? STAGE_OVER : corruption->stage + 1;
}

static void corruption_destroy(void *state)
{
    struct corruption_strategy *corruption = state;
    pair_search_destroy(corruption->search);
    cJSON_Delete(corruption->details);
    buf_free(&corruption->symptom);
    free(corruption);
}

void corruption_start(struct step_run *step)
{
    static const struct strategy strategy = {corruption_plan, corruption_review,
                                             .destroy = corruption_destroy};
    struct corruption_strategy *corruption = xcalloc(1, sizeof *corruption);
    corruption->step = step;
    step_push(step, &strategy, corruption);
}
