#include "tests/sim/sim.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/model/verdict.h"
#include "proto/util/stats.h"

static const double NORMAL_BUSBW = 40;

struct sim *sim_create(int hosts, int ranks_per_host, uint64_t seed)
{
    struct sim *sim = xcalloc(1, sizeof *sim);
    size_t size = (size_t)hosts * (size_t)ranks_per_host;
    sim->random = seed;
    sim->ranks = xcalloc(size, sizeof *sim->ranks);
    for (int rank = 0; rank < (int)size; rank++) {
        char host[16];
        snprintf(host, sizeof host, "n%d", rank / ranks_per_host);
        cluster_add_rank(&sim->cluster, host, false);
        sim->ranks[rank].speed = 1;
    }
    sim->cluster.on_gpus = true;
    cluster_finish(&sim->cluster);
    return sim;
}

void sim_destroy(struct sim *sim)
{
    cluster_free(&sim->cluster);
    free(sim->ranks);
    free(sim->paths);
    free(sim);
}

void sim_set_host_speed(struct sim *sim, int host, double speed)
{
    const struct ranks *ranks = &sim->cluster.parts[host].ranks;
    for (size_t i = 0; i < ranks->count; i++)
        sim->ranks[ranks->at[i]].speed = speed;
}

struct sim_path *sim_add_path(struct sim *sim, int a, int b, double speed)
{
    struct sim_path *path = ARRAY_PUSH(sim->paths, sim->path_count);
    *path = (struct sim_path){a, b, speed};
    return path;
}

/* SplitMix64, in (0, 1). */
static double uniform(struct sim *sim)
{
    uint64_t bits = sim->random += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return ((double)((bits ^ (bits >> 31)) >> 11) + 0.5) / 0x1p53;
}

int sim_below(struct sim *sim, int limit)
{
    return (int)(uniform(sim) * limit) % limit;
}

double sim_normal(struct sim *sim)
{
    double radius = sqrt(-2 * log(uniform(sim)));
    return radius * cos(2 * M_PI * uniform(sim));
}

struct plan *sim_plan(const char *text)
{
    struct error err;
    cJSON *source = json_parse_relaxed(text, strlen(text), &err);
    struct plan *plan = source ? plan_from_json(source, &err) : NULL;
    cJSON_Delete(source);
    if (!plan) {
        fprintf(stderr, "%s\n", err.text);
        exit(EXIT_USAGE);
    }
    return plan;
}

/* What a task's ring is like. */
struct ring {
    double speed;
    bool corrupts, loses_a_rank;
};

static void cross_paths(const struct sim *sim, const char *probe, int a, int b, struct ring *ring)
{
    for (const struct sim_path *path = sim->paths; path < sim->paths + sim->path_count; path++) {
        if (!((path->a == a && path->b == b) || (path->a == b && path->b == a)) ||
            (path->probe && !streq(path->probe, probe)))
            continue;
        ring->speed = fmin(ring->speed, path->speed);
        ring->corrupts |= path->corrupts;
    }
}

/* Between hosts, a ring uses every rail that it has. */
static void cross_sides(const struct sim *sim, const struct ranks *ranks, struct ring *ring)
{
    const struct sim_rank *first_on_rail[MAX_RAILS] = {0};
    for (size_t i = 0; sim->rounds >= sim->sides_from && i < ranks->count; i++) {
        const struct sim_rank *rank = &sim->ranks[ranks->at[i]];
        const struct sim_rank **first = &first_on_rail[sim->cluster.ranks[ranks->at[i]].rail];
        *first = *first ? *first : rank;
        if ((*first)->side != rank->side && sim->sides_corrupt)
            ring->corrupts = true;
        else if ((*first)->side != rank->side)
            ring->speed = 0;
    }
}

/* `setting` is NAME or NAME=VALUE. */
static bool has_setting(const cJSON *env, const char *setting)
{
    size_t length = strcspn(setting, "=");
    char *name = xstrndup(setting, length);
    const char *value = json_text(env, name, NULL);
    free(name);
    return value && (!setting[length] || streq(value, setting + length + 1));
}

static struct ring form_ring(const struct sim *sim, const struct task_order *order)
{
    struct ring ring = {INFINITY};
    const struct ranks *ranks = &order->ranks;
    for (size_t i = 0; i < ranks->count; i++) {
        const struct sim_rank *rank = &sim->ranks[ranks->at[i]];
        bool begun = sim->rounds >= rank->from_round;
        int host = sim->cluster.ranks[ranks->at[i]].host;
        int next = sim->cluster.ranks[ranks->at[(i + 1) % ranks->count]].host;
        ring.speed = fmin(ring.speed, begun ? rank->speed : 1);
        if ((rank->needs && !has_setting(order->env, rank->needs)) ||
            (rank->hangs_on_rail && ranks->count == 2))
            ring.speed = 0;
        if (!rank->corrupts_in || streq(rank->corrupts_in, order->probe->name))
            ring.corrupts |= rank->corrupts || (rank->corrupts_net && host != next);
        ring.loses_a_rank |= begun && rank->fate != FATE_UNFINISHED;
        cross_paths(sim, order->probe->name, host, next, &ring);
    }
    if ((sim->needs && !has_setting(order->env, sim->needs)) ||
        sim->pause >= order->deadline.least ||
        (sim->rounds >= sim->outage_from && sim->rounds < sim->outage_until))
        ring.speed = 0;
    return ring;
}

