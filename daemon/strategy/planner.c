#include "daemon/strategy/planner.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/analysis/reconcile.h"
#include "daemon/strategy/long_tables.h"
#include "daemon/strategy/strategies.h"

/* Indexed by enum probe_strategy. */
static void (*const strategies[])(struct step_run *step) = {
    [STRATEGY_WHOLE] = whole_start,
    [STRATEGY_PAIRS] = pairs_start,
    [STRATEGY_EACH] = each_start,
    [STRATEGY_VARY] = vary_start,
};

struct finished_step {
    struct step_result whole, outline; /* the second without its long tables */
};

struct planner {
    const struct plan *plan;
    struct run_state run;
    struct finished_step *finished;
    size_t finished_count;
    struct step_run *step;     /* the next one; NULL until it starts */
    const struct round *round; /* under way, or NULL */
    int attempts_made;         /* at that step, before the checkpoint */
    struct wrong_data wrong;   /* that those saw, and that is yet to be traced */
};

/* Takes the result over. */
static void add_finished(struct planner *planner, struct step_result result)
{
    long_tables_pack(&result, planner->plan->steps[planner->finished_count].probe);
    struct finished_step *finished = ARRAY_PUSH(planner->finished, planner->finished_count);
    *finished = (struct finished_step){result, step_result_copy(&result)};
    long_tables_drop(finished->outline.figures);
}

/* The first release kept a finding's ranks apart from the rest of it. */
static void restore_first_release_finding(struct findings *findings, const cJSON *entry)
{
    struct finding old = finding_from_json(json_get(entry, "wording"));
    ranks_from_json(&old.ranks, json_get(entry, "accused"));
    ranks_from_json(&old.waiting, json_get(entry, "waiting"));
    /* It made these kinds, and no others, only after retests or on the hardware's word. */
    bool confirmed = old.kind == FINDING_BROKEN_HOST || old.kind == FINDING_SLOW_HOST ||
                     old.kind == FINDING_SLOW_GPU || old.kind == FINDING_CORRUPT ||
                     old.kind == FINDING_HARDWARE;
    const struct finding_draft draft = {old.kind,
                                        old.severity,
                                        old.scope,
                                        &old.ranks,
                                        &old.waiting,
                                        .step = old.step,
                                        .confirmed = confirmed,
                                        .advice = old.advice,
                                        .details = old.details};
    if (old.kind != FINDING_UNKNOWN && cluster_has_ranks(findings->cluster, &old.ranks))
        findings_add(findings, &draft, "%s", old.evidence);
    finding_free(&old);
}

static void restore_wrong_data(struct planner *planner, const cJSON *saved)
{
    struct wrong_data *wrong = &planner->wrong;
    ranks_from_json(&wrong->seen_by, json_get(saved, "seen_by"));
    if (json_get(saved, "row") && planner->finished_count < planner->plan->step_count &&
        cluster_has_ranks(planner->run.cluster, &wrong->seen_by))
        wrong->row = json_copy(json_get(saved, "row"));
}

static const struct wrong_data *untraced_wrong_data(const struct planner *planner)
{
    return planner->step ? &planner->step->wrong : &planner->wrong;
}

bool planner_has_untraced_fault(const struct planner *planner)
{
    return untraced_wrong_data(planner)->row != NULL;
}

static void restore(struct planner *planner, const cJSON *checkpoint)
{
    struct run_state *run = &planner->run;
    const cJSON *item, *saved = json_get(checkpoint, "findings");
    cJSON_ArrayForEach(item, json_get(checkpoint, "steps"))
        if (planner->finished_count < planner->plan->step_count)
            add_finished(planner, step_result_from_json(item));
    cJSON_ArrayForEach(item, json_get(checkpoint, "cures"))
        if (item->string && cJSON_IsString(item))
            json_set(run->workarounds, item->string, json_copy(item));
    planner->attempts_made = json_int(checkpoint, "attempts", 0);
    restore_wrong_data(planner, json_get(checkpoint, "wrong"));
    run->tcp_resent = json_flag(checkpoint, "tcp_resent");
    link_log_from_json(&run->links, json_get(checkpoint, "counters"));
    gpu_errors_from_json(&run->gpu_errors, json_get(checkpoint, "gpu_errors"));
    run->gpu_errors.settled = planner->finished_count > 0;

    participants_restore(&run->participants, saved);
    findings_from_json(&run->findings, json_get(saved, "findings"));
    cJSON_ArrayForEach(item, json_get(saved, "entries"))
        restore_first_release_finding(&run->findings, item);
    cJSON_ArrayForEach(item, json_get(saved, "endpoints")) {
        struct endpoint endpoint = endpoint_from_json(item);
        cluster_learn_endpoint(run->cluster, &endpoint);
    }
}

