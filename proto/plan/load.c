/* From a name on the command line to a plan: finding its text, and applying --set. */
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/plan/plan.h"
#include "proto/util/clock.h"
#include "proto/util/file.h"

enum {
    LARGEST_PLAN = 1 << 20
};

extern const char embedded_check_json[], embedded_mapping_json[], embedded_process_group_json[],
    embedded_decode_json[], embedded_locate_json[], embedded_soak_json[], embedded_node_json[],
    embedded_burn_json[];

const struct builtin_plan builtin_plans[] = {
    {"check", embedded_check_json},
    {"node", embedded_node_json},
    {"burn", embedded_burn_json},
    {"mapping", embedded_mapping_json},
    {"process-group", embedded_process_group_json},
    {"decode", embedded_decode_json},
    {"locate", embedded_locate_json},
    {"soak", embedded_soak_json},
    {0},
};

/* Our own names come first, so that a stray file called "check" never changes what is run. */
int plan_find_text(const char *name, struct buf *text, struct error *err)
{
    for (const struct builtin_plan *plan = builtin_plans; plan->name; plan++) {
        if (streq(plan->name, name)) {
            buf_puts(text, plan->text);
            return 0;
        }
    }
    if (catalog_find(name)) {
        buf_printf(text, "{\"steps\": [{\"probe\": \"%s\"}]}", name);
        return 0;
    }
    struct stat found;
    if (strpbrk(name, "/.") || (stat(name, &found) == 0 && !S_ISDIR(found.st_mode)))
        return file_read_text(name, LARGEST_PLAN, text, err);

    struct strings names = {0};
    for (const struct builtin_plan *plan = builtin_plans; plan->name; plan++)
        if (!catalog_find(plan->name))
            strings_add(&names, plan->name);
    catalog_names(&names);
    error_unknown(err, "plan", name, names.at, sizeof *names.at);
    strings_free(&names);
    return -1;
}

struct plan *plan_parse(const char *text, struct error *err)
{
    cJSON *source = json_parse_relaxed(text, strlen(text), err);
    if (!source)
        return NULL;
    const cJSON *culprit = NULL;
    struct plan *plan = plan_read(source, &culprit, err);
    if (!plan)
        error_wrap(err, "line %zu", json_line_of(text, source, culprit));
    cJSON_Delete(source);
    return plan;
}

static cJSON *find_step(const cJSON *source, const char *name, struct error *err)
{
    struct strings names = {0};
    cJSON *step;
    cJSON_ArrayForEach(step, json_get(source, "steps")) {
        if (streq(json_text(step, "name", NULL), name))
            break;
        strings_add(&names, json_text(step, "name", ""));
    }
    if (!step)
        error_unknown(err, "step", name, names.at, sizeof *names.at);
    strings_free(&names);
    return step;
}

/* `words` is a copy of the assignment, to cut up. */
static int assign(cJSON *source, char *words, struct error *err)
{
    char *value = strchr(words, '='), *key = strchr(words, '.');
    if (!value || !key || key > value)
        return error_set(err, "write it as STEP.PARAM=VALUE");
    *key++ = *value++ = '\0';
    cJSON *target = find_step(source, words, err);
    if (!target)
        return -1;
    if (streq(key, "probe") || streq(key, "name") || streq(key, "env"))
        return error_set(err, "only parameters, timeout, clean_env and env.NAME can be set");
    if (starts_with(key, "env.")) {
        target = json_get(target, "env");
        key += strlen("env.");
    }
    cJSON_DeleteItemFromObjectCaseSensitive(target, key);
    json_add_text(target, key, value);
    return 0;
}

static int override(cJSON *source, const struct plan_overrides *overrides, struct error *err)
{
    if (overrides->timeout) {
        cJSON *step;
        json_set(source, "timeout", cJSON_CreateNumber(to_seconds(overrides->timeout)));
        cJSON_ArrayForEach(step, json_get(source, "steps"))
            cJSON_DeleteItemFromObjectCaseSensitive(step, "timeout");
    }
    for (size_t i = 0; i < overrides->assignment_count; i++) {
        const char *assignment = overrides->assignments[i];
        char *words = xstrdup(assignment);
        int status = assign(source, words, err);
        free(words);
        if (status < 0)
            return error_wrap(err, "--set %.*s", (int)strcspn(assignment, "="), assignment);
    }
    return 0;
}

static const char *name_overrides(const struct plan_overrides *overrides)
{
    if (overrides->assignment_count == 0)
        return "--timeout";
    return overrides->timeout ? "--set or --timeout" : "--set";
}

/* The changes are checked together, as one may need another. */
struct plan *plan_override(struct plan *plan, const struct plan_overrides *overrides,
                           struct error *err)
{
    cJSON *source = plan_to_json(plan);
    plan_destroy(plan);
    plan = NULL;
    if (override(source, overrides, err) == 0 && !(plan = plan_from_json(source, err)))
        error_wrap(err, "%s", name_overrides(overrides));
    cJSON_Delete(source);
    return plan;
}

static void name_after_file(struct plan *plan, const char *path)
{
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    free(plan->name);
    plan->name = xstrndup(base, *base ? 1 + strcspn(base + 1, ".") : 0);
}

struct plan *plan_load(const char *name, const struct plan_overrides *overrides, struct error *err)
{
    struct buf text = {0};
    struct plan *plan = NULL;
    if (plan_find_text(name, &text, err) == 0 && !(plan = plan_parse(buf_text(&text), err)))
        error_wrap(err, "%s", name);
    buf_free(&text);
    if (plan && streq(plan->name, PLAN_UNNAMED))
        name_after_file(plan, name);
    return plan && overrides ? plan_override(plan, overrides, err) : plan;
}
