/* A result can be a hundred megabytes, and a request has room for half a million JSON values. So a
 * host's GPUs share one text for each test, "PLACE=SPEED PLACE=SPEED", which is read only when one
 * of them is asked for. A GPU's place is its PCI address, or else its position on its host. */
#include "proto/model/baseline.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/model/gpu_measurement.h"
#include "proto/model/host_specs.h"
#include "proto/model/part_speeds.h"

enum {
    /* What is beyond these is held against its class alone, or not at all. */
    MOST_GPU_BYTES = 8 << 20,
    MOST_CLASSES = 4096,
    BYTES_FOR_A_HOST = 128, /* charged beside its text, which bounds the JSON values too */
    PLACE_SIZE = 32,
};

/* Those of one test and build, which differ in their setup. Their texts are the figures'. */
struct setup_classes {
    struct class_speed *at;
    size_t count;
};

static char *class_key(const char *test, const char *build)
{
    return xasprintf("%s/%s", test, build);
}

static char *gpu_key(const char *test, const char *model, const char *host)
{
    return xasprintf("%s/%s/%s", test, model ? model : "", host);
}

static void name_place(char place[PLACE_SIZE], const char *pci, int position)
{
    if (pci && *pci && !strpbrk(pci, " ="))
        text_copy(place, PLACE_SIZE, pci);
    else
        snprintf(place, PLACE_SIZE, "%d", position);
}

static void index_classes(struct baseline_step *step, const cJSON *figures)
{
    const cJSON *figure;
    cJSON_ArrayForEach(figure, figures) {
        struct class_speed class;
        if (!class_speed_from_figure(figure, &class))
            continue;
        char *key = class_key(class.test, class.build);
        struct setup_classes *classes = map_ensure_text(&step->classes, key, sizeof *classes);
        if (classes->count < MOST_CLASSES)
            *ARRAY_PUSH(classes->at, classes->count) = class;
        free(key);
    }
}

/* Takes the result over. */
static struct baseline *index_result(struct result result)
{
    struct baseline *baseline = xcalloc(1, sizeof *baseline);
    baseline->result = result;
    baseline->steps = xcalloc(result.step_count, sizeof *baseline->steps);
    for (size_t i = 0; i < result.step_count; i++) {
        baseline->steps[i].run = result.run ? result.run : "?";
        index_classes(&baseline->steps[i], result.steps[i].figures);
    }
    return baseline;
}

static void copy_compared_columns(cJSON *copy, const struct table_spec *table, const cJSON *figure)
{
    json_add_text(copy, "table", table->name);
    for (const struct column_spec *column = table->columns; column->name; column++) {
        const cJSON *value = json_get(figure, column->name);
        if (value && column->flags & ~(unsigned)COLUMN_SHOWN)
            json_add(copy, column->name, json_copy(value));
    }
}

static bool is_needed(const struct table_spec *table)
{
    for (const struct column_spec *column = table->columns; column->name; column++)
        if (column->flags & COLUMN_CONDITION)
            return true;
    return table_is_compared(table);
}

static cJSON *trim_figures(const struct step_result *step, size_t *class_room)
{
    const struct probe_spec *probe = catalog_find(step->probe ? step->probe : "");
    cJSON *figures = json_array();
    if (!probe || step->verdict == VERDICT_INCONCLUSIVE)
        return figures;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        struct class_speed class;
        if (*class_room > 0 && class_speed_from_figure(figure, &class)) {
            class_speed_add_figure(figures, probe->name, &class);
            --*class_room;
        }
        for (const struct table_spec *table = probe->tables; table && table->name; table++)
            if (figure_is_of(figure, table->name) && is_needed(table))
                copy_compared_columns(json_add_object(figures, NULL), table, figure);
    }
    return figures;
}