/* The findings include the current step's, which running that step again might not find. */
cJSON *planner_checkpoint(const struct planner *planner)
{
    const struct run_state *run = &planner->run;
    cJSON *checkpoint = json_object(), *list = json_add_array(checkpoint, "steps");
    for (size_t i = 0; i < planner->finished_count; i++) {
        cJSON *borrowing = step_result_to_json(&planner->finished[i].whole);
        json_add(list, NULL, json_copy(borrowing));
        cJSON_Delete(borrowing);
    }
    json_add(checkpoint, "cures", json_copy(run->workarounds));
    json_add_flag(checkpoint, "tcp_resent", run->tcp_resent);
    json_add(checkpoint, "counters", link_log_to_json(&run->links));
    json_add(checkpoint, "gpu_errors", gpu_errors_to_json(&run->gpu_errors));
    json_add_integer(checkpoint, "attempts",
                     planner->step ? planner->step->attempt : planner->attempts_made);
    if (planner_has_untraced_fault(planner)) {
        cJSON *wrong = json_add_object(checkpoint, "wrong");
        json_add(wrong, "row", json_copy(untraced_wrong_data(planner)->row));
        json_add(wrong, "seen_by", ranks_to_json(&untraced_wrong_data(planner)->seen_by));
    }

    cJSON *saved = json_add_object(checkpoint, "findings");
    participants_save(&run->participants, saved);
    json_add(saved, "findings", findings_to_json(&run->findings));
    list = json_add_array(saved, "endpoints");
    for (size_t rank = 0; rank < run->cluster->size; rank++)
        json_add(list, NULL, endpoint_to_json(&run->cluster->ranks[rank].endpoint));
    return checkpoint;
}

struct planner *planner_create(struct cluster *cluster, const struct plan *plan, bool allow_busy,
                               const cJSON *checkpoint)
{
    assert(cluster->host_count > 0);
    struct planner *planner = xcalloc(1, sizeof *planner);
    planner->plan = plan;
    planner->run =
        (struct run_state){cluster, .findings.cluster = cluster, .links.cluster = cluster,
                           .workarounds = json_object(), .allow_busy = allow_busy};
    planner->run.gpu_errors.cluster = cluster;
    planner->run.pace.started = xcalloc(cluster->size, sizeof(bool));
    participants_init(&planner->run.participants, cluster);
    if (checkpoint)
        restore(planner, checkpoint);
    return planner;
}

void planner_use_baseline(struct planner *planner, const struct baseline *baseline)
{
    planner->run.baseline = baseline;
}

void planner_destroy(struct planner *planner)
{
    if (!planner)
        return;
    step_destroy(planner->step);
    for (size_t i = 0; i < planner->finished_count; i++) {
        step_result_free(&planner->finished[i].whole);
        step_result_free(&planner->finished[i].outline);
    }
    participants_free(&planner->run.participants);
    findings_free(&planner->run.findings);
    link_log_free(&planner->run.links);
    gpu_errors_free(&planner->run.gpu_errors);
    cJSON_Delete(planner->run.workarounds);
    wrong_data_clear(&planner->wrong);
    free(planner->run.pace.started);
    ranks_free(&planner->run.pace.unreached);
    free(planner->finished);
    free(planner);
}

static void start_step(struct planner *planner)
{
    const struct step *step = &planner->plan->steps[planner->finished_count];
    if (planner->run.cluster->rewire)
        cluster_wire(planner->run.cluster);
    planner->step = step_create(&planner->run, step, planner->attempts_made);
    wrong_data_merge(&planner->step->wrong, &planner->wrong);
    wrong_data_clear(&planner->wrong);
    confirm_start(planner->step);
    corruption_start(planner->step);
    packet_loss_start(planner->step);
    strategies[step->probe->strategy](planner->step);
}

