/* Each host of the later run is held against itself in the earlier one, and a new host against the
 * commonest there. So a run on some of the hosts differs in nothing. */
#include "proto/report/compare_settings.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/util/mask.h"

enum {
    MOST_CHANGES = 256,
    MOST_VALUES = 8,
};

static const char UNSET[] = "unset";

static void add_value(struct strings *values, const char *value)
{
    if (values->count < MOST_VALUES && !strings_contain(values, value))
        strings_add(values, value);
}

static void join(struct buf *out, const struct strings *values)
{
    for (size_t i = 0; i < values->count; i++)
        buf_printf(out, "%s%s", i ? " or " : "", values->at[i]);
}

/* NULL stands for a value that is not known. `host` may be NULL too. */
static void note_change(struct setting_changes *changes, const char *name, const char *before,
                        const char *after, const char *host)
{
    if (!before || !after || streq(before, after))
        return;
    size_t index = 0;
    while (index < changes->count && !streq(changes->at[index].name, name))
        index++;
    if (index == MOST_CHANGES)
        return;
    if (index == changes->count)
        *ARRAY_PUSH(changes->at, changes->count) = (struct setting_change){xstrdup(name)};
    struct setting_change *change = &changes->at[index];
    add_value(&change->before, before);
    add_value(&change->after, after);
    if (host)
        strings_add(&change->hosts, host);
}

/* The run's own variables override the host's. */
static cJSON *variables_of(const struct compared_run *run, const struct host_spec *spec)
{
    cJSON *variables = json_object();
    const cJSON *settings = spec ? spec->settings : NULL, *variable;
    size_t count = 0;
    cJSON_ArrayForEach(variable, settings)
        if (variable->string && cJSON_IsString(variable) && count++ < MOST_CHANGES)
            json_set(variables, variable->string, json_copy(variable));
    cJSON_ArrayForEach(variable, run->env) {
        char *value = mask_without_hashes(variable->valuestring);
        json_set(variables, variable->string, cJSON_CreateString(value));
        free(value);
    }
    return variables;
}

static void compare_variables(struct setting_changes *changes, cJSON *before, cJSON *after,
                              const char *host)
{
    const cJSON *variable;
    cJSON_ArrayForEach(variable, after)
        note_change(changes, variable->string, json_text(before, variable->string, UNSET),
                    variable->valuestring, host);
    cJSON_ArrayForEach(variable, before)
        if (!json_get(after, variable->string))
            note_change(changes, variable->string, variable->valuestring, UNSET, host);
    cJSON_Delete(before);
    cJSON_Delete(after);
}

static void compare_versions(struct setting_changes *changes, const struct host_spec *before,
                             const struct host_spec *after, const char *host)
{
    note_change(changes, "GPU model", before->model, after->model, host);
    for (enum host_version kind = 0; kind < VERSION_COUNT; kind++) {
        struct buf old = {0}, new = {0};
        join(&old, &before->versions[kind]);
        join(&new, &after->versions[kind]);
        if (host_spec_version_changed(before, after, kind))
            note_change(changes, host_version_names[kind], old.data, new.data, host);
        buf_free(&old);
        buf_free(&new);
    }
}

static char *transports_of(const struct step_result *step)
{
    struct strings used = {0};
    struct buf text = {0};
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures)
        if (*json_text(figure, "transport", "") && !json_get(figure, "rank"))
            add_value(&used, json_text(figure, "transport", ""));
    strings_sort(&used);
    join(&text, &used);
    strings_free(&used);
    return text.data;
}

struct setting_changes setting_changes_find(const struct compared_run *before,
                                            const struct compared_run *after,
                                            const struct step_matching *matching)
{
    struct setting_changes changes = {0};
    if (before->hosts.count == 0 || after->hosts.count == 0)
        compare_variables(&changes, variables_of(before, NULL), variables_of(after, NULL), NULL);
    MAP_FOREACH(entry, &after->hosts.by_host) {
        if (before->hosts.count == 0)
            break;
        const char *host = map_key(entry, NULL);
        const struct host_spec *new = map_value(entry),
                               *old = host_specs_find(&before->hosts, host);
        old = old ? old : before->hosts.at[0];
        compare_versions(&changes, old, new, host);
        bool known = old->settings && new->settings;
        compare_variables(&changes, variables_of(before, known ? old : NULL),
                          variables_of(after, known ? new : NULL), host);
    }
    for (size_t i = 0; !matching->obstacles[REACH_RUN] && i < matching->pair_count; i++) {
        char *old = transports_of(matching->pairs[i].before);
        char *new = transports_of(matching->pairs[i].after);
        note_change(&changes, "transport", old, new, NULL);
        free(old);
        free(new);
    }
    for (size_t i = 0; i < changes.count; i++)
        if (changes.at[i].hosts.count >= map_count(&after->hosts.by_host))
            strings_free(&changes.at[i].hosts);
    return changes;
}

void setting_changes_free(struct setting_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        free(changes->at[i].name);
        strings_free(&changes->at[i].before);
        strings_free(&changes->at[i].after);
        strings_free(&changes->at[i].hosts);
    }
    free(changes->at);
    *changes = (struct setting_changes){0};
}

void setting_change_describe(struct buf *out, const struct setting_change *change)
{
    join(out, &change->before);
    buf_puts(out, ", then ");
    join(out, &change->after);
    if (change->hosts.count > 0) {
        buf_puts(out, " on ");
        hostlist_mention(out, &change->hosts);
    }
}

static void add_values(cJSON *json, const char *key, const struct strings *values)
{
    struct buf text = {0};
    join(&text, values);
    json_add_text(json, key, streq(text.data, UNSET) ? NULL : buf_text(&text));
    buf_free(&text);
}

cJSON *setting_changes_to_json(const struct setting_changes *changes)
{
    cJSON *array = json_array();
    for (size_t i = 0; i < changes->count; i++) {
        cJSON *json = json_add_object(array, NULL);
        json_add_text(json, "name", changes->at[i].name);
        add_values(json, "before", &changes->at[i].before);
        add_values(json, "after", &changes->at[i].after);
        if (changes->at[i].hosts.count > 0)
            hostlist_to_json(json, "hosts", &changes->at[i].hosts);
    }
    return array;
}
