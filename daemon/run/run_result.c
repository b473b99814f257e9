#include "daemon/run/run_result.h"

#include <stdlib.h>

#include "daemon/analysis/inventory_report.h"
#include "daemon/analysis/topology_gaps.h"
#include "daemon/run/run_baseline.h"
#include "daemon/run/run_tasks.h"
#include "daemon/run/unranked.h"
#include "proto/model/verdict.h"

static char *format_time(int64_t wall)
{
    char text[CLOCK_TEXT_SIZE];
    return wall ? xstrdup(clock_format(wall, text)) : NULL;
}

static struct result describe(const struct run *run, enum result_state state)
{
    const struct submission *submission = &run->submission;
    struct result result = {
        .run = xstrdup(run->name),
        .pool = xstrdup(submission->pool),
        .command = text_dup(submission->command),
        .cluster = text_dup(submission->cluster),
        .note = text_dup(submission->note),
        .state = state,
        .reason = text_dup(run->reason),
        .started = format_time(run->started),
        .ended = format_time(state == RESULT_DONE ? run->ended : 0),
        .plan = submission->plan ? plan_to_json(submission->plan) : NULL,
    };
    if (run->planner)
        planner_describe(run->planner, &result);
    for (size_t i = result.step_count; submission->plan && i < submission->plan->step_count; i++)
        *ARRAY_PUSH(result.steps, result.step_count) =
            step_result_pending(&submission->plan->steps[i]);
    if (run->members)
        members_describe(run->members, &result);
    return result;
}

static struct run_progress progress_of(const struct run *run)
{
    return (struct run_progress){
        .step = xstrdup(run_step(run)->name),
        .step_index = (int)run->round->step,
        .step_count = (int)run->submission.plan->step_count,
        .round = run->round->number,
        .round_count = MAX_OF(run->round->planned, 1),
        .purpose = xstrdup(run->round->purpose),
        .diagnosing = run->round->diagnosing,
        .fraction = run_tasks_fraction(run),
        .elapsed = to_seconds(run->env->now - run->began_at),
        .step_elapsed = to_seconds(run->env->now - run->step_began_at),
    };
}

struct result run_describe(const struct run *run)
{
    bool waiting = run->stage <= RUN_RECONNECTING || !run->planner;
    struct result result = describe(run, waiting ? RESULT_WAITING : RESULT_RUNNING);
    if (run->env->storage_error)
        text_replace(&result.reason, run->env->storage_error);
    if (run->round)
        result.progress = progress_of(run);
    verdict_decide(&result, NULL);
    return result;
}

char *run_summarise(const struct run *run)
{
    struct result result = run_describe(run);
    char *summary = message_to_text(result_summary(&result));
    result_free(&result);
    return summary;
}

static void close_open_step(struct result *result)
{
    for (struct step_result *step = result->steps; step < result->steps + result->step_count;
         step++) {
        if (step->state == STEP_RUNNING) {
            step->state = STEP_DONE;
            step->verdict = VERDICT_INCONCLUSIVE;
            char *reason = step->reason && result->reason
                               ? xasprintf("%s; %s", step->reason, result->reason)
                               : text_dup(result->reason);
            free(step->reason);
            step->reason = reason;
        }
    }
}

struct result run_final_result(const struct run *run)
{
    struct result result = describe(run, RESULT_DONE);
    if (run->members)
        result.inventory = members_inventory(run->members);
    /* Only now, because a rank's NIC is known no sooner than its host's inventory. */
    if (run->members && run->planner)
        topology_gaps_report(&run->members->cluster, run->members->topology_given,
                             &result.findings);
    if (run->members && run->planner)
        unranked_report(run->members, &run->submission, &result.findings);
    close_open_step(&result);
    /* What the hardware says holds even if the run was cut short. */
    const struct baseline *baseline = run->submission.baseline;
    bool judged = baseline && run->members &&
                  inventory_report(&baseline->result, &run->members->cluster, &result);
    struct error err;
    const char *shortfall = run->reason;
    if (!shortfall && baseline && run_baseline_compare(&result, baseline, judged, &err) < 0)
        shortfall = err.text;
    if (!shortfall && run->members)
        shortfall = run->members->shortfall;
    verdict_decide(&result, shortfall);
    return result;
}
