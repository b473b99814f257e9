#include "daemon/strategy/round.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void round_open(struct round *round, const struct step *step, const cJSON *workarounds)
{
    round_clear(round);
    round->terms = (struct task_order){
        .probe = step->probe,
        .params = step->params ? json_copy(step->params) : json_object(),
        .env = json_object(),
        .clean_env = step->clean_env,
        .patience = PATIENCE_FIRST,
    };
    json_set_all(round->terms.env, workarounds);
    json_set_all(round->terms.env, step->env);
}

void round_clear(struct round *round)
{
    for (size_t i = 0; i < round->task_count; i++) {
        ranks_free(&round->tasks[i].ranks);
        if (round->tasks[i].env != round->terms.env)
            cJSON_Delete(round->tasks[i].env);
        findings_free(&round->results[i].found);
        symptom_free(&round->results[i].symptom);
        wrong_data_clear(&round->results[i].wrong);
        for (size_t j = 0; j < round->results[i].measurement_count; j++)
            gpu_measurement_free(&round->results[i].measurements[j]);
        free(round->results[i].measurements);
    }
    free(round->tasks);
    free(round->results);
    cJSON_Delete(round->terms.params);
    cJSON_Delete(round->terms.env);
    *round = (struct round){0};
}

void round_use_probe(struct round *round, const struct probe_spec *probe)
{
    assert(round->task_count == 0);
    if (probe == round->terms.probe)
        return;
    struct error err;
    cJSON_Delete(round->terms.params);
    round->terms.probe = probe;
    round->terms.params = plan_resolve_params(probe, NULL, &err);
    assert(round->terms.params);
}

void round_set_number(struct round *round, const char *parameter, double value)
{
    assert(round->task_count == 0);
    json_set(round->terms.params, parameter, cJSON_CreateNumber(value));
}

void round_spare_memory(struct round *round)
{
    const double little = 0.05;
    if (json_number(round->terms.params, "fraction", 0) > little)
        round_set_number(round, "fraction", little);
}

void round_explain(struct round *round, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(round->purpose, sizeof round->purpose, format, arguments);
    va_end(arguments);
}

struct task_order *round_add(struct round *round, const struct ranks *ranks,
                             const struct ranks *more)
{
    assert(ranks->count > 0);
    size_t result_count = round->task_count;
    ARRAY_PUSH(round->results, result_count);
    struct task_order *order = ARRAY_PUSH(round->tasks, round->task_count);
    *order = round->terms;
    ranks_add_all(&order->ranks, ranks);
    if (more)
        ranks_add_all(&order->ranks, more);
    return order;
}

void round_set_task_variable(struct round *round, struct task_order *order, const char *name,
                             const char *value)
{
    if (order->env == round->terms.env)
        order->env = json_copy(order->env);
    json_set(order->env, name, cJSON_CreateString(value));
}

static void keep_earliest(struct wrong_data *wrong, const cJSON *row)
{
    if (wrong->row && json_number(wrong->row, "iteration", 0) <= json_number(row, "iteration", 0))
        return;
    cJSON_Delete(wrong->row);
    wrong->row = json_copy(row);
}

static void keep_measurement(struct task_result *result, const struct ranks *ranks, int rank,
                             const cJSON *row)
{
    struct gpu_measurement measurement;
    if (result->measurement_count >= GPU_TEST_COUNT + ranks->count * ranks->count ||
        !gpu_measurement_from_json(row, &measurement))
        return;
    measurement.rank = rank;
    bool possible = measurement.test == GPU_TEST_PEER
                        ? measurement.peer != rank && ranks_contain(ranks, measurement.peer)
                        : (measurement.test == GPU_TEST_ALL_REDUCE) == (ranks->count > 1);
    if (possible)
        *ARRAY_PUSH(result->measurements, result->measurement_count) = measurement;
    else
        gpu_measurement_free(&measurement);
}

void round_row(struct round *round, size_t task, int rank, const char *table, const cJSON *data)
{
    struct task_result *result = &round->results[task];
    const struct task_order *order = &round->tasks[task];
    if (order->probe->strategy == STRATEGY_EACH && streq(table, order->probe->owed_table)) {
        keep_measurement(result, &order->ranks, rank, data);
    } else if (streq(table, "pair")) {
        result->busbw = json_number(data, "busbw", 0);
        result->bytes = json_number(data, "bytes", 0);
    } else if (streq(table, "wrong") && cJSON_IsObject(data)) {
        ranks_add(&result->wrong.seen_by, rank);
        keep_earliest(&result->wrong, data);
    }
}

void wrong_data_merge(struct wrong_data *wrong, const struct wrong_data *more)
{
    if (!more->row)
        return;
    keep_earliest(wrong, more->row);
    ranks_add_all(&wrong->seen_by, &more->seen_by);
}

void wrong_data_clear(struct wrong_data *wrong)
{
    cJSON_Delete(wrong->row);
    ranks_free(&wrong->seen_by);
    *wrong = (struct wrong_data){0};
}
