#include "proto/plan/params.h"

#include <stdio.h>
#include <strings.h>

#include "proto/plan/collective.h"
#include "proto/plan/variations.h"
#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

enum {
    LONGEST_LIST = 1024,
    LONGEST_TEXT = 256
};

static const int64_t largest_integer = 999999999999999;

/* Numbers go through the same parsers as text, so that both obey one set of rules. */
static const char *as_text(const cJSON *given, char scratch[UNITS_TEXT_SIZE], struct error *err)
{
    if (cJSON_IsString(given))
        return given->valuestring;
    if (cJSON_IsBool(given))
        return cJSON_IsTrue(given) ? "true" : "false";
    if (cJSON_IsNumber(given)) {
        snprintf(scratch, UNITS_TEXT_SIZE, "%.15g", given->valuedouble);
        return scratch;
    }
    error_set(err, "needs one value, not %s",
              cJSON_IsArray(given)    ? "a list"
              : cJSON_IsObject(given) ? "an object"
                                      : "null");
    return NULL;
}

static const char *describe_limit(const struct param_spec *spec, double limit,
                                  char text[UNITS_TEXT_SIZE])
{
    if (spec->kind == PARAM_BYTES)
        return units_format_bytes((int64_t)limit, text);
    if (spec->kind == PARAM_DURATION)
        return units_format_duration(from_seconds(limit), text);
    snprintf(text, UNITS_TEXT_SIZE, "%.15g", limit);
    return text;
}

static int parse_quantity(enum param_kind kind, const char *text, double *value, struct error *err)
{
    if (kind == PARAM_NUMBER)
        return units_parse_number(text, value, err);
    int64_t whole = 0;
    int status = kind == PARAM_BYTES ? units_parse_bytes(text, &whole, err)
                 : kind == PARAM_DURATION
                     ? units_parse_duration(text, &whole, err)
                     : units_parse_integer(text, -largest_integer, largest_integer, &whole, err);
    *value = kind == PARAM_DURATION ? to_seconds(whole) : (double)whole;
    return status;
}

static cJSON *resolve_quantity(const struct param_spec *spec, const char *text, struct error *err)
{
    char limit[UNITS_TEXT_SIZE];
    double value;
    if (parse_quantity(spec->kind, text, &value, err) < 0)
        return NULL;
    if (value < spec->min)
        error_set(err, "%s is below the minimum of %s", text,
                  describe_limit(spec, spec->min, limit));
    else if (spec->max != 0 && value > spec->max)
        error_set(err, "%s is above the maximum of %s", text,
                  describe_limit(spec, spec->max, limit));
    else
        return cJSON_CreateNumber(value);
    return NULL;
}

static cJSON *resolve_flag(const char *text, struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return cJSON_CreateBool(i % 2 == 1);
    error_set(err, "\"%s\" is neither true nor false", text);
    return NULL;
}

static cJSON *resolve_text(const struct param_spec *spec, const char *text, struct error *err)
{
    if (spec->choices && name_index(spec->choices, text) < 0)
        error_unknown(err, "value", text, spec->choices, sizeof *spec->choices);
    else if (strlen(text) > LONGEST_TEXT)
        error_set(err, "is longer than %d bytes", LONGEST_TEXT);
    else
        return cJSON_CreateString(text);
    return NULL;
}

/* "50,64", "50 64" or "[50, 64]", as on a command line. */
static cJSON *split_list(const char *text)
{
    static const char separators[] = ",[] \t";
    cJSON *items = json_array();
    while (*(text += strspn(text, separators))) {
        int length = (int)strcspn(text, separators);
        json_add_textf(items, NULL, "%.*s", length, text);
        text += length;
    }
    return items;
}

static cJSON *resolve_items(const struct param_spec *spec, const cJSON *items, struct error *err)
{
    int count = cJSON_GetArraySize(items);
    if (count < 1 || count > LONGEST_LIST) {
        error_set(err, "needs 1 to %d numbers, not %d", LONGEST_LIST, count);
        return NULL;
    }
    const struct param_spec each = {.kind = PARAM_INTEGER, .min = spec->min, .max = spec->max};
    cJSON *list = json_array();
    const cJSON *item;
    cJSON_ArrayForEach(item, items) {
        cJSON *number = param_resolve(&each, item, err);
        if (!number) {
            cJSON_Delete(list);
            return NULL;
        }
        json_add(list, NULL, number);
    }
    return list;
}

static cJSON *resolve_list(const struct param_spec *spec, const char *text, struct error *err)
{
    cJSON *items = split_list(text), *list = resolve_items(spec, items, err);
    cJSON_Delete(items);
    return list;
}

cJSON *param_resolve(const struct param_spec *spec, const cJSON *given, struct error *err)
{
    if (spec->kind == PARAM_VARIATIONS)
        return variations_resolve(given, err);
    if (spec->kind == PARAM_INTEGERS && cJSON_IsArray(given))
        return resolve_items(spec, given, err);

    char scratch[UNITS_TEXT_SIZE];
    const char *text = as_text(given, scratch, err);
    if (!text)
        return NULL;
    switch (spec->kind) {
    case PARAM_FLAG:
        return resolve_flag(text, err);
    case PARAM_TEXT:
        return resolve_text(spec, text, err);
    case PARAM_INTEGERS:
        return resolve_list(spec, text, err);
    default:
        return resolve_quantity(spec, text, err);
    }
}

static const cJSON *find_unknown(const struct probe_spec *probe, const cJSON *given,
                                 const char *const *others, struct error *err)
{
    struct strings known = {0};
    for (const struct param_spec *spec = probe->params; spec && spec->name; spec++)
        strings_add(&known, spec->name);
    for (; others && *others; others++)
        strings_add(&known, *others);

    const cJSON *field = cJSON_IsObject(given) ? given->child : NULL;
    while (field && strings_contain(&known, field->string))
        field = field->next;
    if (field)
        error_unknown(err, "parameter", field->string, known.at, sizeof *known.at);
    strings_free(&known);
    return field;
}

static int add_param(cJSON *params, const struct param_spec *spec, const cJSON *given,
                     struct error *err)
{
    const cJSON fallback = {.type = cJSON_String, .valuestring = (char *)spec->fallback};
    if (!given && !spec->fallback)
        return 0;
    cJSON *value = param_resolve(spec, given ? given : &fallback, err);
    if (!value)
        return error_wrap(err, "%s", spec->name);
    json_add(params, spec->name, value);
    return 0;
}

cJSON *params_resolve(const struct probe_spec *probe, const cJSON *given, const char *const *others,
                      const cJSON **culprit, struct error *err)
{
    if ((*culprit = find_unknown(probe, given, others, err)))
        return NULL;

    cJSON *params = json_object();
    int status = 0;
    for (const struct param_spec *spec = probe->params; status == 0 && spec && spec->name; spec++) {
        const cJSON *field = json_get(given, spec->name);
        if ((status = add_param(params, spec, field, err)) < 0)
            *culprit = field;
    }
    if (status == 0 && (!probe->check || probe->check(params, err) == 0))
        return params;
    cJSON_Delete(params);
    return NULL;
}
