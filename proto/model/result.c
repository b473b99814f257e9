#include "proto/model/result.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"

const char *const verdict_names[] = {"", "pass", "warn", "fail", "inconclusive", "skipped", NULL};
const char *const result_state_names[] = {"idle", "waiting", "running", "done", NULL};
const char *const step_state_names[] = {"pending", "running", "done", NULL};

static cJSON *copy_if(cJSON_bool (*has_type)(const cJSON *), const cJSON *value)
{
    return has_type(value) ? json_copy(value) : NULL;
}

/* Figures and inventories run to many megabytes, so they are not copied. */
static void add_reference(cJSON *json, const char *key, const cJSON *value, cJSON *(*empty)(void))
{
    if (!value && empty)
        json_add(json, key, empty());
    else if (value && cJSON_IsArray(value))
        json_add(json, key, cJSON_CreateArrayReference(value->child));
    else if (value)
        json_add(json, key, cJSON_CreateObjectReference(value->child));
}

static void add_verdict(cJSON *json, enum verdict verdict)
{
    json_add_text(json, "verdict", verdict == VERDICT_NONE ? NULL : verdict_names[verdict]);
}

struct step_result step_result_pending(const struct step *step)
{
    cJSON *units = json_object();
    for (const struct table_spec *table = step->probe->tables; table && table->name; table++)
        for (const struct column_spec *column = table->columns; column->name; column++)
            if (table->source == TABLE_FIGURES && column->unit && !json_get(units, column->name))
                json_add_text(units, column->name, column->unit);
    return (struct step_result){xstrdup(step->name), xstrdup(step->probe->name), .units = units};
}

cJSON *step_result_to_json(const struct step_result *step)
{
    cJSON *json = json_object();
    json_add_text(json, "name", step->name);
    json_add_text(json, "probe", step->probe);
    json_add_text(json, "state", step_state_names[step->state]);
    add_verdict(json, step->verdict);
    json_add_text(json, "reason", step->reason);
    json_add_integer(json, "rows", step->rows);
    if (step->sensitivity > 0)
        json_add_number(json, "sensitivity", step->sensitivity);
    json_add_if_true(json, "by_baseline", step->by_baseline);
    add_reference(json, "env", step->env, NULL);
    add_reference(json, "figures", step->figures, json_array);
    add_reference(json, "units", step->units, json_object);
    return json;
}

struct step_result step_result_from_json(const cJSON *json)
{
    return (struct step_result){
        .name = json_dup_text(json, "name"),
        .probe = json_dup_text(json, "probe"),
        .state = json_choice(json, "state", step_state_names, STEP_PENDING),
        .verdict = json_choice(json, "verdict", verdict_names, VERDICT_NONE),
        .reason = json_dup_text(json, "reason"),
        .rows = json_integer(json, "rows", 0),
        .sensitivity = json_number(json, "sensitivity", 0),
        .by_baseline = json_flag(json, "by_baseline"),
        .figures = copy_if(cJSON_IsArray, json_get(json, "figures")),
        .units = copy_if(cJSON_IsObject, json_get(json, "units")),
        .env = copy_if(cJSON_IsObject, json_get(json, "env")),
    };
}

struct step_result step_result_copy(const struct step_result *step)
{
    struct step_result copy = *step;
    copy.name = text_dup(step->name);
    copy.probe = text_dup(step->probe);
    copy.reason = text_dup(step->reason);
    copy.figures = copy_if(cJSON_IsArray, step->figures);
    copy.units = copy_if(cJSON_IsObject, step->units);
    copy.env = copy_if(cJSON_IsObject, step->env);
    return copy;
}

void step_result_free(struct step_result *step)
{
    free(step->name);
    free(step->probe);
    free(step->reason);
    cJSON_Delete(step->figures);
    cJSON_Delete(step->units);
    cJSON_Delete(step->env);
}

static void write_progress(cJSON *json, const struct run_progress *progress)
{
    json_add_text(json, "step", progress->step);
    json_add_integer(json, "step_index", progress->step_index);
    json_add_integer(json, "step_count", progress->step_count);
    json_add_integer(json, "round", progress->round);
    json_add_integer(json, "round_count", progress->round_count);
    json_add_text(json, "purpose", progress->purpose);
    json_add_flag(json, "diagnosing", progress->diagnosing);
    json_add_number(json, "fraction", progress->fraction);
    json_add_number(json, "elapsed", progress->elapsed);
    json_add_number(json, "step_elapsed", progress->step_elapsed);
}