static void send_rows(struct sim *sim, struct planner *planner, size_t task,
                      const struct task_order *order, const struct ring *ring)
{
    cJSON *row = json_object();
    if (streq(order->probe->name, "pairs")) {
        double noise = fmax(1 + sim->noise * sim_normal(sim), 0.05);
        json_add_number(row, "busbw", NORMAL_BUSBW * ring->speed * noise);
        json_add_number(row, "bytes", json_number(order->params, "bytes", 256 << 20));
        planner_row(planner, task, order->ranks.at[0], "pair", row);
    }
    for (size_t i = 0; order->probe->owed_table && i < order->ranks.count; i++)
        planner_row(planner, task, order->ranks.at[i], order->probe->owed_table, row);
    if (ring->corrupts) {
        json_add_text(row, "op", "all_reduce");
        json_add_text(row, "type", "float");
        json_add_integer(row, "iteration", 199);
        json_add_integer(row, "offset", 77);
        json_add_number(row, "expected", 6);
        json_add_number(row, "actual", 8);
        for (size_t i = 0; i < order->ranks.count; i++)
            planner_row(planner, task, order->ranks.at[i], "wrong", row);
    }
    cJSON_Delete(row);
}

static struct rank_outcome fail_rank(struct sim *sim, struct sim_rank *rank, bool refused)
{
    if (refused)
        return (struct rank_outcome){FATE_ERROR, "no algorithm/protocol available"};
    if (sim->rounds < rank->from_round)
        return (struct rank_outcome){FATE_UNFINISHED};
    struct rank_outcome outcome = {rank->fate, rank->reason, rank->code};
    if (rank->once)
        rank->fate = FATE_UNFINISHED;
    return outcome;
}

static bool crosses_uplinks(const struct sim *sim, const struct ranks *ranks, int leaf)
{
    size_t on_leaf = 0;
    for (size_t i = 0; i < ranks->count; i++)
        on_leaf += sim->ranks[ranks->at[i]].leaf == leaf;
    return on_leaf > 0 && on_leaf < ranks->count;
}

static void share_uplinks(struct sim *sim, const struct round *round, const struct ranks *ranks,
                          struct ring *ring)
{
    for (size_t i = 0; sim->uplinks && i < ranks->count; i++) {
        int leaf = sim->ranks[ranks->at[i]].leaf, tasks = 0;
        if (!crosses_uplinks(sim, ranks, leaf))
            return;
        for (size_t task = 0; task < round->task_count; task++)
            tasks += crosses_uplinks(sim, &round->tasks[task].ranks, leaf);
        double share = fmin(exp(sim->unfairness * sim_normal(sim)) / tasks, 1);
        ring->speed = fmin(ring->speed, sim->uplinks[leaf] * (tasks > 1 ? share : 1));
    }
}

static bool is_spared(const struct sim *sim, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (!sim->ranks[ranks->at[i]].spared)
            return false;
    return true;
}

/* What tasks that are slow anyway leave unused goes to the others. */
static double share_capacity(struct sim *sim, const struct round *round)
{
    struct samples wanted = {0};
    for (size_t task = 0; task < round->task_count; task++)
        if (!is_spared(sim, &round->tasks[task].ranks))
            samples_add(&wanted, form_ring(sim, &round->tasks[task]).speed);
    samples_sort(&wanted);
    double left = sim->capacity;
    size_t served = 0;
    while (served + 1 < wanted.count && wanted.at[served] < left / (double)(wanted.count - served))
        left -= wanted.at[served++];
    double share = left / (double)(wanted.count - served);
    samples_free(&wanted);
    return sim->unfairness > 0 && share < left
               ? fmin(share * exp(sim->unfairness * sim_normal(sim)), left)
               : share;
}

