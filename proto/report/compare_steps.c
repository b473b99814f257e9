/* Steps are matched by what they test, and the name only decides among several that are alike.
 *
 * The plan's own variables, as from --env, say how the site is set up and not what a step tests, so
 * they are no part of the steps' terms. */
#include "proto/report/compare_steps.h"

#include <math.h>
#include <stdlib.h>

#include "proto/model/gpu_measurement.h"
#include "proto/plan/likeness.h"
#include "proto/report/describe.h"

/* Where pairs that cross the fabric get less than this, their median depends on how many do. */
static const double EVEN_FABRIC = 0.9, LIKE_SIZE = 0.75;

/* Limits, since a baseline comes from a client and may hold anything. */
enum {
    MOST_STEPS = 1024,
    MOST_VARIABLES = 256,
};

static cJSON *read_plan_env(const struct result *result)
{
    cJSON *env = json_object();
    const cJSON *variable;
    size_t count = 0;
    cJSON_ArrayForEach(variable, json_get(result->plan, "env"))
        if (variable->string && cJSON_IsString(variable) && count++ < MOST_VARIABLES)
            json_set(env, variable->string, json_copy(variable));
    return env;
}

struct compared_run compared_run_open(const struct result *result)
{
    return (struct compared_run){result, host_specs_of(result), read_plan_env(result)};
}

void compared_run_close(struct compared_run *run)
{
    host_specs_free(&run->hosts);
    cJSON_Delete(run->env);
    run->env = NULL;
}

struct timed_step {
    const struct step_result *step;
    struct step_terms terms;
    cJSON *own_env;
    struct buf signature;
    struct timed_step *match;
};

struct timed_steps {
    struct timed_step *at;
    size_t count;
};

static bool measures_speed(const struct probe_spec *probe)
{
    for (const struct table_spec *table = probe->tables; table && table->name; table++)
        if (table_is_compared(table))
            return true;
    return false;
}

static struct timed_steps list_timed_steps(const struct compared_run *run)
{
    struct timed_steps list = {0};
    for (size_t i = 0; i < MIN_OF(run->result->step_count, MOST_STEPS); i++) {
        const struct step_result *step = &run->result->steps[i];
        struct step_terms terms = result_step_terms(run->result, step);
        if (!terms.probe || !measures_speed(terms.probe) || step->verdict == VERDICT_SKIPPED)
            continue;
        cJSON *own_env = terms.env ? json_copy(terms.env) : json_object();
        const cJSON *common;
        cJSON_ArrayForEach(common, run->env)
            if (streq(json_text(own_env, common->string, NULL), common->valuestring))
                cJSON_DeleteItemFromObjectCaseSensitive(own_env, common->string);
        terms.env = own_env;
        struct timed_step *timed = ARRAY_PUSH(list.at, list.count);
        *timed = (struct timed_step){step, terms, own_env};
        step_signature(&timed->signature, &terms);
    }
    return list;
}

static void free_timed_steps(struct timed_steps *list)
{
    for (size_t i = 0; i < list->count; i++) {
        cJSON_Delete(list->at[i].own_env);
        buf_free(&list->at[i].signature);
    }
    free(list->at);
}

/* From the best. NAMESAKE and SAME_PROBE are not compared: they only choose the step whose
 * differences are reported. */
enum kinship {
    ALIKE_AND_NAMESAKE,
    ALIKE,
    NAMESAKE,
    SAME_PROBE,
    UNRELATED,
};

static enum kinship kinship_of(const struct timed_step *a, const struct timed_step *b)
{
    bool namesake = streq(a->step->name, b->step->name);
    if (streq(a->signature.data, b->signature.data))
        return namesake ? ALIKE_AND_NAMESAKE : ALIKE;
    if (namesake)
        return NAMESAKE;
    return a->terms.probe == b->terms.probe ? SAME_PROBE : UNRELATED;
}

static void pair_up(const struct timed_steps *before, const struct timed_steps *after)
{
    for (enum kinship kinship = 0; kinship < UNRELATED; kinship++)
        for (size_t i = 0; i < after->count; i++)
            for (size_t j = 0; !after->at[i].match && j < before->count; j++)
                if (!before->at[j].match && kinship_of(&before->at[j], &after->at[i]) == kinship) {
                    after->at[i].match = &before->at[j];
                    before->at[j].match = &after->at[i];
                }
}

static void take_match(struct step_matching *matching, const struct timed_step *later)
{
    const struct timed_step *earlier = later->match;
    struct strings differences = {0};
    struct buf text = {0};
    if (!earlier) {
        step_matching_leave_out(matching, later->step, "only the later run has it");
    } else if (steps_alike(&earlier->terms, &later->terms, &differences)) {
        *ARRAY_PUSH(matching->pairs, matching->pair_count) =
            (struct step_pair){earlier->step, later->step, later->terms.probe};
    } else {
        for (size_t i = 0; i < differences.count; i++)
            buf_printf(&text, "%s%s", i ? "; " : "", differences.at[i]);
        step_matching_leave_out(matching, later->step, "unlike the earlier %s (%s)",
                                known_or(earlier->step->name, "step"), buf_text(&text));
    }
    strings_free(&differences);
    buf_free(&text);
}

