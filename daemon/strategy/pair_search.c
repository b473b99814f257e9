#include "daemon/strategy/pair_search.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"
#include "daemon/strategy/workarounds.h"
#include "proto/plan/probes/specs.h"
#include "proto/util/clock.h"

enum {
    MAX_RAIL_ROUNDS = 12,
    ROUNDS_TO_SUSPECT_SETTINGS = 2,
    SMALL_PAIR_BYTES = 1 << 20,
};

#define SHORTEST_REPLAY SECONDS(2)
#define LONGEST_REPLAY SECONDS(60)
static const double RETEST_SECONDS = 0.02;

void pair_search_use_pair_test(struct step_run *step)
{
    const struct cluster *cluster = step->run->cluster;
    struct round *round = &step->round;
    /* Between two hosts NCCL would choose a tree, whose bandwidth says little of the wire. */
    if (step->step->probe->strategy == STRATEGY_PAIRS && cluster->on_gpus &&
        !json_get(round->terms.env, "NCCL_ALGO"))
        json_add_text(round->terms.env, "NCCL_ALGO", "Ring");
    round_use_probe(round, &pairs_spec);

    /* The probe's default is meant to fill NVLink, and would only waste a shared GPU's memory. */
    bool small = !cluster->on_gpus;
    for (size_t rank = 0; rank < cluster->size && !small; rank++)
        small = cluster->ranks[rank].shares_gpu;
    if (small && !json_get(round->terms.params, "bytes"))
        round_set_number(round, "bytes", SMALL_PAIR_BYTES);
}

void pair_search_use_retest(struct step_run *step, bool own_probe)
{
    struct round *round = &step->round;
    round->terms.patience = PATIENCE_RETEST;
    if (!own_probe || step->step->probe->strategy == STRATEGY_PAIRS)
        pair_search_use_pair_test(step);
    if (own_probe)
        round->terms.long_enough = MIN_OF(2 * step->longest_task + SHORTEST_REPLAY, LONGEST_REPLAY);
    else if (step->step->probe->strategy != STRATEGY_PAIRS)
        round_set_number(round, "duration", RETEST_SECONDS);
}

static int unit_on_host(const struct pair_search *search, const struct pair_table *table, int host)
{
    for (int unit = 0; unit < table->record.unit_count; unit++)
        if (search->evidence.cluster->ranks[table->units[unit].at[0]].host == host)
            return unit;
    return -1;
}

/* Testing them again would cost two deadlines each, and tell nothing new. */
static void skip_broken_paths(const struct pair_search *search, struct pair_table *table)
{
    const struct participants *participants = search->participants;
    for (size_t i = 0; i < participants->avoided_link_count; i++) {
        int a = unit_on_host(search, table, participants->avoided_links[i].a);
        int b = unit_on_host(search, table, participants->avoided_links[i].b);
        if (a >= 0 && b >= 0)
            pair_log_skip(&table->record, a, b);
    }
}

static void start_table(const struct pair_search *search, struct pair_table *table, size_t units)
{
    pair_log_init(&table->record, (int)units);
    /* Ranks without GPUs compete for cores with whatever else runs. */
    table->record.noisy = !search->evidence.cluster->on_gpus;
    table->record.outages = !search->evidence.wrong_data;
    skip_broken_paths(search, table);
}

static void units_from_ranks(struct pair_table *table, const struct ranks *ranks)
{
    table->units = xcalloc(ranks->count, sizeof *table->units);
    for (size_t i = 0; i < ranks->count; i++)
        ranks_add(&table->units[i], ranks->at[i]);
}

/* In the order of their ranks, which is the order of a ring. Speeds can be compared only between
 * equals, so in a timed search every host brings as many ranks as the smallest has. */
static size_t units_from_hosts(struct pair_evidence *evidence)
{
    struct ranks *units = NULL;
    size_t count = 0, smallest = SIZE_MAX;
    bool *seen = xcalloc(evidence->cluster->host_count, sizeof *seen);
    for (size_t i = 0; i < evidence->ranks.count; i++) {
        int host = evidence->cluster->ranks[evidence->ranks.at[i]].host;
        if (seen[host])
            continue;
        seen[host] = true;
        struct ranks *unit = ARRAY_PUSH(units, count);
        cluster_ranks_on(evidence->cluster, host, &evidence->ranks, unit);
        smallest = MIN_OF(smallest, unit->count);
    }
    for (size_t i = 0; evidence->timed && i < count; i++)
        units[i].count = smallest;
    free(seen);
    evidence->whole.units = units;
    return count;
}