static struct result trim_result(const struct result *accepted)
{
    struct host_specs hosts = host_specs_of(accepted);
    struct result result = {
        .run = text_dup(accepted->run),
        .inventory = host_specs_to_json(&hosts),
        .state = RESULT_DONE,
        .backend = text_dup(accepted->backend),
        .world_size = accepted->world_size,
        .tested_ranks = accepted->tested_ranks,
        .plan = accepted->plan ? json_copy(accepted->plan) : NULL,
    };
    host_specs_free(&hosts);
    /* An injected fault slows the parts that work with the faulty one too. */
    size_t class_room = accepted->injected_count > 0 ? 0 : MOST_CLASSES;
    strings_add_all(&result.tested, &accepted->tested);
    RESULT_FOREACH_STEP(step, accepted)
        *ARRAY_PUSH(result.steps, result.step_count) = (struct step_result){
            .name = text_dup(step->name),
            .probe = text_dup(step->probe),
            .state = step->state,
            .verdict = step->verdict,
            .figures = trim_figures(step, &class_room),
            .env = step->env ? json_copy(step->env) : NULL,
        };
    return result;
}

/* A fault of one GPU may be that of its host's cooling or power, so none of them counts. */
static struct map find_faulty_hosts(const struct findings *findings)
{
    struct map hosts = {0};
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        bool of_speed = finding->kind == FINDING_UNDERSPEED || finding->kind == FINDING_SLOW_GPU ||
                        finding->kind == FINDING_SLOW_HOST;
        if (finding->severity == SEVERITY_NOTE || (finding->scope != SCOPE_HOST && !of_speed))
            continue;
        for (size_t j = 0; j < finding->hosts.count; j++)
            map_put_text(&hosts, finding->hosts.at[j], finding->hosts.at[j]);
    }
    return hosts;
}

/* Returns how many bytes that took. */
static size_t add_gpu(struct baseline_step *step, const struct part_speed *gpu)
{
    char place[PLACE_SIZE], *key = gpu_key(gpu->test, gpu->model, gpu->host);
    name_place(place, gpu->pci, gpu->position);
    char *others = map_get_text(&step->gpus, key);
    char *text =
        xasprintf("%s%s%s=%.4g", others ? others : "", others ? " " : "", place, gpu->speed);
    size_t bytes =
        others ? strlen(text) - strlen(others) : strlen(text) + strlen(key) + BYTES_FOR_A_HOST;
    free(map_put_text(&step->gpus, key, text));
    free(key);
    return bytes;
}

static void add_gpus(struct baseline *baseline, const struct result *accepted)
{
    struct part_speeds speeds = part_speeds_of(accepted);
    struct map faulty = find_faulty_hosts(&accepted->findings);
    for (size_t i = 0, bytes = 0; i < speeds.count && bytes < MOST_GPU_BYTES; i++) {
        const struct part_speed *gpu = &speeds.at[i];
        struct baseline_step *step = &baseline->steps[gpu->step];
        int test = name_index(gpu_test_names, gpu->test);
        if (test >= 0 && test < GPU_TEST_PEER && !gpu->shared && map_count(&step->classes) > 0 &&
            !map_get_text(&faulty, gpu->host))
            bytes += add_gpu(step, gpu);
    }
    map_clear(&faulty, NULL);
    part_speeds_free(&speeds);
}

static int check_accepted(const struct result *accepted, struct error *err)
{
    const char *run = accepted->run ? accepted->run : "?";
    if (accepted->job)
        return error_set(err,
                         "run %s is the watched job %s, whose speeds depend on its own work; only "
                         "runs of a plan can be compared",
                         run, accepted->job);
    if (accepted->state != RESULT_DONE)
        return error_set(err, "run %s has not ended", run);
    RESULT_FOREACH_STEP(step, accepted)
        if (step->state == STEP_DONE && step->verdict != VERDICT_INCONCLUSIVE &&
            step->verdict != VERDICT_SKIPPED)
            return 0;
    return error_set(err, "run %s finished no step", run);
}