/* Returns how long it hung. */
static int64_t play_task(struct sim *sim, struct planner *planner, const struct round *round,
                         size_t task)
{
    const struct task_order *order = &round->tasks[task];
    for (size_t i = 0; order->fresh && i < order->ranks.count; i++)
        if (sim->ranks[order->ranks.at[i]].slow_once)
            sim->ranks[order->ranks.at[i]].speed = 1;
    struct ring ring = form_ring(sim, order);
    share_uplinks(sim, round, &order->ranks, &ring);
    if (sim->capacity > 0 && !is_spared(sim, &order->ranks))
        ring.speed = fmin(ring.speed, share_capacity(sim, round));
    if (sim->sides_spare == 0 || uniform(sim) > sim->sides_spare)
        cross_sides(sim, &order->ranks, &ring);
    bool refused = sim->refuses && has_setting(order->env, sim->refuses);
    bool crashes = sim->first_crashes && order->ranks.count > 1;
    bool errs = refused || crashes || ring.loses_a_rank, finishes = ring.speed > 0 && !errs;
    struct rank_outcome *ranks = xcalloc(order->ranks.count, sizeof *ranks);
    for (size_t i = 0; i < order->ranks.count; i++)
        ranks[i] = finishes ? (struct rank_outcome){FATE_FINISHED}
                            : fail_rank(sim, &sim->ranks[order->ranks.at[i]], refused);
    if (crashes)
        ranks[0] = (struct rank_outcome){FATE_DIED, .code = ERROR_CRASHED};
    if (finishes && !sim->mute)
        send_rows(sim, planner, task, order, &ring);
    struct task_outcome outcome = {finishes || errs ? 0 : order->deadline.least, ranks,
                                   .pause = sim->pause};
    planner_task_ended(planner, task, &outcome);
    free(ranks);
    return outcome.waited;
}

void sim_check_disjoint(const struct sim *sim, const struct round *round)
{
    bool *busy = xcalloc(sim->cluster.size, sizeof *busy);
    for (size_t task = 0; task < round->task_count; task++) {
        const struct ranks *ranks = &round->tasks[task].ranks;
        for (size_t i = 0; i < ranks->count; i++) {
            if (busy[ranks->at[i]]) {
                fprintf(stderr, "rank %d has two tasks in one round\n", ranks->at[i]);
                abort();
            }
            busy[ranks->at[i]] = true;
        }
    }
    free(busy);
}

void sim_play(struct sim *sim, struct planner *planner, const struct round *round)
{
    sim_check_disjoint(sim, round);
    int64_t longest = 0;
    for (size_t task = 0; task < round->task_count; task++) {
        int64_t waited = play_task(sim, planner, round, task);
        longest = MAX_OF(longest, waited);
    }
    sim->rounds++;
    sim->timeouts += longest > 0;
    sim->waited += longest;
}

cJSON *sim_result(const struct planner *planner)
{
    struct result result = {.state = RESULT_DONE};
    planner_describe(planner, &result);
    verdict_decide(&result, NULL);
    cJSON *borrowing = result_to_json(&result), *json = json_copy(borrowing);
    cJSON_Delete(borrowing);
    result_free(&result);
    return json;
}

static cJSON *list_workers(const struct cluster *cluster)
{
    cJSON *inventory = json_array();
    for (const struct part *host = cluster->parts; host < cluster->parts + cluster->host_count;
         host++) {
        cJSON *worker = json_add_object(inventory, NULL), *ranks = json_add_array(worker, "ranks");
        cJSON *devices = json_add_array(worker, "devices");
        json_add_text(worker, "host", host->name);
        for (size_t i = 0; i < host->ranks.count; i++) {
            json_add_integer(ranks, NULL, host->ranks.at[i]);
            json_add(devices, NULL, endpoint_to_json(&cluster->ranks[host->ranks.at[i]].endpoint));
        }
    }
    return inventory;
}

/* Long tables are kept as text until they are printed. */
static cJSON *print_and_parse(const cJSON *json)
{
    struct error err;
    struct buf text = {0};
    json_print(&text, json);
    cJSON *parsed = json_parse(text.data, text.length, &err);
    buf_free(&text);
    return parsed;
}

struct baseline *sim_accept(const struct sim *sim, const struct plan *plan, const cJSON *result)
{
    struct error err;
    cJSON *json = print_and_parse(result);
    json_set(json, "run", cJSON_CreateString("accepted"));
    json_set(json, "plan", plan_to_json(plan));
    json_set(json, "inventory", list_workers(&sim->cluster));
    struct result accepted = result_from_json(json);
    struct baseline *made = baseline_create(&accepted, &err);
    if (!made)
        abort();
    cJSON *sent = baseline_to_json(made);
    struct baseline *baseline = baseline_from_json(sent);
    cJSON_Delete(sent);
    cJSON_Delete(json);
    baseline_destroy(made);
    result_free(&accepted);
    return baseline;
}

cJSON *sim_run(struct sim *sim, const struct plan *plan)
{
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    planner_use_baseline(planner, sim->baseline);
    sim->waited = sim->rounds = sim->timeouts = 0;
    for (const struct round *round; (round = planner_next_round(planner));)
        sim_play(sim, planner, round);
    cJSON *result = sim_result(planner);
    planner_destroy(planner);
    return result;
}