struct pair_search *pair_search_create(const struct participants *participants, enum search_aim aim,
                                       enum coverage coverage)
{
    const struct cluster *cluster = participants->cluster;
    struct pair_search *search = xcalloc(1, sizeof *search);
    struct pair_evidence *evidence = &search->evidence;
    search->participants = participants;
    *evidence =
        (struct pair_evidence){cluster, .wrong_data = aim == AIM_CORRUPTION, .whole.rail = NO_RAIL};
    participants_list(participants, &evidence->ranks);
    evidence->timed = aim == AIM_HEALTH && !cluster_time_slices(cluster, &evidence->ranks);
    if (aim == AIM_HEALTH && !evidence->timed && coverage == COVER_NEIGHBOURS)
        coverage = COVER_UNITS;

    /* Two hosts cannot be told apart, but their ranks can. Only their speed is of interest. */
    size_t hosts = cluster_count_hosts(cluster, &evidence->ranks), units = evidence->ranks.count;
    evidence->by_host = hosts > 2 || (hosts == 2 && (aim == AIM_HEALTH || units == 2));
    if (evidence->by_host)
        units = units_from_hosts(evidence);
    else
        units_from_ranks(&evidence->whole, &evidence->ranks);
    start_table(search, &evidence->whole, units);
    search->whole = (struct pairing){&evidence->whole.record, coverage, evidence->timed};
    return search;
}

void pair_search_destroy(struct pair_search *search)
{
    if (!search)
        return;
    pairing_free(&search->whole);
    for (size_t i = 0; i < search->evidence.rail_count; i++)
        pairing_free(&search->rails[i]);
    pair_evidence_free(&search->evidence);
    ranks_free(&search->to_narrow);
    free(search->rails);
    free(search->tasks);
    free(search);
}

void pair_search_recall_failure(struct pair_search *search, const struct ranks *ranks)
{
    struct pair_table *whole = &search->evidence.whole;
    int ends[2], count = 0;
    assert(whole->record.round <= 1 && search->stage == SEARCH_WHOLE);
    for (int unit = 0; unit < whole->record.unit_count; unit++) {
        if (!ranks_overlap(&whole->units[unit], ranks))
            continue;
        if (count == 2)
            return;
        ends[count++] = unit;
    }
    if (count < 2)
        return;
    whole->record.round = 1;
    pair_log_record(&whole->record, &(struct pair){ends[0], ends[1]}, false, 0);
}

bool pair_search_keeps_failing(const struct pair_search *search)
{
    const struct pair_log *record = &search->evidence.whole.record;
    return record->round >= ROUNDS_TO_SUSPECT_SETTINGS && pair_log_all_failed(record);
}

/* Ranks die in pair tests too, and are then named like any other. */
static void withdraw_set_aside(const struct pair_search *search, struct pair_table *table)
{
    for (int unit = 0; unit < table->record.unit_count; unit++)
        if (!participants_has_all(search->participants, &table->units[unit]))
            table->record.units[unit].withdrawn = true;
}

static bool is_retest(const struct pair_log *record, const struct pair *pair)
{
    const struct path *path = pair_log_path(record, pair->a, pair->b);
    return (path && path->failures > 0) || failure_fit_streak(record, pair->a) > 0 ||
           failure_fit_streak(record, pair->b) > 0;
}

/* Nothing is called broken that more time or another setting would get through. The test that
 * decides is given both, which saves a round for asking afterwards. */
static void ease_if_deciding(struct pair_task *task, struct round *round, struct task_order *order)
{
    if (!failure_fit_at_stake(&task->table->record, &task->pair))
        return;
    task->eased = order->experiment = true;
    order->patience = PATIENCE_DECIDING;
    cJSON *setting, *settings = workarounds_untried(order->env, true);
    cJSON_ArrayForEach(setting, settings)
        round_set_task_variable(round, order, setting->string, setting->valuestring);
    cJSON_Delete(settings);
}

static bool plan_table(struct pair_search *search, struct pairing *pairing,
                       struct pair_table *table, bool insist, struct round *round)
{
    if (!pairing_plan(pairing, &table->fit, insist))
        return false;
    for (const struct pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++) {
        *ARRAY_PUSH(search->tasks, search->task_count) = (struct pair_task){pairing, table, *pair};
        struct task_order *order = round_add(round, &table->units[pair->a], &table->units[pair->b]);
        order->fresh = pair->fresh;
        if (is_retest(&table->record, pair))
            order->patience = PATIENCE_RETEST;
        if (!search->evidence.wrong_data && order->patience == PATIENCE_RETEST)
            ease_if_deciding(&search->tasks[search->task_count - 1], round, order);
    }
    return true;
}

