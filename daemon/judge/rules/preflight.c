/* Keeps preflight's rows for the checks in preflight/, which compare them once all are in. */
#include <stdlib.h>

#include "daemon/judge/rules/preflight/survey.h"
#include "daemon/judge/rules/rules.h"

enum {
    MAX_PATHS = 1 << 18,
    FIGURES_PER_PROPERTY = 8,
};

struct state {
    struct survey survey;
    size_t size, path_count;
};

static struct survey *survey_of(struct state *state, const struct rule_scene *scene)
{
    if (!state->survey.world) {
        state->size = scene->world->size;
        state->survey = (struct survey){
            .world = scene->world,
            .ranks = xcalloc(state->size, sizeof(cJSON *)),
            .gpus = xcalloc(state->size, sizeof(cJSON *)),
            .paths = json_array(),
            .on_gpus =
                streq(scene->world->backend, "cuda") || json_flag(scene->step->params, "as_cuda"),
        };
    }
    return &state->survey;
}

static void take_row(void *arg, const struct rule_scene *scene, int rank, const char *table,
                     const cJSON *data)
{
    struct state *state = arg;
    struct survey *survey = survey_of(state, scene);
    if (!cJSON_IsObject(data))
        return;
    if (streq(table, "preflight_ranks") && !survey->ranks[rank])
        survey->ranks[rank] = json_copy(data);
    else if (streq(table, "preflight_gpus") && !survey->gpus[rank])
        survey->gpus[rank] = json_copy(data);
    else if (streq(table, "preflight_paths") && state->path_count++ < MAX_PATHS)
        json_set(json_add(survey->paths, NULL, json_copy(data)), "from_rank",
                 cJSON_CreateNumber(rank));
}

static void summarise(const struct survey *survey, const char *property, cJSON *const *rows,
                      const char *column, cJSON *figures)
{
    struct poll poll = {0};
    size_t added = 0;
    poll_column(&poll, survey->world, rows, column);
    MAP_FOREACH(entry, &poll.factions) {
        const struct faction *faction = map_value(entry);
        if (added++ == FIGURES_PER_PROPERTY)
            break;
        struct buf hosts = {0};
        name_hosts(&hosts, survey->world, &faction->ranks);
        cJSON *figure = json_add_object(figures, NULL);
        json_add_text(figure, "table", "preflight_summary");
        json_add_text(figure, "property", property);
        json_add_text(figure, "value", faction->answer);
        json_add_text(figure, "hosts", buf_text(&hosts));
        buf_free(&hosts);
    }
    poll_free(&poll);
}

static void add_figures(void *state, const struct rule_scene *scene, cJSON *figures)
{
    const struct survey *survey = survey_of(state, scene);
    summarise(survey, "NCCL", survey->ranks, "nccl_version", figures);
    summarise(survey, "driver", survey->ranks, "driver", figures);
    summarise(survey, "GPU model", survey->gpus, "name", figures);
    summarise(survey, "GPU count", survey->ranks, "gpu_count", figures);
    summarise(survey, "interface", survey->ranks, "interface", figures);
    summarise(survey, "RDMA ports", survey->ranks, "rdma_rates", figures);
}

/* With RDMA the interface only lets ranks meet, and the pair tests learn which port carries data.
 */
static void learn_endpoint(const struct survey *survey, int rank)
{
    const cJSON *row = survey->ranks[rank], *gpu = survey->on_gpus ? survey->gpus[rank] : NULL;
    findings_learn_endpoint(survey->findings, rank, json_text(gpu, "uuid", NULL),
                            json_text(gpu, "pci", NULL),
                            json_flag(row, "rdma_up") ? NULL : json_text(row, "interface", NULL));
}

static void conclude(void *state, const struct rule_scene *scene, struct findings *findings)
{
    struct survey *survey = survey_of(state, scene);
    survey->findings = findings;
    for (size_t i = 0; i < scene->ranks->count; i++) {
        int rank = scene->ranks->at[i];
        learn_endpoint(survey, rank);
        if (!survey->ranks[rank])
            survey_report(survey, rank,
                          (struct finding){"config", SEVERITY_FAIL, SCOPE_JOB,
                                           .advice = "Run one version of pgstore on all hosts."},
                          "preflight finished without describing the rank");
    }
    check_software(survey);
    check_network(survey);
    check_resources(survey);
    check_gpus(survey);
}

static void release(void *arg)
{
    struct state *state = arg;
    for (size_t rank = 0; rank < state->size; rank++) {
        cJSON_Delete(state->survey.ranks[rank]);
        cJSON_Delete(state->survey.gpus[rank]);
    }
    free(state->survey.ranks);
    free(state->survey.gpus);
    cJSON_Delete(state->survey.paths);
}

const struct rule preflight_rule = {
    .probe = "preflight",
    .state_size = sizeof(struct state),
    .row = take_row,
    .figures = add_figures,
    .conclude = conclude,
    .release = release,
};
