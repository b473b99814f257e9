/* Each table marks the ranks of its units as kept, lost or broken. A host that is cut off is lost
 * only on the rails where its ranks failed one at a time, if that was tested. Then a rail on which
 * nothing passes is lost, and so is a broken host on whose leaf nobody works, as its switch may be
 * the cause. */
#include "daemon/analysis/pair_split.h"

#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"

enum {
    MOST_SAMPLES = 16
};

enum reach {
    REACH_UNKNOWN,
    REACH_KEPT,
    REACH_LOST_TOGETHER, /* it works with others that are lost */
    REACH_LOST_ALONE,
    REACH_BROKEN, /* by its own fault, unless its leaf turns out to be at fault */
};

struct split_search {
    const struct pair_evidence *evidence;
    enum reach *reach; /* by rank */
    struct fabric_split split;
};

/* The one that gave its side a number. */
static bool leads_its_side(const struct pair_log *record, int unit)
{
    return record->units[unit].cut_off == unit + 1;
}

void pair_split_choose_samples(const struct pair_table *whole, struct ranks *ranks)
{
    const struct pair_log *record = &whole->record;
    int partners = 0, samples = 0;
    for (int unit = 0; unit < record->unit_count; unit++)
        partners += unit_active(&record->units[unit]);
    for (int unit = 0; unit < record->unit_count; unit++)
        if (leads_its_side(record, unit) && whole->units[unit].count > 1 &&
            samples++ < MIN_OF(partners, MOST_SAMPLES))
            ranks_add_all(ranks, &whole->units[unit]);
}

/* Adds the rails on which a unit's ranks failed when tested one at a time. */
static void add_failed_rails(const struct pair_evidence *evidence, const struct ranks *unit,
                             struct ranks *rails)
{
    for (size_t i = 0; i < unit->count; i++)
        if (ranks_contain(&evidence->failed_alone, unit->at[i]))
            ranks_add(rails, evidence->cluster->ranks[unit->at[i]].rail);
}

/* On the rails on which `sample` failed, or else on the `usual` ones, or else on all. */
static void mark_failed(struct split_search *search, const struct ranks *unit, enum reach reach,
                        const struct ranks *sample, const struct ranks *usual)
{
    struct ranks own = {0};
    add_failed_rails(search->evidence, sample, &own);
    const struct ranks *rails = own.count > 0 ? &own : usual;
    for (size_t i = 0; i < unit->count; i++) {
        int rail = search->evidence->cluster->ranks[unit->at[i]].rail;
        bool failed = rails->count == 0 || unit->count == 1 || ranks_contain(rails, rail);
        search->reach[unit->at[i]] = failed ? reach : REACH_KEPT;
    }
    ranks_free(&own);
}

static bool still_works(const struct pair_log *record, int index)
{
    const struct unit *unit = &record->units[index];
    return unit_active(unit) &&
           (unit->last_failure <= unit->last_pass || unit->last_pass >= record->trouble_since);
}

static void mark_table(struct split_search *search, const struct pair_table *table)
{
    const struct pair_log *record = &table->record;
    int *sizes = xcalloc((size_t)record->unit_count + 1, sizeof *sizes), groups = 0, alone = 0;
    struct ranks usual = {0};
    for (int i = 0; i < record->unit_count; i++) {
        sizes[record->units[i].cut_off]++;
        if (leads_its_side(record, i))
            add_failed_rails(search->evidence, &table->units[i], &usual);
    }
    for (int i = 0; i < record->unit_count; i++) {
        const struct unit *unit = &record->units[i];
        const struct ranks *ranks = &table->units[i];
        groups += leads_its_side(record, i) && sizes[unit->cut_off] > 1;
        alone += leads_its_side(record, i) && sizes[unit->cut_off] == 1;
        if (unit->cut_off)
            mark_failed(search, ranks,
                        sizes[unit->cut_off] > 1 ? REACH_LOST_TOGETHER : REACH_LOST_ALONE,
                        &table->units[unit->cut_off - 1], &usual);
        else if (unit->health == HEALTH_BROKEN)
            mark_failed(search, ranks, REACH_BROKEN, ranks, &(struct ranks){0});
        for (size_t j = 0; still_works(record, i) && j < ranks->count; j++)
            search->reach[ranks->at[j]] = REACH_KEPT;
    }
    search->split.groups = MAX_OF(search->split.groups, groups);
    search->split.alone = MAX_OF(search->split.alone, alone);
    ranks_free(&usual);
    free(sizes);
}