static bool plan_whole(struct pair_search *search, struct round *round)
{
    struct pair_table *whole = &search->evidence.whole;
    if (!plan_table(search, &search->whole, whole, false, round))
        return false;
    round->planned = pairing_coverage_rounds(&search->whole);
    int suspects = 0;
    for (int i = 0; i < whole->record.unit_count; i++)
        suspects += whole->record.units[i].health == HEALTH_SUSPECT ||
                    failure_fit_streak(&whole->record, i) > 0;
    bool eased = false;
    for (size_t i = 0; i < search->task_count; i++)
        eased |= search->tasks[i].eased;
    if (suspects > 0)
        round_explain(round, "retesting %d suspect%s%s", suspects, suspects == 1 ? "" : "s",
                      eased ? " with NCCL's safest settings, and waiting longer" : "");
    else
        round_explain(round, "testing pairs of %s", search->evidence.by_host ? "hosts" : "ranks");
    return true;
}

static void begin_narrowing(struct pair_search *search)
{
    const struct pair_table *whole = &search->evidence.whole;
    for (int i = 0; i < whole->record.unit_count; i++)
        if (whole->record.units[i].health == HEALTH_BROKEN && whole->units[i].count > 1)
            ranks_add_all(&search->to_narrow, &whole->units[i]);
    search->stage = SEARCH_NARROWING;
}

/* The rank of a working host on the same rail as `rank`, unless all are in `used`; else -1. */
static int working_partner(const struct pair_evidence *evidence, int rank, const struct ranks *used)
{
    const struct pair_log *record = &evidence->whole.record;
    const struct cluster_rank *ranks = evidence->cluster->ranks;
    for (int unit = 0; unit < record->unit_count; unit++) {
        const struct ranks *own = &evidence->whole.units[unit];
        if (!unit_active(&record->units[unit]) || record->units[unit].last_pass == 0)
            continue;
        for (size_t i = 0; i < own->count; i++)
            if (ranks[own->at[i]].rail == ranks[rank].rail && !ranks_contain(used, own->at[i]))
                return own->at[i];
    }
    return -1;
}

static bool plan_narrowing(struct pair_search *search, struct round *round)
{
    struct ranks used = {0};
    for (size_t i = 0; i < search->to_narrow.count; i++) {
        struct pair pair = {search->to_narrow.at[i]};
        pair.b = working_partner(&search->evidence, pair.a, &used);
        if (pair.b < 0 || !participants_has(search->participants, pair.a))
            continue;
        ranks_add(&used, pair.a);
        ranks_add(&used, pair.b);
        *ARRAY_PUSH(search->tasks, search->task_count) = (struct pair_task){.pair = pair};
        round_add(round, ONE_RANK(pair.a), ONE_RANK(pair.b))->patience = PATIENCE_RETEST;
    }
    ranks_remove_all(&search->to_narrow, &used);
    ranks_free(&used);
    round_explain(round, "testing the ranks of bad hosts one by one");
    return search->task_count > 0;
}

/* The ranks on `rail` of the hosts that work. Returns whether any host has so many. */
static bool collect_rail(const struct pair_search *search, size_t rail, struct ranks *ranks)
{
    const struct pair_table *whole = &search->evidence.whole;
    bool exists = false;
    for (int i = 0; i < whole->record.unit_count; i++) {
        const struct unit *unit = &whole->record.units[i];
        const struct ranks *own =
            &cluster_host_of(search->evidence.cluster, whole->units[i].at[0])->ranks;
        if (rail >= own->count || !unit_active(unit) || !unit->last_pass)
            continue;
        exists = true;
        if (participants_has(search->participants, own->at[rail]))
            ranks_add(ranks, own->at[rail]);
    }
    return exists;
}

static void begin_rails(struct pair_search *search)
{
    struct pair_evidence *evidence = &search->evidence;
    search->stage = SEARCH_RAILS;
    if (!evidence->timed || !evidence->by_host ||
        evidence->ranks.count == (size_t)evidence->whole.record.unit_count)
        return;
    struct ranks ranks = {0};
    for (size_t rail = 0; collect_rail(search, rail, &ranks); rail++) {
        if (ranks.count > 1) {
            struct pair_table *table = ARRAY_PUSH(evidence->rails, evidence->rail_count);
            table->rail = (int)rail;
            units_from_ranks(table, &ranks);
            start_table(search, table, ranks.count);
        }
        ranks_free(&ranks);
    }
    search->rails = xcalloc(evidence->rail_count, sizeof *search->rails);
    for (size_t i = 0; i < evidence->rail_count; i++)
        search->rails[i] = (struct pairing){&evidence->rails[i].record, COVER_NEIGHBOURS, true};
}