/* Once, at the first step that would have moved data. */
static void report_lone_rank(struct planner *planner)
{
    const struct cluster *cluster = planner->run.cluster;
    const struct step *steps = planner->plan->steps;
    size_t first = 0;
    while (first < planner->plan->step_count && !probe_needs_peers(steps[first].probe))
        first++;
    if (cluster->size > 1 || first != planner->finished_count)
        return;
    struct findings found = step_new_findings(planner->step);
    const struct finding_draft draft = {
        FINDING_UNJUDGED, pair_doubts_severity(cluster, &cluster->parts->ranks), SCOPE_JOB,
        .cause = "one_rank",
        .advice = "Run on two ranks or more. With one GPU, --ranks 4 --share-gpu exercises NCCL."};
    findings_add(&found, &draft, "the run has one rank, so no data was exchanged");
    step_report(planner->step, &found);
}

static void finish_step(struct planner *planner)
{
    report_lone_rank(planner);
    add_finished(planner, step_describe(planner->step));
    step_destroy(planner->step);
    planner->step = NULL;
    planner->attempts_made = 0;
}

const struct round *planner_next_round(struct planner *planner)
{
    planner->round = NULL;
    while (planner->finished_count < planner->plan->step_count) {
        if (!planner->step)
            start_step(planner);
        struct round *round = step_next_round(planner->step);
        if (round) {
            round->step = planner->finished_count;
            planner->round = round;
            break;
        }
        finish_step(planner);
    }
    return planner->round;
}

void planner_row(struct planner *planner, size_t task, int rank, const char *table,
                 const cJSON *data)
{
    assert(planner->round && task < planner->round->task_count);
    if (!streq(table, "log") && ranks_contain(&planner->round->tasks[task].ranks, rank))
        step_row(planner->step, task, rank, table, data);
}

void planner_task_ended(struct planner *planner, size_t task, const struct task_outcome *outcome)
{
    assert(planner->round && task < planner->round->task_count);
    step_task_ended(planner->step, task, outcome);
}

/* It can slow a GPU, or take its memory. It cannot change a result, or the hardware's report. */
static bool another_job_may_explain(const struct finding *finding)
{
    return !finding->confirmed && finding->kind != FINDING_HARDWARE &&
           finding->kind != FINDING_CORRUPT;
}

void planner_give_up(struct planner *planner, const struct ranks *ranks)
{
    struct findings *findings = &planner->run.findings;
    participants_leave_out(&planner->run.participants, ranks);
    for (size_t i = findings->count; planner->step && i-- > 0;) {
        const struct finding *finding = &findings->at[i];
        if (another_job_may_explain(finding) && ranks_overlap(&finding->ranks, ranks) &&
            streq(finding->step, planner->plan->steps[planner->finished_count].name))
            findings_remove(findings, i);
    }
}

size_t planner_review_meanwhile(struct planner *planner)
{
    const struct findings *findings = &planner->run.findings;
    size_t weight = 0;
    step_judge_gpus(planner->step);
    for (size_t i = 0; i < findings->count; i++)
        weight += findings->at[i].severity + findings->at[i].confirmed;
    return weight;
}

/* The step's end, which would have weighed what it reported at once, never came. */
static void describe_unfinished_findings(const struct planner *planner, struct result *result)
{
    struct findings found = {planner->run.cluster};
    findings_append(&found, &planner->run.findings);
    reconcile_findings(&found);
    if (planner_has_untraced_fault(planner))
        corruption_add_untraced(untraced_wrong_data(planner),
                                &planner->plan->steps[planner->finished_count],
                                "the run ended before it was traced", &found);
    findings_append(&result->findings, &found);
    findings_free(&found);
}

void planner_describe(const struct planner *planner, struct result *result)
{
    bool outline = result->state != RESULT_DONE;
    for (size_t i = 0; i < planner->plan->step_count; i++) {
        struct step_result *step = ARRAY_PUSH(result->steps, result->step_count);
        if (i < planner->finished_count) {
            const struct finished_step *finished = &planner->finished[i];
            *step = step_result_copy(outline ? &finished->outline : &finished->whole);
        } else if (i == planner->finished_count && planner->step) {
            *step = step_describe(planner->step);
            if (outline)
                long_tables_drop(step->figures);
        } else {
            *step = step_result_pending(&planner->plan->steps[i]);
        }
    }
    if (result->state == RESULT_DONE && planner->finished_count < planner->plan->step_count)
        describe_unfinished_findings(planner, result);
    else
        findings_append(&result->findings, &planner->run.findings);
    participants_describe(&planner->run.participants, result);
}
