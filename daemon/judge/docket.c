#include "daemon/judge/docket.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SMALL_PAIR_BYTES = 1 << 20
};

/* The probe's own default is meant to fill NVLink, and would only waste a shared GPU's memory. */
static void size_pair_test(struct docket *docket)
{
    const struct world *world = docket->world;
    if (!streq(docket->terms.probe->name, "pairs") || json_get(docket->terms.params, "bytes"))
        return;
    bool small = streq(world->backend, "cpu");
    for (size_t rank = 0; rank < world->size && !small; rank++)
        small = world->ranks[rank].shares_gpu;
    if (small)
        docket_set(docket, "bytes", SMALL_PAIR_BYTES);
}

static void set_all(cJSON *env, const cJSON *settings)
{
    const cJSON *setting;
    cJSON_ArrayForEach(setting, settings)
        json_set(env, setting->string, json_copy(setting));
}

void docket_open(struct docket *docket, const struct world *world, const struct step *step,
                 cJSON *cures)
{
    docket_clear(docket);
    *docket = (struct docket){world, step, cures, .round.purpose = docket->purpose};
    docket->terms = (struct task_order){
        .probe = step->probe,
        .params = step->params ? json_copy(step->params) : json_object(),
        .env = json_object(),
        .clean_env = step->clean_env,
        .timeout = step->timeout,
    };
    /* Between two hosts NCCL would choose a tree, whose bus bandwidth says little about the wire.
     */
    if (streq(step->probe->name, "pairs") && !streq(world->backend, "cpu"))
        json_add_text(docket->terms.env, "NCCL_ALGO", "Ring");
    set_all(docket->terms.env, step->env);
    set_all(docket->terms.env, cures);
    size_pair_test(docket);
}

void docket_reopen(struct docket *docket)
{
    docket_open(docket, docket->world, docket->step, docket->cures);
}

void docket_use_probe(struct docket *docket, const char *probe)
{
    const struct probe_spec *spec = catalog_find(probe);
    if (spec == docket->terms.probe)
        return;
    struct error err;
    cJSON_Delete(docket->terms.params);
    docket->terms.probe = spec;
    docket->terms.params = plan_resolve_params(spec, NULL, &err);
    size_pair_test(docket);
}

void docket_set(struct docket *docket, const char *parameter, double value)
{
    json_set(docket->terms.params, parameter, cJSON_CreateNumber(value));
}

void docket_explain(struct docket *docket, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(docket->purpose, sizeof docket->purpose, format, arguments);
    va_end(arguments);
}

void docket_add(struct docket *docket, const struct ranks *ranks, const struct ranks *more)
{
    size_t trial_count = docket->round.task_count;
    ARRAY_PUSH(docket->trials, trial_count);
    struct task_order *order = ARRAY_PUSH(docket->round.tasks, docket->round.task_count);
    *order = docket->terms;
    ranks_add_all(&order->ranks, ranks);
    if (more)
        ranks_add_all(&order->ranks, more);
}

void docket_row(struct docket *docket, size_t task, int rank, const char *table, const cJSON *data)
{
    struct trial *trial = &docket->trials[task];
    if (streq(table, "pair"))
        trial->busbw = json_number(data, "busbw", 0);
    else if (streq(table, "wrong") && cJSON_IsObject(data))
        sighting_add(&trial->wrong, rank, data);
}

void docket_clear(struct docket *docket)
{
    for (size_t i = 0; i < docket->round.task_count; i++) {
        ranks_free(&docket->round.tasks[i].ranks);
        free(docket->trials[i].account);
        sighting_clear(&docket->trials[i].wrong);
    }
    free(docket->round.tasks);
    free(docket->trials);
    cJSON_Delete(docket->terms.params);
    cJSON_Delete(docket->terms.env);
    *docket = (struct docket){0};
}

void sighting_add(struct sighting *sighting, int rank, const cJSON *row)
{
    ranks_add(&sighting->witnesses, rank);
    if (sighting->row &&
        json_number(sighting->row, "iteration", 0) <= json_number(row, "iteration", 0))
        return;
    cJSON_Delete(sighting->row);
    sighting->row = json_copy(row);
    sighting->rank = rank;
}

void sighting_merge(struct sighting *sighting, const struct sighting *more)
{
    if (!more->row)
        return;
    sighting_add(sighting, more->rank, more->row);
    ranks_add_all(&sighting->witnesses, &more->witnesses);
}

void sighting_clear(struct sighting *sighting)
{
    cJSON_Delete(sighting->row);
    ranks_free(&sighting->witnesses);
    *sighting = (struct sighting){0};
}