static bool rails_want_comparing(const struct pair_evidence *evidence)
{
    bool wanted = false;
    for (size_t i = 0; i < evidence->rail_count; i++) {
        const struct pair_table *rail = &evidence->rails[i];
        double deficit;
        if (rail->record.round >= MAX_RAIL_ROUNDS)
            return false;
        wanted |= rail->record.round < LEAST_RAIL_ROUNDS && rail->fit.count > 0;
        wanted |= pair_speeds_rail_health(evidence, rail, &deficit) == HEALTH_SUSPECT;
    }
    return wanted;
}

/* Rails share buses and switches, so while any is under test, all are. */
static bool plan_rails(struct pair_search *search, struct round *round)
{
    struct pair_evidence *evidence = &search->evidence;
    bool wanted = rails_want_comparing(evidence);
    for (size_t i = 0; i < evidence->rail_count; i++)
        wanted |= plan_table(search, &search->rails[i], &evidence->rails[i], false, round);
    for (size_t i = 0; wanted && i < evidence->rail_count; i++)
        if (search->rails[i].count == 0)
            plan_table(search, &search->rails[i], &evidence->rails[i], true, round);
    round_explain(round, "testing %zu rails", evidence->rail_count);
    return search->task_count > 0;
}

bool pair_search_plan(struct pair_search *search, struct round *round)
{
    assert(round->task_count == 0);
    search->task_count = 0;
    withdraw_set_aside(search, &search->evidence.whole);
    for (size_t i = 0; i < search->evidence.rail_count; i++)
        withdraw_set_aside(search, &search->evidence.rails[i]);

    if (search->stage == SEARCH_WHOLE && !plan_whole(search, round))
        begin_narrowing(search);
    if (search->stage == SEARCH_NARROWING && !plan_narrowing(search, round))
        begin_rails(search);
    return search->stage != SEARCH_RAILS || plan_rails(search, round);
}

static void review_task(struct pair_evidence *evidence, const struct pair_task *task,
                        const struct task_result *result)
{
    bool stalled = result->end == TASK_STALLED;
    bool failed = evidence->wrong_data ? result->wrong.row != NULL : stalled;
    if (!task->table) {
        if (failed)
            ranks_add(&evidence->failed_alone, task->pair.a);
        return;
    }
    struct pair_log *record = &task->table->record;
    /* A pair that hangs says nothing about data, however often it is tried. */
    if (stalled && !failed)
        record->units[task->pair.a].withdrawn = record->units[task->pair.b].withdrawn = true;
    else if (result->end != TASK_EXPLAINED)
        pair_log_record(record, &task->pair, !failed, result->busbw);
}

static void review_table(const struct pair_search *search, const struct pairing *pairing,
                         struct pair_table *table)
{
    withdraw_set_aside(search, table);
    failure_fit_review(&table->record);
    if (pairing_judges_speed(pairing))
        speed_fit_review(&table->fit, &table->record, pairing->coverage == COVER_ALL);
}

void pair_search_review(struct pair_search *search, const struct round *round)
{
    struct pair_evidence *evidence = &search->evidence;
    const struct pair_task *tasks = search->tasks;
    assert(round->task_count == search->task_count);
    for (size_t i = 0; i < search->task_count; i++) {
        const struct task_result *result = &round->results[i];
        /* To pass so, or to refuse the settings, says nothing about the pair as it is. */
        if (tasks[i].eased &&
            (result->end != TASK_STALLED || (result->found.count > 0 && !result->symptom.behind))) {
            pair_log_note_eased(&tasks[i].table->record, &tasks[i].pair);
            continue;
        }
        if (result->end == TASK_STALLED) {
            struct failed_pair *failed =
                ARRAY_PUSH(evidence->failed_pairs, evidence->failed_pair_count);
            ranks_add_all(&failed->ranks, &round->tasks[i].ranks);
            failed->symptom = symptom_copy(&result->symptom);
            failed->eased = tasks[i].eased;
        }
        review_task(evidence, &tasks[i], result);
    }
    for (size_t i = 0; i < search->task_count; i++)
        if (tasks[i].table && (i == 0 || tasks[i].table != tasks[i - 1].table))
            review_table(search, tasks[i].pairing, tasks[i].table);
}
