#include "proto/plan/variations.h"

#include <stdlib.h>

#include "proto/plan/env.h"
#include "proto/util/text.h"

enum {
    LONGEST_VALUE = 256
};

static int add_value(cJSON *list, const char *value, struct error *err)
{
    const cJSON *earlier;
    if (!*value)
        return error_set(err, "%s has an empty value; the default is always run", list->string);
    if (strlen(value) > LONGEST_VALUE)
        return error_set(err, "a value of %s is longer than %d bytes", list->string, LONGEST_VALUE);
    if (env_check(list->string, value, err) < 0)
        return -1;
    cJSON_ArrayForEach(earlier, list)
        if (streq(earlier->valuestring, value))
            return error_set(err, "%s has the value %s twice", list->string, value);
    if (cJSON_GetArraySize(list) == MOST_COMBINATIONS)
        return error_set(err, "%s has more than %d values", list->string, MOST_COMBINATIONS);
    json_add_text(list, NULL, value);
    return 0;
}

/* Takes the first value off `*rest`, which is NULL after the last. NULL if it is malformed. */
static char *cut_value(char **rest)
{
    char *value = *rest + strspn(*rest, " ");
    bool bracketed = *value == '[';
    if (bracketed) {
        *rest = value + 1;
        value = strsep(rest, "]");
        if (!*rest || *text_trim(strsep(rest, ",")))
            return NULL;
    } else {
        value = strsep(rest, ",");
    }
    return strpbrk(value, "[]\\\"'") ? NULL : text_trim(value);
}

static int add_listed_values(cJSON *list, const char *text, struct error *err)
{
    char *copy = xstrdup(text);
    int status = 0;
    for (char *rest = copy; status == 0 && rest;) {
        const char *value = cut_value(&rest);
        status = value ? add_value(list, value, err)
                       : error_set(err,
                                   "commas part the values of %s, and one that holds commas "
                                   "stands in brackets, as in NCCL_PROTO=[LL,Simple],LL128",
                                   list->string);
    }
    free(copy);
    return status;
}

static int add_item(cJSON *list, const cJSON *item, struct error *err)
{
    if (cJSON_IsString(item))
        return add_value(list, item->valuestring, err);
    if (cJSON_IsBool(item))
        return add_value(list, cJSON_IsTrue(item) ? "1" : "0", err);
    if (!cJSON_IsNumber(item))
        return error_set(err, "each value of %s must be a text or a number", list->string);
    char *number = xasprintf("%.15g", item->valuedouble);
    int status = add_value(list, number, err);
    free(number);
    return status;
}

static int add_variable(cJSON *variations, const char *name, const cJSON *values, struct error *err)
{
    if (env_check(name, "", err) < 0)
        return -1;
    if (json_get(variations, name))
        return error_set(err, "%s is varied twice; give all of its values at once", name);
    if (cJSON_GetArraySize(variations) == MOST_VARIED_VARIABLES)
        return error_set(err, "at most %d variables can be varied", MOST_VARIED_VARIABLES);
    if (!cJSON_IsString(values) && !(cJSON_IsArray(values) && values->child))
        return error_set(err, "%s needs a list of values", name);
    cJSON *list = json_add_array(variations, name);
    if (cJSON_IsString(values) && add_listed_values(list, values->valuestring, err) < 0)
        return -1;
    for (const cJSON *item = values->child; item; item = item->next)
        if (add_item(list, item, err) < 0)
            return -1;
    if (variations_count(variations) > MOST_COMBINATIONS)
        return error_set(err,
                         "with %s there are %zu combinations, and at most %d can be compared; vary "
                         "fewer at a time",
                         name, variations_count(variations), MOST_COMBINATIONS);
    return 0;
}

int variations_add(cJSON *variations, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        return error_set(err, "give a variable and its values, as in NCCL_ALGO=Ring,Tree");
    char *name = xstrndup(text, (size_t)(equals - text));
    const cJSON values = {.type = cJSON_String, .valuestring = (char *)equals + 1};
    /* NCCL_IB_HCA's values may begin with =, so that sign alone does not tell. */
    int status = strstr(equals, ",NCCL_") || strstr(equals, " NCCL_")
                     ? error_set(err, "give each variable by itself, with its own values")
                     : add_variable(variations, name, &values, err);
    free(name);
    return status;
}

static int add_words(cJSON *variations, const char *text, struct error *err)
{
    char *copy = xstrdup(text);
    int status = 0;
    for (char *rest = copy, *word; status == 0 && (word = strsep(&rest, " "));)
        status = *word ? variations_add(variations, word, err) : 0;
    free(copy);
    return status;
}

cJSON *variations_resolve(const cJSON *given, struct error *err)
{
    cJSON *variations = json_object();
    int status = cJSON_IsString(given) ? add_words(variations, given->valuestring, err) : 0;
    for (const cJSON *variable = cJSON_IsObject(given) ? given->child : NULL;
         status == 0 && variable; variable = variable->next)
        status = add_variable(variations, variable->string, variable, err);
    if (status == 0 && !variations->child)
        status = error_set(err, "needs an object such as {\"NCCL_ALGO\": [\"Ring\", \"Tree\"]}");
    if (status == 0)
        return variations;
    cJSON_Delete(variations);
    return NULL;
}

int variations_check_env(const cJSON *variations, const cJSON *env, struct error *err)
{
    const cJSON *variable;
    cJSON_ArrayForEach(variable, variations)
        if (json_get(env, variable->string))
            return error_set(err, "%s is both varied and set; add its value to the varied ones",
                             variable->string);
    return 0;
}

size_t variations_count(const cJSON *variations)
{
    size_t count = 1;
    const cJSON *variable;
    cJSON_ArrayForEach(variable, variations)
        count *= (size_t)cJSON_GetArraySize(variable);
    return count;
}

cJSON *variations_pick(const cJSON *variations, size_t index)
{
    cJSON *picked = json_object();
    size_t stride = variations_count(variations);
    const cJSON *variable;
    cJSON_ArrayForEach(variable, variations) {
        size_t count = (size_t)cJSON_GetArraySize(variable);
        stride /= count;
        json_add(picked, variable->string,
                 json_copy(cJSON_GetArrayItem(variable, (int)(index / stride % count))));
    }
    return picked;
}
