#include "daemon/strategy/pair_search.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"
#include "daemon/analysis/pair_split.h"
#include "daemon/strategy/host_alone.h"
#include "daemon/strategy/pair_units.h"
#include "daemon/strategy/workarounds.h"
#include "proto/plan/probes/specs.h"
#include "proto/util/clock.h"

enum {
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

static void start_table(const struct pair_search *search, struct pair_table *table)
{
    /* Ranks without GPUs compete for cores with whatever else runs. */
    table->record.noisy = !search->evidence.cluster->on_gpus;
    table->record.outages = !search->evidence.wrong_data;
    skip_broken_paths(search, table);
}

static struct pair_tables only_whole(struct pair_evidence *evidence)
{
    return (struct pair_tables){evidence->cluster, &evidence->whole, 1};
}

static bool has_rails(const struct pair_evidence *evidence)
{
    return evidence->timed && evidence->by_host &&
           pair_units_have_rails(evidence->cluster, &evidence->whole);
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
    size_t hosts = cluster_count_hosts(cluster, &evidence->ranks);
    evidence->by_host =
        hosts > 2 || (hosts == 2 && (aim == AIM_HEALTH || evidence->ranks.count == 2));
    if (evidence->by_host)
        pair_units_from_hosts(cluster, &evidence->ranks, &evidence->whole);
    else
        pair_units_from_ranks(cluster, &evidence->ranks, &evidence->whole);
    start_table(search, &evidence->whole);
    switch_tree_init(&evidence->fabric.tree, cluster);
    search->whole = (struct pairing){&evidence->whole.record, coverage};
    if (evidence->timed)
        speed_rounds_start(&search->rounds, evidence, only_whole(evidence), &search->whole,
                           has_rails(evidence) ? SPEED_COVERAGE
                           : evidence->by_host ? SPEED_FABRIC
                                               : SPEED_UNITS);
    return search;
}

void pair_search_destroy(struct pair_search *search)
{
    if (!search)
        return;
    speed_rounds_free(&search->rounds);
    pairing_free(&search->whole);
    for (size_t i = 0; i < search->evidence.rail_count; i++)
        pairing_free(&search->rails[i]);
    pair_evidence_free(&search->evidence);
    ranks_free(&search->to_narrow);
    ranks_free(&search->alone);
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

static void add_tasks(struct pair_search *search, struct pairing *pairing, struct pair_table *table,
                      struct round *round)
{
    for (const struct pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++) {
        *ARRAY_PUSH(search->tasks, search->task_count) = (struct pair_task){table, *pair};
        struct task_order *order = round_add(round, &table->units[pair->a], &table->units[pair->b]);
        order->fresh = pair->fresh;
        if (is_retest(&table->record, pair))
            order->patience = PATIENCE_RETEST;
        if (!search->evidence.wrong_data && order->patience == PATIENCE_RETEST)
            ease_if_deciding(&search->tasks[search->task_count - 1], round, order);
    }
}

static void explain_round(const struct pair_search *search, struct round *round)
{
    const struct pair_evidence *evidence = &search->evidence;
    int failing = 0;
    for (int i = 0; search->stage == SEARCH_WHOLE && i < evidence->whole.record.unit_count; i++)
        failing += failure_fit_streak(&evidence->whole.record, i) > 0;
    bool eased = false;
    for (size_t i = 0; i < search->task_count; i++)
        eased |= search->tasks[i].eased;
    struct buf purpose = {0};
    if (failing > 0)
        buf_printf(&purpose, "retesting %d suspect%s%s", failing, failing == 1 ? "" : "s",
                   eased ? " with NCCL's safest settings, and waiting longer" : "");
    else if (!evidence->timed || !speed_rounds_explain(&search->rounds, &purpose))
        buf_printf(&purpose, "testing pairs of %s", evidence->by_host ? "hosts" : "ranks");
    if (search->stage == SEARCH_RAILS)
        buf_printf(&purpose, ", on %zu rail%s", evidence->rail_count,
                   evidence->rail_count == 1 ? "" : "s");
    round_explain(round, "%s", buf_text(&purpose));
    buf_free(&purpose);
}

static bool plan_whole(struct pair_search *search, struct round *round)
{
    if (search->evidence.timed) {
        speed_rounds_plan(&search->rounds);
        round->planned = speed_rounds_planned(&search->rounds);
    } else {
        pairing_begin(&search->whole);
        pairing_retest_failures(&search->whole);
        pairing_cover(&search->whole);
        pairing_end(&search->whole);
        round->planned = pairing_coverage_rounds(&search->whole);
    }
    add_tasks(search, &search->whole, &search->evidence.whole, round);
    explain_round(search, round);
    return search->task_count > 0;
}

static void begin_narrowing(struct pair_search *search)
{
    const struct pair_table *whole = &search->evidence.whole;
    for (int i = 0; i < whole->record.unit_count; i++)
        if (whole->record.units[i].health == HEALTH_BROKEN && whole->units[i].count > 1)
            ranks_add_all(&search->to_narrow, &whole->units[i]);
    pair_split_choose_samples(whole, &search->to_narrow);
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

static void begin_rails(struct pair_search *search)
{
    struct pair_evidence *evidence = &search->evidence;
    search->stage = SEARCH_RAILS;
    if (!has_rails(evidence))
        return;
    pair_units_from_rails(search->participants, evidence);
    search->rails = xcalloc(evidence->rail_count, sizeof *search->rails);
    for (size_t i = 0; i < evidence->rail_count; i++) {
        start_table(search, &evidence->rails[i]);
        search->rails[i] = (struct pairing){&evidence->rails[i].record, COVER_NEIGHBOURS};
    }
    if (evidence->rail_count > 0)
        speed_rounds_start(&search->rounds, evidence, pair_evidence_network(evidence),
                           search->rails, SPEED_FABRIC);
}

void pair_search_use_nics(const struct pair_search *search, struct round *round)
{
    const struct pair_evidence *evidence = &search->evidence;
    /* Inside an NVLink domain, NCCL would leave the NICs idle. */
    if (pair_units_share_nvlink(evidence->cluster, &evidence->whole) &&
        !json_get(round->terms.env, "NCCL_MNNVL_ENABLE"))
        for (size_t i = 0; i < round->task_count; i++)
            round_set_task_variable(round, &round->tasks[i], "NCCL_MNNVL_ENABLE", "0");
}

static bool plan_rails(struct pair_search *search, struct round *round)
{
    struct pair_evidence *evidence = &search->evidence;
    if (evidence->rail_count == 0 || !speed_rounds_plan(&search->rounds))
        return false;
    for (size_t i = 0; i < evidence->rail_count; i++)
        add_tasks(search, &search->rails[i], &evidence->rails[i], round);
    pair_search_use_nics(search, round);
    explain_round(search, round);
    return true;
}

static void begin_hosts(struct pair_search *search)
{
    struct pair_evidence *evidence = &search->evidence;
    search->stage = SEARCH_HOSTS;
    if (!has_rails(evidence))
        return;
    pair_speeds_excuse_hosts(evidence);
    speed_rounds_start(&search->rounds, evidence, only_whole(evidence), &search->whole,
                       SPEED_RETESTS);
}

static bool plan_hosts(struct pair_search *search, struct round *round)
{
    if (!has_rails(&search->evidence) || search->alone.count > 0)
        return false;
    if (!plan_whole(search, round))
        host_alone_plan(&search->evidence, &search->alone, round);
    return round->task_count > 0;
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
    if (search->stage == SEARCH_RAILS && !plan_rails(search, round))
        begin_hosts(search);
    return search->stage != SEARCH_HOSTS || plan_hosts(search, round);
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
    task->table->bytes = MAX_OF(task->table->bytes, result->bytes);
    /* A pair that hangs says nothing about data, however often it is tried. */
    if (stalled && !failed)
        record->units[task->pair.a].withdrawn = record->units[task->pair.b].withdrawn = true;
    else if (result->end != TASK_EXPLAINED)
        pair_log_record(record, &task->pair, !failed, result->busbw);
}

static void review_failures(const struct pair_search *search, struct pair_table *table)
{
    withdraw_set_aside(search, table);
    failure_fit_review(&table->record);
}

void pair_search_review(struct pair_search *search, const struct round *round)
{
    struct pair_evidence *evidence = &search->evidence;
    const struct pair_task *tasks = search->tasks;
    if (search->alone.count > 0) {
        host_alone_review(evidence, &search->alone, round);
        return;
    }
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
            review_failures(search, tasks[i].table);
    if (evidence->timed && search->stage != SEARCH_NARROWING)
        speed_rounds_review(&search->rounds);
}
