/* What a step's tasks send back: their rows, and how each ended.
 *
 * A row goes to the logs that are kept whatever the probe (GPU errors, transports, counters), or
 * else to the round, the strategy and the probe's rule. A task that did not finish is explained by
 * analysis/hang.c. If that names a culprit, the finding is reported and the step goes on without
 * it. If not, the task counts as stalled, and the strategy decides what to try next. */
#include "daemon/strategy/step.h"

#include "proto/model/transport.h"

static void take_counter(struct step_run *step, const struct task_order *order, int rank,
                         const cJSON *data)
{
    struct counter_rise rise;
    if (!counter_rise_from_json(data, &rise) || rise.counter->meaning == MEANS_ELSEWHERE)
        return;
    /* A setting can make a network lose packets, but cannot damage a port. */
    if (order->on_trial && rise.counter->meaning > MEANS_DAMAGE)
        return;
    if (rise.counter->meaning == MEANS_TCP_LOSS) {
        retransmit_log_add(&step->retransmits, rank, &rise);
        step->run->tcp_resent |= tcp_loss_is_notable((struct tcp_loss){rise.count, rise.segments});
    } else {
        link_log_add(&step->run->links, step->step->name, rank, &rise);
    }
}

void step_row(struct step_run *step, size_t task, int rank, const char *table, const cJSON *data)
{
    const struct task_order *order = &step->round.tasks[task];
    if (gpu_errors_takes(table)) {
        gpu_errors_add(&step->run->gpu_errors, step->step->name, rank, table, data);
        return;
    }
    if (!order->on_trial)
        transport_log_row(&step->transports,
                          &(struct transport_task){&order->ranks, order->env, step->step->env},
                          rank, data);
    if (streq(table, COUNTERS_TABLE))
        take_counter(step, order, rank, data);
    if (streq(table, COUNTERS_TABLE) || streq(table, TRANSPORT_TABLE))
        return;
    round_row(&step->round, task, rank, table, data);
    if (step->describer.strategy && step->describer.strategy->row)
        step->describer.strategy->row(step->describer.state, rank, table, data);
    step->rows += step->round.kind != ROUND_DIAGNOSIS;
    if (step->round.kind == ROUND_ATTEMPT && streq(table, step->step->probe->owed_table))
        ranks_add(&step->measured, rank);
    if (step->round.kind == ROUND_ATTEMPT && step->rule->row)
        step->rule->row(step->rule_state, &step->rule_context, rank, table, data);
    if (step->round.kind == ROUND_ATTEMPT && step->rule->report_at_once)
        step->rule->report_at_once(step->rule_state, &step->rule_context, &step->run->findings);
}

