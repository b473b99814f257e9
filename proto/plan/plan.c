#include "proto/plan/plan.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/plan/collective.h"
#include "proto/plan/env.h"
#include "proto/plan/params.h"
#include "proto/plan/variations.h"
#include "proto/util/clock.h"

enum {
    MOST_STEPS = 256,
    LONGEST_NAME = 64
};

static const char *const plan_fields[] = {"name", "description", "timeout", "env", "steps", NULL};
static const char *const step_fields[] = {
    "name", "probe", "env", "clean_env", "prefix_files", "timeout", NULL,
};

static const struct param_spec text_field = {.kind = PARAM_TEXT};
static const struct param_spec flag_field = {.kind = PARAM_FLAG};
static const struct param_spec timeout_field = {.kind = PARAM_DURATION, .min = 0.1, .max = 604800};

/* Remembers which part of the source is being read, so that an error can name its line. */
struct reader {
    const cJSON *at;
    struct error *err;
};

/* Leaves `*value` NULL if the field is absent. */
static int read_field(struct reader *reader, const cJSON *object, const char *key,
                      const struct param_spec *spec, cJSON **value)
{
    const cJSON *field = json_get(object, key);
    reader->at = field ? field : object;
    *value = field ? param_resolve(spec, field, reader->err) : NULL;
    return field && !*value ? error_wrap(reader->err, "%s", key) : 0;
}

static int read_text(struct reader *reader, const cJSON *object, const char *key,
                     const char *fallback, char **text)
{
    cJSON *value;
    int status = read_field(reader, object, key, &text_field, &value);
    *text = xstrdup(value ? value->valuestring : fallback);
    cJSON_Delete(value);
    return status;
}

static int read_flag(struct reader *reader, const cJSON *object, const char *key, bool *flag)
{
    cJSON *value;
    int status = read_field(reader, object, key, &flag_field, &value);
    *flag = cJSON_IsTrue(value);
    cJSON_Delete(value);
    return status;
}

static int read_timeout(struct reader *reader, const cJSON *object, int64_t fallback,
                        int64_t *timeout)
{
    cJSON *value;
    *timeout = 0;
    if (streq(json_text(object, "timeout", NULL), PLAN_AUTO_TIMEOUT))
        return 0;
    int status = read_field(reader, object, "timeout", &timeout_field, &value);
    *timeout = value ? from_seconds(value->valuedouble) : fallback;
    cJSON_Delete(value);
    return status;
}

static int read_probe(struct reader *reader, const cJSON *source, struct step *step)
{
    const char *name = json_text(source, "probe", NULL);
    if (!name)
        return error_set(reader->err, "needs a \"probe\" that names one; pgctl probes lists them");
    if ((step->probe = catalog_find(name)))
        return 0;
    reader->at = json_get(source, "probe");
    struct strings names = {0};
    catalog_names(&names);
    error_unknown(reader->err, "probe", name, names.at, sizeof *names.at);
    strings_free(&names);
    return -1;
}

/* A step's name ends up in file names and in --set STEP.PARAM. */
static int read_step_name(struct reader *reader, const cJSON *source, const struct plan *plan,
                          struct step *step)
{
    if (read_text(reader, source, "name", step->probe->name, &step->name) < 0)
        return -1;
    bool plain = isalnum((unsigned char)step->name[0]) && strlen(step->name) <= LONGEST_NAME;
    for (const char *c = step->name; *c; c++)
        plain &= isalnum((unsigned char)*c) || *c == '-' || *c == '_';
    if (!plain)
        return error_set(reader->err,
                         "the name must be up to %d letters, digits, - and _, and start with a "
                         "letter or digit",
                         LONGEST_NAME);
    for (const struct step *earlier = plan->steps; earlier < step; earlier++)
        if (streq(earlier->name, step->name))
            return error_set(reader->err, "step %td has this name too; give each its own \"name\"",
                             earlier - plan->steps + 1);
    return 0;
}

static int read_env(struct reader *reader, const cJSON *source, cJSON **out)
{
    const cJSON *env = reader->at = json_get(source, "env"), *variable;
    if (env && !cJSON_IsObject(env))
        return error_set(reader->err, "env must be an object such as {\"NCCL_ALGO\": \"Ring\"}");
    *out = json_object();
    cJSON_ArrayForEach(variable, env) {
        reader->at = variable;
        /* NCCL would read "true" as an invalid number, and silently keep its default. */
        cJSON *value = cJSON_IsBool(variable)
                           ? cJSON_CreateString(cJSON_IsTrue(variable) ? "1" : "0")
                           : param_resolve(&text_field, variable, reader->err);
        if (!value)
            return error_wrap(reader->err, "env: %s", variable->string);
        json_set(*out, variable->string, value);
        if (env_check(variable->string, value->valuestring, reader->err) < 0)
            return error_wrap(reader->err, "env");
    }
    return 0;
}

