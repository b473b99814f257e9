#include "daemon/judge/docket.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void docket_open(struct docket *docket, const struct step *step, const cJSON *env)
{
    docket_clear(docket);
    docket->round.purpose = docket->purpose;
    docket->terms = (struct task_order){
        .probe = step->probe,
        .params = step->params ? json_copy(step->params) : json_object(),
        .env = step->env ? json_copy(step->env) : json_object(),
        .clean_env = step->clean_env,
        .timeout = step->timeout,
    };
    const cJSON *setting;
    cJSON_ArrayForEach(setting, env)
        json_set(docket->terms.env, setting->string, json_copy(setting));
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
