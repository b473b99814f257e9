/* Passes only if each shared GPU was refused for that reason. One rank's word is enough: the
 * others may first notice that it has gone. */
#include "daemon/rules/contract_finding.h"
#include "daemon/rules/rules.h"
#include "proto/util/text.h"

enum outcome {
    REFUSED,
    ACCEPTED,
    ALONE,
    FAILED,
    OUTCOMES
};

static const char *const outcome_names[] = {"refused", "accepted", "alone", "failed", NULL};

struct duplicate_gpu_rows {
    struct row_counts rows;
    struct ranks by_outcome[OUTCOMES];
    struct ranks failed_gpus, refused_gpus; /* each named by its first rank */
    char other_failure[512];
};

static const char *skip(const struct rule_context *context)
{
    const struct cluster *cluster = context->cluster;

    if (!cluster->on_gpus)
        return "the cpu backend has no GPU to share";
    for (size_t host = 0; host < cluster->host_count; host++) {
        const struct ranks *ranks = &cluster->parts[host].ranks;
        int present = 0;
        for (size_t i = 0; i < ranks->count; i++)
            present += ranks_find(context->ranks, ranks->at[i]) >= 0;
        if (present > 1)
            return NULL;
    }
    return "no host has two ranks";
}

static void row(void *arg, const struct rule_context *context, int rank, const char *table,
                const cJSON *data)
{
    struct duplicate_gpu_rows *state = arg;

    if (!streq(table, "duplicate_gpu"))
        return;
    int named = name_index(outcome_names, json_text(data, "outcome", ""));
    enum outcome outcome = named < 0 ? FAILED : (enum outcome)named;
    int first = json_int(data, "first_sharer", -1);
    int gpu =
        first >= 0 && (size_t)first < context->ranks->count ? context->ranks->at[first] : rank;

    row_counts_add(&state->rows, context, rank);
    ranks_add(&state->by_outcome[outcome], rank);
    if (outcome == REFUSED)
        ranks_add(&state->refused_gpus, gpu);
    if (outcome == FAILED) {
        ranks_add(&state->failed_gpus, gpu);
        text_copy(state->other_failure, sizeof state->other_failure,
                  json_text(data, "message", "no reason given"));
    }
}

static void figures(void *arg, const struct rule_context *context, cJSON *out)
{
    const struct duplicate_gpu_rows *state = arg;

    for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++) {
        if (state->by_outcome[outcome].count == 0)
            continue;
        cJSON *figure = table_add_figure(out, "duplicate_gpu_summary");
        json_add_text(figure, "outcome", outcome_names[outcome]);
        json_add_integer(figure, "ranks", (int64_t)state->by_outcome[outcome].count);
    }
}

static void conclude(void *arg, const struct rule_context *context, struct findings *findings)
{
    struct duplicate_gpu_rows *state = arg;

    row_counts_check(&state->rows, context, 1, findings);
    contract_finding_add(findings, &state->by_outcome[ACCEPTED],
                         "NCCL accepted ranks that share a GPU, as it does where NCCL_HOSTID or "
                         "NCCL_MULTI_RANK_GPU_ENABLE is set");
    ranks_remove_all(&state->failed_gpus, &state->refused_gpus);
    contract_finding_add(findings, &state->failed_gpus,
                         "ranks that share a GPU failed, but not for that reason: %s",
                         state->other_failure);
}

static void release(void *arg)
{
    struct duplicate_gpu_rows *state = arg;

    row_counts_free(&state->rows);
    for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++)
        ranks_free(&state->by_outcome[outcome]);
    ranks_free(&state->failed_gpus);
    ranks_free(&state->refused_gpus);
}

const struct rule duplicate_gpu_rule = {
    .probe = &duplicate_gpu_spec,
    .state_size = sizeof(struct duplicate_gpu_rows),
    .skip = skip,
    .row = row,
    .figures = figures,
    .conclude = conclude,
    .release = release,
};