static bool has_like_gpus(const struct host_spec *a, const struct host_spec *b)
{
    return a->ranks == b->ranks && a->shares_gpus == b->shares_gpus &&
           (!a->model || !b->model || streq(a->model, b->model));
}

static bool has_like_ports(const struct host_spec *a, const struct host_spec *b)
{
    return !a->ports_listed || !b->ports_listed ||
           fabs(host_spec_port_rate(a) - host_spec_port_rate(b)) < 1;
}

/* The kind of host that more than half are, and so the one that medians describe; else NULL. */
static const struct host_spec *typical_host(const struct host_specs *specs)
{
    size_t like = 0;
    for (size_t i = 0; i < specs->count; i++)
        if (has_like_gpus(specs->at[0], specs->at[i]) && has_like_ports(specs->at[0], specs->at[i]))
            like += specs->at[i]->hosts.count;
    return 2 * like > map_count(&specs->by_host) ? specs->at[0] : NULL;
}

static size_t count_hosts(const struct compared_run *run)
{
    return MAX_OF(map_count(&run->hosts.by_host),
                  run->result->tested.count + run->result->untested.count);
}

static bool is_uneven(const struct result *result)
{
    const cJSON *figure;
    RESULT_FOREACH_STEP(step, result)
        cJSON_ArrayForEach(figure, step->figures)
            if (json_get(figure, "tier") && json_number(figure, "ratio", 1) < EVEN_FABRIC)
                return true;
    return false;
}

static void find_obstacles(struct step_matching *matching, const struct compared_run *before,
                           const struct compared_run *after)
{
    const struct host_spec *a = typical_host(&before->hosts), *b = typical_host(&after->hosts);
    int old_size = before->result->world_size, size = after->result->world_size;
    size_t old_hosts = count_hosts(before), hosts = count_hosts(after);
    char **obstacles = matching->obstacles;
    if (a && b && a->shares_gpus != b->shares_gpus) {
        for (enum figure_reach reach = 0; reach < REACH_COUNT; reach++)
            obstacles[reach] = xstrdup("ranks shared a GPU in only one of the runs");
        return;
    }
    if (old_size == size && (old_hosts == hosts || !old_hosts || !hosts))
        return;
    obstacles[REACH_RUN] =
        xasprintf("it depends on the size: %d ranks on %zu host%s, then %d on %zu", old_size,
                  old_hosts, old_hosts == 1 ? "" : "s", size, hosts);
    if (!a || !b || !has_like_gpus(a, b))
        obstacles[REACH_HOST] = xstrdup("the runs differ in their hosts' ranks or GPUs");
    if (obstacles[REACH_HOST])
        obstacles[REACH_PAIR] = xstrdup(obstacles[REACH_HOST]);
    else if (!has_like_ports(a, b))
        obstacles[REACH_PAIR] = xstrdup("the runs differ in their hosts' RDMA ports");
    else if ((double)MIN_OF(old_hosts, hosts) < LIKE_SIZE * (double)MAX_OF(old_hosts, hosts) &&
             (is_uneven(before->result) || is_uneven(after->result)))
        obstacles[REACH_PAIR] = xasprintf(
            "on an uneven fabric it depends on the size: %zu hosts, then %zu", old_hosts, hosts);
}

struct step_matching step_matching_make(const struct compared_run *before,
                                        const struct compared_run *after)
{
    struct step_matching matching = {0};
    struct timed_steps earlier = list_timed_steps(before), later = list_timed_steps(after);
    find_obstacles(&matching, before, after);
    pair_up(&earlier, &later);
    for (size_t i = 0; i < later.count; i++)
        take_match(&matching, &later.at[i]);
    for (size_t i = 0; i < earlier.count; i++)
        if (!earlier.at[i].match)
            *ARRAY_PUSH(matching.left_out, matching.left_out_count) =
                (struct left_out){known_or(earlier.at[i].step->name, ""), NULL,
                                  xstrdup("only the earlier run has it")};
    free_timed_steps(&earlier);
    free_timed_steps(&later);
    return matching;
}

void step_matching_leave_out(struct step_matching *matching, const struct step_result *step,
                             const char *format, ...)
{
    struct buf why = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&why, format, arguments);
    va_end(arguments);
    *ARRAY_PUSH(matching->left_out, matching->left_out_count) =
        (struct left_out){known_or(step->name, ""), step, buf_take(&why)};
}

void step_matching_free(struct step_matching *matching)
{
    for (size_t i = 0; i < matching->left_out_count; i++)
        free(matching->left_out[i].why);
    for (enum figure_reach reach = 0; reach < REACH_COUNT; reach++)
        free(matching->obstacles[reach]);
    free(matching->left_out);
    free(matching->pairs);
    *matching = (struct step_matching){0};
}

enum figure_reach figure_reach_of(const struct probe_spec *probe, const char *test)
{
    if (probe->strategy == STRATEGY_PAIRS)
        return REACH_PAIR;
    if (!probe->tests_gpus)
        return REACH_RUN;
    if (name_index(gpu_test_names, known_or(test, "")) < GPU_TEST_PEER)
        return REACH_GPU;
    return probe->tests_links ? REACH_HOST : REACH_RUN;
}
