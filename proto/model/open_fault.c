#include "proto/model/open_fault.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"

enum {
    MAX_RETESTS = 4
};

static void write_retest(cJSON *json, const struct retest *retest)
{
    json_add_text(json, "backend", retest->backend);
    json_add_text(json, "probe", retest->probe);
    if (retest->params)
        json_add(json, "params", json_copy(retest->params));
    if (retest->env)
        json_add(json, "env", json_copy(retest->env));
    json_add_texts(json, "gpus", &retest->gpus);
    json_add_integer(json, "ranks", retest->ranks);
    json_add_integer(json, "installed_gpus", retest->installed_gpus);
    json_add_integer(json, "ports", retest->ports);
    json_add_known_text(json, "network", retest->network);
    json_add_known_text(json, "slow_test", retest->slow_test);
    json_add_number(json, "least_speed", retest->least_speed);
    json_add_integer(json, "other_hosts", retest->other_hosts);
    json_add_flag(json, "baseline", retest->baseline);
    json_add_flag(json, "shared", retest->shared);
}

static struct retest read_retest(const cJSON *json)
{
    const cJSON *params = json_get(json, "params"), *env = json_get(json, "env");
    struct retest retest = {
        .backend = json_dup_text(json, "backend"),
        .probe = json_dup_text(json, "probe"),
        .params = params ? json_copy(params) : NULL,
        .env = env ? json_copy(env) : NULL,
        .ranks = json_int(json, "ranks", 0),
        .installed_gpus = json_int(json, "installed_gpus", 0),
        .ports = json_int(json, "ports", 0),
        .network = json_dup_text(json, "network"),
        .slow_test = json_dup_text(json, "slow_test"),
        .least_speed = json_number(json, "least_speed", 0),
        .other_hosts = json_int(json, "other_hosts", 0),
        .baseline = json_flag(json, "baseline"),
        .shared = json_flag(json, "shared"),
    };
    json_texts(json, "gpus", &retest.gpus);
    return retest;
}

static cJSON *fault_to_json(const struct open_fault *fault)
{
    cJSON *json = json_object();
    json_add(json, "finding", finding_to_json(&fault->finding));
    json_add_text(json, "since", fault->since);
    json_add_text(json, "seen", fault->seen);
    json_add_text(json, "run", fault->run);
    json_add_known_text(json, "plan", fault->plan);
    json_add_known_text(json, "job", fault->job);
    json_add_integer(json, "times", fault->times);
    json_add_flag(json, "excludes", fault->excludes);
    hostlist_to_json(json, "avoid", &fault->avoid);
    json_add_if_true(json, "retested", fault->retested);
    cJSON *retests = json_add_array(json, "retests");
    for (size_t i = 0; i < fault->retest_count; i++)
        write_retest(json_add_object(retests, NULL), &fault->retests[i]);
    return json;
}

static struct open_fault fault_from_json(const cJSON *json)
{
    struct open_fault fault = {
        .finding = finding_from_json(json_get(json, "finding")),
        .since = xstrdup(json_text(json, "since", "")),
        .seen = xstrdup(json_text(json, "seen", "")),
        .run = xstrdup(json_text(json, "run", "")),
        .plan = json_dup_text(json, "plan"),
        .job = json_dup_text(json, "job"),
        .times = json_int(json, "times", 1),
        .excludes = json_flag(json, "excludes"),
        .retested = json_flag(json, "retested"),
    };
    hostlist_from_json(json, "avoid", &fault.avoid);
    const cJSON *retest;
    cJSON_ArrayForEach(retest, json_get(json, "retests"))
        *ARRAY_PUSH(fault.retests, fault.retest_count) = read_retest(retest);
    if (fault.retest_count == 0)
        *ARRAY_PUSH(fault.retests, fault.retest_count) = (struct retest){0};
    return fault;
}

static void free_retest(struct retest *retest)
{
    free(retest->backend);
    free(retest->probe);
    free(retest->network);
    free(retest->slow_test);
    strings_free(&retest->gpus);
    cJSON_Delete(retest->params);
    cJSON_Delete(retest->env);
}

static bool same_retest(const struct retest *a, const struct retest *b)
{
    cJSON *first = json_object(), *second = json_object();
    write_retest(first, a);
    write_retest(second, b);
    cJSON_DeleteItemFromObjectCaseSensitive(first, "least_speed");
    cJSON_DeleteItemFromObjectCaseSensitive(second, "least_speed");
    bool same = cJSON_Compare(first, second, true);
    cJSON_Delete(first);
    cJSON_Delete(second);
    return same;
}

void open_fault_add_retest(struct open_fault *fault, struct retest retest)
{
    size_t old = 0;
    while (old < fault->retest_count && !same_retest(&fault->retests[old], &retest))
        old++;
    if (old < fault->retest_count) {
        free_retest(&retest);
        return;
    }
    if (fault->retest_count == MAX_RETESTS) {
        free_retest(&fault->retests[1]);
        memmove(&fault->retests[1], &fault->retests[2],
                (--fault->retest_count - 1) * sizeof retest);
    }
    *ARRAY_PUSH(fault->retests, fault->retest_count) = retest;
}

void open_fault_free(struct open_fault *fault)
{
    char *texts[] = {fault->since, fault->seen, fault->run, fault->plan, fault->job};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    finding_free(&fault->finding);
    strings_free(&fault->avoid);
    for (size_t i = 0; i < fault->retest_count; i++)
        free_retest(&fault->retests[i]);
    free(fault->retests);
}

void open_faults_add_copy(struct open_faults *faults, const struct open_fault *fault)
{
    cJSON *json = fault_to_json(fault);
    *ARRAY_PUSH(faults->at, faults->count) = fault_from_json(json);
    cJSON_Delete(json);
}

void open_faults_remove(struct open_faults *faults, size_t index)
{
    open_fault_free(&faults->at[index]);
    memmove(&faults->at[index], &faults->at[index + 1],
            (--faults->count - index) * sizeof *faults->at);
}

void open_faults_free(struct open_faults *faults)
{
    for (size_t i = 0; i < faults->count; i++)
        open_fault_free(&faults->at[i]);
    free(faults->at);
    *faults = (struct open_faults){0};
}

cJSON *open_faults_to_json(const struct open_faults *faults)
{
    cJSON *array = json_array();
    for (size_t i = 0; i < faults->count; i++)
        json_add(array, NULL, fault_to_json(&faults->at[i]));
    return array;
}

struct open_faults open_faults_from_json(const cJSON *array)
{
    struct open_faults faults = {0};
    const cJSON *json;
    cJSON_ArrayForEach(json, array)
        *ARRAY_PUSH(faults.at, faults.count) = fault_from_json(json);
    return faults;
}
