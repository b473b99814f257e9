/* Every rank must show kernels of both kinds, on streams that have none in common. */
#include "proto/plan/probes/stream_trace.h"

#include "daemon/rules/contract_finding.h"
#include "daemon/rules/rules.h"

struct stream_trace_rows {
    struct row_counts rows;
    int64_t ranks, library_kernels, spin_kernels;
    int64_t calls[TRACED_CALLS];
    struct ranks untraced, overlapping, wrong, fenced;
};

static const char *skip(const struct rule_context *context)
{
    if (!context->cluster->on_gpus)
        return "the cpu backend has no kernels for CUPTI to trace";
    return context->ranks->count < 2 ? "NCCL launches no kernel for one rank" : NULL;
}

static void add_streams(struct stream_trace_rows *state, int rank, const cJSON *data)
{
    int library = json_int(data, "nccl_kernel_count", 0);
    int spin = json_int(data, "sleep_kernel_count", 0);

    state->ranks++;
    state->library_kernels += library;
    state->spin_kernels += spin;
    if (!json_flag(data, "correct"))
        ranks_add(&state->wrong, rank);
    if (library <= 0 || spin <= 0)
        ranks_add(&state->untraced, rank);
    else if (!json_flag(data, "streams_disjoint"))
        ranks_add(&state->overlapping, rank);
}

static void add_calls(struct stream_trace_rows *state, int rank, const cJSON *data)
{
    int api = name_index(traced_call_names, json_text(data, "api", ""));
    int calls = json_int(data, "calls", 0);

    if (api < 0)
        return;
    state->calls[api] += calls;
    if (calls > 0 && streq(traced_call_names[api], "cudaStreamWaitEvent"))
        ranks_add(&state->fenced, rank);
}

static void row(void *arg, const struct rule_context *context, int rank, const char *table,
                const cJSON *data)
{
    struct stream_trace_rows *state = arg;

    if (streq(table, "stream_summary")) {
        row_counts_add(&state->rows, context, rank);
        add_streams(state, rank, data);
    } else if (streq(table, "cuda_api_calls")) {
        add_calls(state, rank, data);
    }
}

static void figures(void *arg, const struct rule_context *context, cJSON *out)
{
    const struct stream_trace_rows *state = arg;

    if (state->ranks == 0)
        return;
    cJSON *figure = table_add_figure(out, "stream_separation");
    json_add_integer(figure, "ranks", state->ranks);
    json_add_integer(figure, "ranks_disjoint",
                     state->ranks - (int64_t)(state->untraced.count + state->overlapping.count));
    json_add_integer(figure, "nccl_kernels", state->library_kernels);
    json_add_integer(figure, "sleep_kernels", state->spin_kernels);

    for (int api = 0; api < TRACED_CALLS; api++) {
        figure = table_add_figure(out, "cuda_api_summary");
        json_add_text(figure, "api", traced_call_names[api]);
        json_add_integer(figure, "calls", state->calls[api]);
    }
}

static void conclude(void *arg, const struct rule_context *context, struct findings *findings)
{
    const struct stream_trace_rows *state = arg;
    struct ranks unfenced = {0};

    row_counts_check(&state->rows, context, 1, findings);
    contract_finding_add(findings, &state->untraced,
                         "the trace lacks NCCL's kernels or the spin kernel");
    contract_finding_add(findings, &state->overlapping,
                         "NCCL's kernels ran on the caller's stream");
    contract_finding_add(findings, &state->wrong, "the traced sum was wrong");
    ranks_add_all(&unfenced, context->ranks);
    ranks_remove_all(&unfenced, &state->fenced);
    contract_finding_add(findings, &unfenced, "the trace has no cudaStreamWaitEvent");
    ranks_free(&unfenced);
}

static void release(void *arg)
{
    struct stream_trace_rows *state = arg;

    row_counts_free(&state->rows);
    ranks_free(&state->untraced);
    ranks_free(&state->overlapping);
    ranks_free(&state->wrong);
    ranks_free(&state->fenced);
}

const struct rule stream_trace_rule = {
    .probe = &stream_trace_spec,
    .state_size = sizeof(struct stream_trace_rows),
    .skip = skip,
    .row = row,
    .figures = figures,
    .conclude = conclude,
    .release = release,
};
