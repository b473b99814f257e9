/* Keeps preflight's rows for the checks in preflight/, which compare them once all are in. */
#include <stdlib.h>

#include "daemon/rules/preflight/facts.h"
#include "daemon/rules/rules.h"
#include "proto/model/host_specs.h"

enum {
    MAX_PATHS = 1 << 18,
    MAX_PORTS_PER_HOST = 256,
    FIGURES_PER_PROPERTY = 8,
};

struct preflight_rows {
    struct facts facts;
    size_t size, path_count;
};

static struct facts *facts_of(struct preflight_rows *state, const struct rule_context *context)
{
    if (!state->facts.cluster) {
        state->size = context->cluster->size;
        state->facts = (struct facts){
            .cluster = context->cluster,
            .ranks = xcalloc(state->size, sizeof(cJSON *)),
            .gpus = xcalloc(state->size, sizeof(cJSON *)),
            .ports = xcalloc(state->size, sizeof(cJSON *)),
            .paths = json_array(),
            .on_gpus = context->cluster->on_gpus || json_flag(context->step->params, "as_cuda"),
            .allow_busy = context->allow_busy,
        };
    }
    return &state->facts;
}

static void take_port(cJSON **ports, const cJSON *data)
{
    if (!*ports)
        *ports = json_array();
    if (cJSON_GetArraySize(*ports) < MAX_PORTS_PER_HOST)
        json_add(*ports, NULL, json_copy(data));
}

static void take_row(void *arg, const struct rule_context *context, int rank, const char *table,
                     const cJSON *data)
{
    struct preflight_rows *state = arg;
    struct facts *facts = facts_of(state, context);
    if (!cJSON_IsObject(data))
        return;
    if (streq(table, "preflight_ranks") && !facts->ranks[rank])
        facts->ranks[rank] = json_copy(data);
    else if (streq(table, "preflight_gpus") && !facts->gpus[rank])
        facts->gpus[rank] = json_copy(data);
    else if (streq(table, "preflight_ports"))
        take_port(&facts->ports[facts->cluster->ranks[rank].host], data);
    else if (streq(table, "preflight_paths") && state->path_count++ < MAX_PATHS)
        json_set(json_add(facts->paths, NULL, json_copy(data)), "from_rank",
                 cJSON_CreateNumber(rank));
}

static void summarise(struct facts *facts, const char *property, cJSON *const *rows,
                      const char *column, cJSON *figures)
{
    struct vote vote = {0};
    size_t added = 0;
    vote_column(&vote, facts->cluster, rows, column);
    MAP_FOREACH(entry, &vote.answers) {
        const struct answer *answer = map_value(entry);
        if (added++ == FIGURES_PER_PROPERTY)
            break;
        struct buf hosts = {0};
        cluster_name_hosts(&hosts, facts->cluster, &answer->ranks);
        cJSON *figure = table_add_figure(figures, "preflight_summary");
        json_add_text(figure, "property", property);
        json_add_text(figure, "value", answer->text);
        json_add_text(figure, "hosts", buf_text(&hosts));
        buf_free(&hosts);
    }
    vote_free(&vote);
}

static void add_figures(void *state, const struct rule_context *context, cJSON *figures)
{
    struct facts *facts = facts_of(state, context);
    summarise(facts, "NCCL", facts->ranks, "nccl_version", figures);
    summarise(facts, "driver", facts->ranks, "driver", figures);
    summarise(facts, "GPU model", facts->gpus, "name", figures);
    summarise(facts, "GPU count", facts->ranks, "gpu_count", figures);
    summarise(facts, "interface", facts->ranks, "interface", figures);
    summarise(facts, PROPERTY_RDMA_PORTS, facts->ranks, "rdma_rates", figures);
}

static void note_unjudged_paths(struct preflight_rows *state)
{
    const struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_NOTE, SCOPE_JOB, .cause = "unjudged_calls",
         .advice = "Lower preflight's peers. The rows have every call."}};
    if (state->path_count > MAX_PATHS)
        facts_report(&state->facts, -1, report,
                     "only the first %d of %zu calls between hosts were judged", MAX_PATHS,
                     state->path_count);
}

static void conclude(void *state, const struct rule_context *context, struct findings *findings)
{
    struct facts *facts = facts_of(state, context);
    facts->findings = findings;
    for (size_t i = 0; i < context->ranks->count; i++) {
        int rank = context->ranks->at[i];
        if (!facts->ranks[rank])
            facts_report(facts, rank,
                         (struct fault_report){
                             {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = "pgstore_version",
                              .advice = "Run one version of pgstore on all hosts."}},
                         "preflight finished without describing the rank");
    }
    check_software(facts);
    check_conf_files(facts);
    check_identities(facts);
    check_network(facts);
    note_unjudged_paths(state);
    check_rdma_ports(facts);
    check_rdma_settings(facts);
    check_resources(facts);
    check_gpus(facts);
}

static void add_unfit(void *arg, struct ranks *ranks)
{
    struct preflight_rows *state = arg;
    ranks_add_all(ranks, &state->facts.unfit);
}

static void add_unreached(void *arg, struct ranks *ranks)
{
    struct preflight_rows *state = arg;
    ranks_add_all(ranks, &state->facts.unreached);
}

static void add_endpoint(void *arg, int rank, struct endpoint *endpoint)
{
    const struct facts *facts = &((struct preflight_rows *)arg)->facts;
    const cJSON *row = facts->ranks[rank], *gpu = facts->on_gpus ? facts->gpus[rank] : NULL;
    endpoint->uuid = (char *)json_text(gpu, "uuid", NULL);
    endpoint->pci = (char *)json_text(gpu, "pci", NULL);
    endpoint->serial = (char *)json_text(gpu, "serial", NULL);
    /* With RDMA the interface only lets ranks meet, and a port carries the data. */
    if (!json_flag(row, "rdma_up"))
        endpoint->interface = (char *)json_text(row, "interface", NULL);
}

static void release(void *arg)
{
    struct preflight_rows *state = arg;
    for (size_t rank = 0; rank < state->size; rank++) {
        cJSON_Delete(state->facts.ranks[rank]);
        cJSON_Delete(state->facts.gpus[rank]);
        cJSON_Delete(state->facts.ports[rank]);
    }
    ranks_free(&state->facts.unfit);
    ranks_free(&state->facts.unreached);
    ranks_free(&state->facts.degraded_hosts);
    free(state->facts.ranks);
    free(state->facts.gpus);
    free(state->facts.ports);
    cJSON_Delete(state->facts.paths);
}

const struct rule preflight_rule = {
    .probe = &preflight_spec,
    .state_size = sizeof(struct preflight_rows),
    .row = take_row,
    .figures = add_figures,
    .conclude = conclude,
    .unfit = add_unfit,
    .unreached = add_unreached,
    .endpoint = add_endpoint,
    .release = release,
};