static struct run_progress read_progress(const cJSON *json)
{
    return (struct run_progress){
        .step = json_dup_text(json, "step"),
        .step_index = json_int(json, "step_index", 0),
        .step_count = json_int(json, "step_count", 0),
        .round = json_int(json, "round", 0),
        .round_count = json_int(json, "round_count", 1),
        .purpose = json_dup_text(json, "purpose"),
        .diagnosing = json_flag(json, "diagnosing"),
        .fraction = json_number(json, "fraction", 0),
        .elapsed = json_number(json, "elapsed", 0),
        .step_elapsed = json_number(json, "step_elapsed", 0),
    };
}

int result_check_labels(const char *cluster, const char *note, struct error *err)
{
    if (cluster && strlen(cluster) > LONGEST_CLUSTER_NAME)
        return error_set(err, "the cluster's name is longer than %d bytes", LONGEST_CLUSTER_NAME);
    if (note && strlen(note) > LONGEST_NOTE)
        return error_set(err, "the note is longer than %d bytes", LONGEST_NOTE);
    return 0;
}

cJSON *result_summary(const struct result *result)
{
    cJSON *json = json_object();
    json_add_text(json, "run", result->run);
    json_add_text(json, "pool", result->pool);
    json_add_known_text(json, "job", result->job);
    json_add_text(json, "state", result_state_names[result->state]);
    add_verdict(json, result->verdict);
    json_add_text(json, "started", result->started);
    json_add_text(json, "ended", result->ended);
    json_add_text(json, "backend", result->backend);
    json_add_integer(json, "world_size", result->world_size);
    hostlist_to_json(json, "tested", &result->tested);
    hostlist_to_json(json, "exclude", &result->exclude);
    hostlist_to_json(json, "avoid", &result->avoid);
    json_add(json, "findings", findings_to_json(&result->findings));
    json_add_text(json, "plan", json_text(result->plan, "name", NULL));
    if (result->injected_count > 0)
        json_add_flag(json, "drill", true);
    return json;
}

cJSON *result_to_json(const struct result *result)
{
    return result_complete_summary(result, result_summary(result));
}

cJSON *result_complete_summary(const struct result *result, cJSON *summary)
{
    cJSON *json = json_object();
    json_add_integer(json, "format", RESULT_FORMAT);
    json_add_text(json, "version", result->version ? result->version : PGSTORE_VERSION);
    cJSON_DeleteItemFromObjectCaseSensitive(summary, "plan");
    for (cJSON *field; (field = cJSON_DetachItemFromArray(summary, 0));)
        json_add(json, field->string, field);
    cJSON_Delete(summary);
    json_add_text(json, "reason", result->reason);
    json_add_text(json, "command", result->command);
    json_add_known_text(json, "cluster", result->cluster);
    json_add_known_text(json, "note", result->note);
    hostlist_to_json(json, "untested", &result->untested);
    if (result->tested_ranks >= 0)
        json_add_integer(json, "tested_ranks", result->tested_ranks);
    json_add_known_text(json, "baseline", result->baseline);
    cJSON *list = json_add_array(json, "steps");
    for (size_t i = 0; i < result->step_count; i++)
        json_add(list, NULL, step_result_to_json(&result->steps[i]));
    list = json_add_array(json, "injected");
    for (size_t i = 0; i < result->injected_count; i++) {
        cJSON *entry = json_add_object(list, NULL);
        json_add_text(entry, "host", result->injected[i].host);
        json_add_text(entry, "fault", result->injected[i].fault);
    }
    if (result->progress.step)
        write_progress(json_add_object(json, "progress"), &result->progress);
    if (result->watch)
        json_add(json, "watch", job_figures_to_json(result->watch));
    add_reference(json, "plan", result->plan, NULL);
    add_reference(json, "inventory", result->inventory, json_array);
    add_reference(json, "workers", result->workers, NULL);
    return json;
}

