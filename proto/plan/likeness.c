#include "proto/plan/likeness.h"

#include <stdlib.h>

#include "proto/plan/params.h"

/* Under load for longer than this, a GPU has reached its working temperature. */
static const double SECONDS_TO_HEAT = 30;

/* For the caller to delete; NULL if the step has none. */
static cJSON *value_of(const struct step_terms *terms, const struct param_spec *spec)
{
    const cJSON *given = json_get(terms->params, spec->name);
    const cJSON fallback = {.type = cJSON_String, .valuestring = (char *)spec->fallback};
    struct error ignored;
    if (given)
        return json_copy(given);
    return spec->fallback ? param_resolve(spec, &fallback, &ignored) : NULL;
}

static char *text_of(const struct step_terms *terms, const struct param_spec *spec)
{
    cJSON *value = value_of(terms, spec);
    struct buf text = {0};
    if (cJSON_IsString(value))
        buf_puts(&text, value->valuestring);
    else if (value)
        json_print(&text, value);
    else
        buf_puts(&text, "default");
    cJSON_Delete(value);
    return buf_take(&text);
}

static double effort_of(const struct step_terms *terms, const struct param_spec *spec)
{
    cJSON *value = value_of(terms, spec);
    double effort = cJSON_IsTrue(value);
    if (cJSON_IsNumber(value))
        effort = value->valuedouble;
    else if (cJSON_IsString(value) && spec->choices)
        effort = name_index(spec->choices, value->valuestring);
    cJSON_Delete(value);
    return effort;
}

static struct strings tuning_names(const cJSON *env)
{
    struct strings names = {0};
    const cJSON *variable;
    cJSON_ArrayForEach(variable, env) {
        const char *name = variable->string;
        if (name && cJSON_IsString(variable) && !starts_with(name, "NCCL_DEBUG") &&
            !streq(name, "NCCL_HOSTID") && !streq(name, "CUDA_VISIBLE_DEVICES"))
            strings_add(&names, name);
    }
    strings_sort(&names);
    return names;
}

bool env_affects_speed(const cJSON *env)
{
    struct strings names = tuning_names(env);
    bool any = names.count > 0;
    strings_free(&names);
    return any;
}

void env_describe_tuning(struct buf *out, const cJSON *env)
{
    struct strings names = tuning_names(env);
    for (size_t i = 0; i < names.count; i++)
        buf_printf(out, " %s=%s", names.at[i], json_text(env, names.at[i], ""));
    strings_free(&names);
}

/* All that speeds depend on, as an object of texts in a fixed order. */
static cJSON *conditions_of(const struct step_terms *terms)
{
    cJSON *conditions = json_object();
    json_add_text(conditions, "probe", terms->probe ? terms->probe->name : "unknown");
    for (const struct param_spec *spec = terms->probe ? terms->probe->params : NULL;
         spec && spec->name; spec++) {
        if (spec->role == ROLE_DEFINES) {
            char *text = text_of(terms, spec);
            json_add_text(conditions, spec->name, text);
            free(text);
        } else if (spec->role == ROLE_LOAD_TIME) {
            json_add_textf(conditions, spec->name, "%s %.0f s",
                           effort_of(terms, spec) > SECONDS_TO_HEAT ? "over" : "up to",
                           SECONDS_TO_HEAT);
        }
    }
    /* The variables are NCCL's, which a GPU's tests by itself do not use. */
    if (terms->probe && terms->probe->strategy == STRATEGY_EACH && !terms->probe->tests_links)
        return conditions;
    json_add_text(conditions, "clean_env",
                  json_flag(terms->params, "clean_env") ? "true" : "false");

    struct strings names = tuning_names(terms->env);
    for (size_t i = 0; i < names.count; i++)
        json_set(conditions, names.at[i], json_copy(json_get(terms->env, names.at[i])));
    strings_free(&names);
    return conditions;
}

bool steps_alike(const struct step_terms *earlier, const struct step_terms *later,
                 struct strings *differences)
{
    cJSON *before = conditions_of(earlier), *after = conditions_of(later);
    struct strings found = {0};
    const cJSON *field;
    cJSON_ArrayForEach(field, before)
        if (!streq(field->valuestring, json_text(after, field->string, NULL)))
            strings_addf(&found, "%s: %s, then %s", field->string, field->valuestring,
                         json_text(after, field->string, "unset"));
    cJSON_ArrayForEach(field, after)
        if (!json_get(before, field->string))
            strings_addf(&found, "%s: unset, then %s", field->string, field->valuestring);
    bool alike = earlier->probe && found.count == 0;
    if (differences && earlier->probe != later->probe)
        strings_add(differences, found.at[0]);
    else if (differences)
        strings_add_all(differences, &found);
    strings_free(&found);
    cJSON_Delete(before);
    cJSON_Delete(after);
    return alike;
}

void step_signature(struct buf *out, const struct step_terms *terms)
{
    cJSON *conditions = conditions_of(terms);
    json_print(out, conditions);
    cJSON_Delete(conditions);
}

static bool param_covers(const struct step_terms *later, const struct step_terms *earlier,
                         const struct param_spec *spec)
{
    if (spec->role == ROLE_EFFORT || spec->role == ROLE_LOAD_TIME)
        return effort_of(later, spec) >= effort_of(earlier, spec);
    if (spec->role != ROLE_SELECTS)
        return true;
    char *before = text_of(earlier, spec), *after = text_of(later, spec);
    bool same = streq(before, after);
    free(before);
    free(after);
    return same;
}

bool step_covers(const struct step_terms *later, const struct step_terms *earlier)
{
    if (!steps_alike(earlier, later, NULL))
        return false;
    for (const struct param_spec *spec = later->probe->params; spec && spec->name; spec++)
        if (!param_covers(later, earlier, spec))
            return false;
    return true;
}