struct baseline *baseline_create(const struct result *accepted, struct error *err)
{
    if (check_accepted(accepted, err) < 0)
        return NULL;
    struct baseline *baseline = index_result(trim_result(accepted));
    add_gpus(baseline, accepted);
    return baseline;
}

struct baseline *baseline_from_json(const cJSON *json)
{
    struct baseline *baseline = index_result(result_from_json(json));
    struct baseline_step *step = baseline->steps;
    const cJSON *entry, *host;
    cJSON_ArrayForEach(entry, json_get(json, "steps")) {
        cJSON_ArrayForEach(host, json_get(entry, "gpus"))
            if (host->string && cJSON_IsString(host))
                free(map_put_text(&step->gpus, host->string, xstrdup(host->valuestring)));
        step++;
    }
    return baseline;
}

cJSON *baseline_to_json(const struct baseline *baseline)
{
    cJSON *borrowing = result_to_json(&baseline->result), *json = json_copy(borrowing), *entry;
    cJSON_Delete(borrowing);
    const struct baseline_step *step = baseline->steps;
    cJSON_ArrayForEach(entry, json_get(json, "steps")) {
        cJSON *gpus = json_add_object(entry, "gpus");
        MAP_FOREACH(host, &step->gpus)
            json_add_text(gpus, map_key(host, NULL), map_value(host));
        step++;
    }
    return json;
}

static void destroy_classes(void *value)
{
    struct setup_classes *classes = value;
    free(classes->at);
    free(classes);
}

void baseline_destroy(struct baseline *baseline)
{
    if (!baseline)
        return;
    for (size_t i = 0; i < baseline->result.step_count; i++) {
        map_clear(&baseline->steps[i].classes, destroy_classes);
        map_clear(&baseline->steps[i].gpus, free);
    }
    free(baseline->steps);
    result_free(&baseline->result);
    free(baseline);
}

const struct baseline_step *baseline_find_step(const struct baseline *baseline, const char *name,
                                               const struct step_terms *terms)
{
    const struct baseline_step *found = NULL;
    for (size_t i = 0; baseline && i < baseline->result.step_count; i++) {
        const struct step_result *step = &baseline->result.steps[i];
        if (map_count(&baseline->steps[i].classes) == 0 || (found && !streq(step->name, name)))
            continue;
        struct step_terms accepted = result_step_terms(&baseline->result, step);
        /* A plan's variables tune NCCL, so among a GPU's own tests they are part of the build of
         * the one that uses it. */
        if (accepted.probe && accepted.probe->strategy == STRATEGY_EACH)
            accepted.env = terms->env;
        if (steps_alike(&accepted, terms, NULL))
            found = &baseline->steps[i];
    }
    return found;
}

const struct class_speed *baseline_find_class(const struct baseline_step *step, const char *test,
                                              const char *build, const char *setup)
{
    if (!step)
        return NULL;
    char *key = class_key(test, build);
    const struct setup_classes *classes = map_get_text(&step->classes, key);
    const struct class_speed *largest = NULL;
    free(key);
    for (size_t i = 0; classes && i < classes->count; i++) {
        if (streq(classes->at[i].setup, setup))
            return &classes->at[i];
        if (!largest || classes->at[i].count > largest->count)
            largest = &classes->at[i];
    }
    return largest;
}

double baseline_gpu_speed(const struct baseline_step *step, const char *test, const char *model,
                          const struct cluster_rank *rank)
{
    char place[PLACE_SIZE], *key = gpu_key(test, model, rank->endpoint.host);
    const char *text = map_get_text(&step->gpus, key);
    free(key);
    name_place(place, rank->endpoint.pci, rank->position);
    for (size_t length = strlen(place); text; text = strchr(text, ' ')) {
        text += *text == ' ';
        if (strncmp(text, place, length) != 0 || text[length] != '=')
            continue;
        double speed = strtod(text + length + 1, NULL);
        return isnormal(speed) && speed > 0 ? speed : 0;
    }
    return 0;
}