static bool nothing_passes(const struct pair_log *record)
{
    int failing = 0;
    for (int unit = 0; unit < record->unit_count; unit++) {
        if (!unit_active(&record->units[unit]))
            continue;
        if (failure_fit_streak(record, unit) < PARTNERS_NEEDED)
            return false;
        failing++;
    }
    return failing > 0;
}

static void mark_dead_rails(struct split_search *search)
{
    const struct pair_evidence *evidence = search->evidence;
    bool any_works = false;
    for (size_t i = 0; i < evidence->rail_count; i++)
        any_works |= !failure_fit_any_open(&evidence->rails[i].record);
    for (size_t i = 0; any_works && i < evidence->rail_count; i++) {
        const struct pair_table *rail = &evidence->rails[i];
        if (!nothing_passes(&rail->record))
            continue;
        for (int unit = 0; unit < rail->record.unit_count; unit++)
            if (unit_active(&rail->record.units[unit]))
                search->reach[rail->units[unit].at[0]] = REACH_LOST_ALONE;
    }
}

static bool leaf_works(const struct split_search *search, int rank)
{
    const struct cluster *cluster = search->evidence->cluster;
    const struct ranks *mates = &cluster->parts[cluster->ranks[rank].leaf].ranks;
    for (size_t i = 0; i < mates->count; i++) {
        enum reach reach = search->reach[mates->at[i]];
        if (cluster->ranks[mates->at[i]].rail == cluster->ranks[rank].rail &&
            (reach == REACH_KEPT || reach == REACH_LOST_TOGETHER))
            return true;
    }
    return false;
}

/* No switch makes a rank fall behind or enter another call. */
static bool network_may_be_at_fault(const struct pair_evidence *evidence, int rank)
{
    int balance = 0;
    for (size_t i = 0; i < evidence->failed_pair_count; i++) {
        const struct failed_pair *pair = &evidence->failed_pairs[i];
        if (ranks_contain(&pair->ranks, rank))
            balance += pair->symptom.mismatched || pair->symptom.behind ? -1 : 1;
    }
    return balance >= 0;
}

static void blame_leaf_if_dead(struct split_search *search, const struct ranks *unit)
{
    for (size_t i = 0; i < unit->count; i++) {
        int rank = unit->at[i];
        if (search->reach[rank] == REACH_BROKEN &&
            (search->evidence->cluster->ranks[rank].leaf == NO_PART || leaf_works(search, rank)))
            return;
    }
    if (!network_may_be_at_fault(search->evidence, unit->at[0]))
        return;
    for (size_t i = 0; i < unit->count; i++)
        if (search->reach[unit->at[i]] == REACH_BROKEN)
            search->reach[unit->at[i]] = REACH_LOST_ALONE;
    search->split.alone++;
}

struct fabric_split pair_split_find(const struct pair_evidence *evidence)
{
    const struct cluster *cluster = evidence->cluster;
    if (cluster_count_hosts(cluster, &evidence->ranks) == 2)
        return (struct fabric_split){0};
    struct split_search search = {evidence, xcalloc(cluster->size, sizeof *search.reach)};
    for (size_t i = 0; i <= evidence->rail_count; i++)
        mark_table(&search, pair_evidence_table(evidence, i));
    mark_dead_rails(&search);
    for (size_t i = 0; evidence->by_host && i <= evidence->rail_count; i++) {
        const struct pair_table *table = pair_evidence_table(evidence, i);
        for (int unit = 0; unit < table->record.unit_count; unit++)
            if (table->record.units[unit].health == HEALTH_BROKEN)
                blame_leaf_if_dead(&search, &table->units[unit]);
    }
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        if (search.reach[rank] == REACH_KEPT)
            ranks_add(&search.split.kept, rank);
        else if (search.reach[rank] != REACH_UNKNOWN && search.reach[rank] != REACH_BROKEN)
            ranks_add(&search.split.lost, rank);
    }
    free(search.reach);
    return search.split;
}

static bool is_due_to(const struct fabric_split *split, const struct ranks *pair)
{
    for (size_t i = 0; i < pair->count; i++)
        if (!ranks_contain(&split->lost, pair->at[i]) && !ranks_contain(&split->kept, pair->at[i]))
            return false;
    return ranks_overlap(pair, &split->lost);
}

const struct failed_pair *pair_split_example(const struct pair_evidence *evidence)
{
    struct fabric_split split = pair_split_find(evidence);
    const struct failed_pair *best = NULL;
    for (size_t i = 0; i < evidence->failed_pair_count && !(best && best->eased); i++)
        if (is_due_to(&split, &evidence->failed_pairs[i].ranks))
            best = &evidence->failed_pairs[i];
    fabric_split_free(&split);
    return best;
}