/* A task still counts if some ranks skip it, having no part in it. */
static bool ran_to_its_end(const struct task_order *order, const struct task_outcome *outcome,
                           struct task_result *result)
{
    size_t skipped = 0;
    for (size_t i = 0; i < order->ranks.count; i++) {
        enum rank_fate fate = outcome->ranks[i].fate;
        if (fate != FATE_FINISHED && fate != FATE_SKIPPED && !outcome->cut_short)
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

/* Whether to report what a failure shows. A process that is gone is a fact, but an experiment may
 * cause the rest. A rank counts as behind only once it has had time to catch up. */
static bool findings_hold(const struct step_run *step, const struct task_order *order,
                          const struct task_result *result)
{
    const struct finding *first = result->found.at;
    if (result->found.count == 0)
        return false;
    if (order->on_trial)
        return first->kind == FINDING_HARDWARE && first->confirmed;
    if (!order->experiment)
        return !(result->symptom.behind && result->symptom.early);
    return (first->kind == FINDING_DEAD || first->kind == FINDING_SILENT ||
            first->kind == FINDING_FROZEN || first->kind == FINDING_HARDWARE) &&
           participants_has_all(&step->run->participants, &first->ranks);
}

/* Every rank words one limit or setting differently. With the same evidence, they merge. */
static void share_evidence(const struct step_run *step, struct findings *found)
{
    const struct findings *lists[] = {&step->run->findings, found};
    for (struct finding *finding = found->at; finding < found->at + found->count; finding++) {
        const struct finding *first = NULL;
        for (size_t list = 0; finding->kind == FINDING_CONFIG && finding->cause && list < 2; list++)
            for (size_t i = 0; !first && i < lists[list]->count; i++)
                if (finding_same_fault(&lists[list]->at[i], finding) &&
                    streq(lists[list]->at[i].advice, finding->advice))
                    first = &lists[list]->at[i];
        if (first)
            text_replace(&finding->evidence, first->evidence);
    }
}

/* The host's other GPUs go on. Thousands may fail in a round, so the strategy reconciles once. */
static void report_failed_gpus(struct step_run *step, struct findings *found)
{
    const struct findings *earlier = &step->run->findings;
    for (struct finding *finding = found->at; finding < found->at + found->count; finding++) {
        step_set_aside(step, &finding->ranks);
        /* A worker that is lost takes all of its tasks along, and is one fault. */
        for (const struct finding *other = earlier->at; other < earlier->at + earlier->count;
             other++)
            if (finding_same_fault(other, finding) && other->hosts.count == 1 &&
                strings_contain(&finding->hosts, other->hosts.at[0]))
                text_replace(&finding->evidence, other->evidence);
    }
    step_adopt_findings(step, found);
}

static void explain_failure(struct step_run *step, const struct task_order *order,
                            const struct task_outcome *outcome, struct task_result *result)
{
    const struct hang_evidence evidence = {
        .ranks = &order->ranks,
        .outcomes = outcome->ranks,
        .work = order->probe->name,
        .waited = outcome->waited,
        .early = order->deadline.early,
        .hurried = order->deadline.hurries_start,
        .errors_expected = order->probe->provokes_errors,
    };
    step->any_failure = true;
    result->found = step_new_findings(step);
    hang_explain(&evidence, &result->found, &result->symptom);
    result->end = findings_hold(step, order, result) ? TASK_EXPLAINED : TASK_STALLED;
    if (result->end == TASK_STALLED)
        return;
    share_evidence(step, &result->found);
    if (!result->symptom.refused && order->probe->strategy == STRATEGY_EACH) {
        report_failed_gpus(step, &result->found);
        return;
    }
    if (!result->symptom.refused) {
        step_report_and_work_around(step, &result->found);
        return;
    }
    for (size_t i = 0; i < result->found.count; i++)
        ranks_add_all(&step->run->participants.out_for_step, &result->found.at[i].ranks);
    step_report(step, &result->found);
}

static bool exchange_data(const struct cluster *cluster, const struct ranks *ranks)
{
    return (cluster->host_count > 1 ? cluster_count_hosts(cluster, ranks) : ranks->count) > 1;
}

void step_task_ended(struct step_run *step, size_t task, const struct task_outcome *outcome)
{
    const struct task_order *order = &step->round.tasks[task];
    struct task_result *result = &step->round.results[task];
    bool ended_well = ran_to_its_end(order, outcome, result);
    pace_seen_learn(&step->run->pace, &order->ranks, outcome->ranks,
                    ended_well && order->probe->steady ? outcome->pause : 0, outcome->waited);
    if (step->round.kind != ROUND_DIAGNOSIS)
        step->longest_task = MAX_OF(step->longest_task, outcome->ran);
    if (result->end == TASK_FINISHED && order->probe == step->step->probe)
        step->can_be_done |= exchange_data(step->run->cluster, &order->ranks);
    if (!ended_well)
        explain_failure(step, order, outcome, result);
    for (size_t i = 0; step->round.kind == ROUND_ATTEMPT && i < order->ranks.count; i++)
        if (outcome->ranks[i].fate == FATE_SKIPPED)
            ranks_add(&step->measured, order->ranks.at[i]);
}
