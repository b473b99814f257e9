/* Each group must create one communicator on each rank: in its first operation, and never else. */
#include "proto/plan/probes/comm_cache.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/rules/contract_finding.h"
#include "daemon/rules/rules.h"
#include "proto/util/stats.h"

struct comm_cache_totals {
    int64_t operations, correct, urgent;
    int64_t creations, early_creations;
    bool includes_startup;
    struct samples first_enqueues, later_enqueues;
    struct ranks not_created, not_reused, wrong_priority;
};

struct comm_cache_rows {
    struct comm_cache_totals totals[CACHE_GROUPS];
    struct row_counts rows;
    int *creations; /* by world rank, as its latest row left them */
    struct ranks eager;
};

static void row(void *arg, const struct rule_context *context, int rank, const char *table,
                const cJSON *data)
{
    struct comm_cache_rows *state = arg;
    int group = name_index(cache_group_names, json_text(data, "pg", ""));

    if (!streq(table, "communicator_cache_runtime") || group < 0)
        return;
    if (!state->creations)
        state->creations = xcalloc(context->cluster->size, sizeof *state->creations);

    struct comm_cache_totals *totals = &state->totals[group];
    bool first = json_int(data, "cycle", -1) == 0;
    bool urgent = json_flag(data, "high_priority");
    int after = json_int(data, "creations_after", -1);
    int64_t before = json_int(data, "creations_before", -1);
    int64_t between = before - state->creations[rank];

    row_counts_add(&state->rows, context, rank);
    state->creations[rank] = after;
    totals->operations++;
    totals->correct += json_flag(data, "correct");
    totals->urgent += urgent;
    totals->creations += after - before;
    totals->early_creations += first ? between : 0;
    totals->includes_startup |= json_flag(data, "includes_startup");

    double enqueue = json_number(data, "enqueue_us", NAN);
    if (!isnan(enqueue))
        samples_add(first ? &totals->first_enqueues : &totals->later_enqueues, enqueue);
    if (between != 0)
        ranks_add(&state->eager, rank);
    if (after - before != (first ? 1 : 0))
        ranks_add(first ? &totals->not_created : &totals->not_reused, rank);
    if (urgent != (group == CACHE_HIGH_PRIORITY))
        ranks_add(&totals->wrong_priority, rank);
}

static void figures(void *arg, const struct rule_context *context, cJSON *out)
{
    struct comm_cache_rows *state = arg;

    for (int group = 0; group < CACHE_GROUPS; group++) {
        struct comm_cache_totals *totals = &state->totals[group];
        if (totals->operations == 0)
            continue;

        cJSON *figure = table_add_figure(out, "communicator_cache_summary");
        json_add_text(figure, "pg", cache_group_names[group]);
        json_add_integer(figure, "high_priority", totals->urgent == totals->operations);
        json_add_integer(figure, "rank_operations", totals->operations);
        json_add_integer(figure, "expected_comm_creations", (int64_t)context->ranks->count);
        json_add_integer(figure, "observed_comm_creations", totals->creations);
        json_add_integer(figure, "cache_reuse_after_first", totals->not_reused.count == 0);
        json_add_integer(figure, "correct", totals->correct == totals->operations);
        json_add_integer(figure, "creations_before_first_use", totals->early_creations);
        json_add_number(figure, "median_first_enqueue_us", samples_median(&totals->first_enqueues));
        json_add_number(figure, "median_later_enqueue_us", samples_median(&totals->later_enqueues));
        json_add_integer(figure, "includes_startup", totals->includes_startup);
    }
}

static void conclude(void *arg, const struct rule_context *context, struct findings *findings)
{
    const struct comm_cache_rows *state = arg;

    row_counts_check(&state->rows, context,
                     CACHE_GROUPS * json_integer(context->step->params, "cycles", 0), findings);
    contract_finding_add(findings, &state->eager,
                         "a communicator was created outside any operation");
    for (int group = 0; group < CACHE_GROUPS; group++) {
        const struct comm_cache_totals *totals = &state->totals[group];
        const char *name = cache_group_names[group];

        contract_finding_add(
            findings, &totals->not_created,
            "the first operation of group %s did not create exactly one communicator", name);
        contract_finding_add(findings, &totals->not_reused,
                             "a later operation of group %s created a communicator", name);
        contract_finding_add(findings, &totals->wrong_priority,
                             "the stream of group %s does not have the priority asked for", name);
        if (totals->correct != totals->operations)
            contract_finding_add(findings, NULL, "a sum in group %s was wrong", name);
    }
}

static void release(void *arg)
{
    struct comm_cache_rows *state = arg;

    for (struct comm_cache_totals *totals = state->totals; totals < state->totals + CACHE_GROUPS;
         totals++) {
        samples_free(&totals->first_enqueues);
        samples_free(&totals->later_enqueues);
        ranks_free(&totals->not_created);
        ranks_free(&totals->not_reused);
        ranks_free(&totals->wrong_priority);
    }
    row_counts_free(&state->rows);
    free(state->creations);
    ranks_free(&state->eager);
}

const struct rule comm_cache_rule = {
    .probe = &comm_cache_spec,
    .state_size = sizeof(struct comm_cache_rows),
    .row = row,
    .figures = figures,
    .conclude = conclude,
    .release = release,
};