struct result result_from_json(const cJSON *json)
{
    struct result result = {
        .version = json_dup_text(json, "version"),
        .run = json_dup_text(json, "run"),
        .pool = json_dup_text(json, "pool"),
        .command = json_dup_text(json, "command"),
        .state = json_choice(json, "state", result_state_names, RESULT_IDLE),
        .reason = json_dup_text(json, "reason"),
        .started = json_dup_text(json, "started"),
        .ended = json_dup_text(json, "ended"),
        .backend = json_dup_text(json, "backend"),
        .world_size = json_int(json, "world_size", 0),
        .tested_ranks = json_int(json, "tested_ranks", -1),
        .verdict = json_choice(json, "verdict", verdict_names, VERDICT_NONE),
        .cluster = json_dup_text(json, "cluster"),
        .note = json_dup_text(json, "note"),
        .baseline = json_dup_text(json, "baseline"),
        .progress = read_progress(json_get(json, "progress")),
        .job = json_dup_text(json, "job"),
        .watch = job_figures_from_json(json_get(json, "watch")),
        .plan = copy_if(cJSON_IsObject, json_get(json, "plan")),
        .inventory = copy_if(cJSON_IsArray, json_get(json, "inventory")),
        .workers = copy_if(cJSON_IsArray, json_get(json, "workers")),
    };
    hostlist_from_json(json, "tested", &result.tested);
    hostlist_from_json(json, "untested", &result.untested);
    hostlist_from_json(json, "exclude", &result.exclude);
    hostlist_from_json(json, json_get(json, "avoid") ? "avoid" : "exclude", &result.avoid);
    findings_from_json(&result.findings, json_get(json, "findings"));
    const cJSON *item;
    cJSON_ArrayForEach(item, json_get(json, "steps"))
        *ARRAY_PUSH(result.steps, result.step_count) = step_result_from_json(item);
    cJSON_ArrayForEach(item, json_get(json, "injected"))
        *ARRAY_PUSH(result.injected, result.injected_count) =
            (struct injected_fault){json_dup_text(item, "host"), json_dup_text(item, "fault")};
    return result;
}

void result_free(struct result *result)
{
    char *texts[] = {result->version, result->run,           result->pool,
                     result->command, result->reason,        result->started,
                     result->ended,   result->backend,       result->baseline,
                     result->job,     result->progress.step, result->progress.purpose,
                     result->cluster, result->note};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
    for (size_t i = 0; i < result->step_count; i++)
        step_result_free(&result->steps[i]);
    for (size_t i = 0; i < result->injected_count; i++) {
        free(result->injected[i].host);
        free(result->injected[i].fault);
    }
    free(result->steps);
    free(result->injected);
    strings_free(&result->tested);
    strings_free(&result->untested);
    strings_free(&result->exclude);
    strings_free(&result->avoid);
    findings_free(&result->findings);
    job_figures_destroy(result->watch);
    cJSON_Delete(result->plan);
    cJSON_Delete(result->inventory);
    cJSON_Delete(result->workers);
    *result = (struct result){0};
}

static bool accuses_any(const struct finding *finding, const struct map *hosts)
{
    for (size_t i = 0; i < finding->hosts.count; i++)
        if (map_get_text(hosts, finding->hosts.at[i]))
            return true;
    return false;
}

void result_narrow_summary(cJSON *summary, const struct strings *hosts, const char *uuid)
{
    struct map wanted = {0};
    for (size_t i = 0; i < hosts->count; i++)
        map_put_text(&wanted, hosts->at[i], hosts->at[i]);
    cJSON *kept = json_array();
    const cJSON *json;
    cJSON_ArrayForEach(json, json_get(summary, "findings")) {
        struct finding finding = finding_from_json(json);
        if (uuid ? finding_accuses(&finding, hosts->at[0], uuid) : accuses_any(&finding, &wanted))
            json_add(kept, NULL, json_copy(json));
        finding_free(&finding);
    }
    json_set(summary, "findings", kept);
    hostlist_to_json(summary, "host", hosts);
    map_clear(&wanted, NULL);
}

struct step_result *result_find_step(const struct result *result, const char *name)
{
    for (size_t i = 0; i < result->step_count; i++)
        if (streq(result->steps[i].name, name))
            return &result->steps[i];
    return NULL;
}

struct step_terms result_step_terms(const struct result *result, const struct step_result *step)
{
    struct step_terms terms = {step->probe ? catalog_find(step->probe) : NULL, .env = step->env};
    const cJSON *entry;
    cJSON_ArrayForEach(entry, json_get(result->plan, "steps"))
        if (streq(json_text(entry, "name", NULL), step->name))
            terms.params = entry;
    if (!terms.env)
        terms.env = json_get(terms.params, "env");
    return terms;
}