static int read_step(struct reader *reader, const cJSON *source, struct plan *plan)
{
    struct step *step = ARRAY_PUSH(plan->steps, plan->step_count);
    step->plan_env = plan->env;
    reader->at = source;
    if (!cJSON_IsObject(source))
        return error_set(reader->err, "must be an object such as {\"probe\": \"mapping\"}");
    if (read_probe(reader, source, step) < 0 || read_step_name(reader, source, plan, step) < 0 ||
        read_timeout(reader, source, plan->timeout, &step->timeout) < 0 ||
        read_flag(reader, source, "clean_env", &step->clean_env) < 0 ||
        read_flag(reader, source, "prefix_files", &step->prefix_files) < 0 ||
        read_env(reader, source, &step->env) < 0)
        return -1;
    step->params = params_resolve(step->probe, source, step_fields, &reader->at, reader->err);
    if (!reader->at)
        reader->at = source;
    if (!step->params)
        return -1;
    return variations_check_env(json_get(step->params, "variables"), step->env, reader->err);
}

static int read_plan(struct reader *reader, const cJSON *source, struct plan *plan)
{
    const cJSON *field, *steps = json_get(source, "steps");
    if (!cJSON_IsObject(source))
        return error_set(reader->err, "a plan is an object such as {\"steps\": [...]}");
    cJSON_ArrayForEach(field, source) {
        reader->at = field;
        if (name_index(plan_fields, field->string) < 0)
            return error_unknown(reader->err, "field", field->string, plan_fields,
                                 sizeof *plan_fields);
    }
    if (read_text(reader, source, "name", PLAN_UNNAMED, &plan->name) < 0 ||
        read_text(reader, source, "description", "", &plan->description) < 0 ||
        read_timeout(reader, source, 0, &plan->timeout) < 0 ||
        read_env(reader, source, &plan->env) < 0)
        return -1;

    reader->at = steps ? steps : source;
    int count = cJSON_IsArray(steps) ? cJSON_GetArraySize(steps) : 0;
    if (count < 1 || count > MOST_STEPS)
        return error_set(reader->err, "\"steps\" must be a list of 1 to %d steps", MOST_STEPS);
    cJSON_ArrayForEach(field, steps) {
        if (read_step(reader, field, plan) == 0)
            continue;
        const char *name = plan->steps[plan->step_count - 1].name;
        return name ? error_wrap(reader->err, "step %zu (%s)", plan->step_count, name)
                    : error_wrap(reader->err, "step %zu", plan->step_count);
    }
    return 0;
}

struct plan *plan_read(const cJSON *source, const cJSON **culprit, struct error *err)
{
    struct reader reader = {.at = source, .err = err};
    struct plan *plan = xcalloc(1, sizeof *plan);
    if (read_plan(&reader, source, plan) == 0)
        return plan;
    *culprit = reader.at;
    plan_destroy(plan);
    return NULL;
}

struct plan *plan_from_json(const cJSON *source, struct error *err)
{
    const cJSON *culprit;
    return plan_read(source, &culprit, err);
}

cJSON *plan_resolve_params(const struct probe_spec *probe, const cJSON *given, struct error *err)
{
    const cJSON *culprit;
    return params_resolve(probe, given, NULL, &culprit, err);
}

static void add_timeout(cJSON *json, int64_t timeout)
{
    if (timeout)
        json_add_number(json, "timeout", to_seconds(timeout));
    else
        json_add_text(json, "timeout", PLAN_AUTO_TIMEOUT);
}

int64_t step_flat_timeout(const struct step *step)
{
    return step->timeout ? step->timeout : SECONDS(PLAN_DEFAULT_TIMEOUT_S);
}

cJSON *step_whole_env(const struct step *step, const cJSON *own)
{
    cJSON *env = step->plan_env ? json_copy(step->plan_env) : json_object();
    json_set_all(env, own);
    return env;
}

cJSON *plan_to_json(const struct plan *plan)
{
    cJSON *json = json_object();
    json_add_text(json, "name", plan->name);
    if (*plan->description)
        json_add_text(json, "description", plan->description);
    add_timeout(json, plan->timeout);
    if (cJSON_GetArraySize(plan->env) > 0)
        json_add(json, "env", json_copy(plan->env));

    cJSON *steps = json_add_array(json, "steps");
    for (size_t i = 0; i < plan->step_count; i++) {
        const struct step *step = &plan->steps[i];
        cJSON *entry = json_add_object(steps, NULL), *param;
        json_add_text(entry, "name", step->name);
        json_add_text(entry, "probe", step->probe->name);
        add_timeout(entry, step->timeout);
        json_add(entry, "env", json_copy(step->env));
        json_add_flag(entry, "clean_env", step->clean_env);
        json_add_if_true(entry, "prefix_files", step->prefix_files);
        cJSON_ArrayForEach(param, step->params)
            json_add(entry, param->string, json_copy(param));
    }
    return json;
}

void plan_destroy(struct plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->step_count; i++) {
        free(plan->steps[i].name);
        cJSON_Delete(plan->steps[i].params);
        cJSON_Delete(plan->steps[i].env);
    }
    cJSON_Delete(plan->env);
    free(plan->steps);
    free(plan->name);
    free(plan->description);
    free(plan);
}
