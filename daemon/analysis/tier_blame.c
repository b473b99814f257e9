/* The candidates for blame are each switch's uplinks, those on one rail only, each switch that
 * pairs turn round in, and each rail. Each is held against the pairs that it has no part in. The
 * one with the weightiest deficit is suspected, its pairs are set aside, and the rest are weighed
 * again. Student's t confirms a suspect. */
#include "daemon/analysis/tier_fit.h"

#include <math.h>
#include <stdlib.h>

/* Pairs that share a link are slow together, so that this many weigh as one. */
static const double PAIRS_PER_DRAW = 4;
static const double LEAST_NOISY_FAULT = 0.5;

enum {
    MOST_SUSPECTS = 64
};

struct candidate {
    struct fabric_suspect suspect;
    struct ranks crossings; /* their indices */
    double error, weight;
    int freedom;
};

static bool meets_others(const struct tier_fit *own, int group, int besides)
{
    for (const struct crossing *each = own->crossings; each < own->crossings + own->count; each++) {
        const int *ends = each->route.ends;
        if (!each->set_aside && (ends[0] == group || ends[1] == group) &&
            ends[0] + ends[1] != group + besides)
            return true;
    }
    return false;
}

/* In several rounds; and with several partners, or one that does better with others. */
static bool was_slow_throughout(const struct tier_fit *own, const struct candidate *candidate)
{
    const struct crossing *first = NULL;
    int part = candidate->suspect.part, partner = NO_PART;
    bool rounds = false, partners = candidate->suspect.turn;
    for (size_t i = 0; i < candidate->crossings.count; i++) {
        const struct crossing *each = &own->crossings[candidate->crossings.at[i]];
        if (each->set_aside)
            continue;
        int other = each->route.ends[each->route.ends[0] == part];
        first = first ? first : each;
        rounds |= each->round != first->round;
        partners |= partner != NO_PART && other != partner;
        partner = other;
    }
    return rounds && (partners || meets_others(own, partner, part));
}

/* Pairs alone need no allowance for load. NaN unless both it and the rest have had some. */
static double deficit_alone(const struct tier_fit *own, const struct candidate *candidate)
{
    double sums[2] = {0}, counts[2] = {0};
    for (size_t i = 0; i < own->lone.count; i++) {
        const struct crossing *each = &own->crossings[own->lone.at[i]];
        bool mine = ranks_contain(&candidate->crossings, own->lone.at[i]);
        sums[mine] += each->set_aside ? 0 : each->most - each->speed;
        counts[mine] += !each->set_aside;
    }
    return counts[0] > 0 && counts[1] > 0 ? sums[1] / counts[1] - sums[0] / counts[0] : NAN;
}

static void weigh_candidate(const struct tier_fit *own, struct candidate *candidate)
{
    struct load_sums mine[MOST_LOADS] = {0}, rest[MOST_LOADS];
    double most[MOST_LOADS] = {0};
    for (int i = 0; i < own->bin_count; i++)
        rest[i] = own->bins[i].sums;
    for (size_t i = 0; i < candidate->crossings.count; i++) {
        const struct crossing *each = &own->crossings[candidate->crossings.at[i]];
        if (each->set_aside)
            continue;
        load_sums_add(&mine[each->bin], each, 1);
        load_sums_add(&rest[each->bin], each, -1);
        most[each->bin] += each->most;
    }
    struct speed_level level = {0};
    load_sums_add_scatter(&level, mine, own->bin_count);
    load_sums_add_scatter(&level, rest, own->bin_count);
    double noise =
        fmax(sqrt(level.noise / MAX_OF(level.freedom, 1)), own->tables.at->fit.level.noise);

    double tests = 0, sum = 0, even_sum = 0, references = 0;
    for (int i = 0; i < own->bin_count; i++) {
        if (mine[i].count < 1)
            continue;
        struct reference reference = tier_fit_reference(own, rest, noise, own->bins[i].likeness,
                                                        mine[i].load_sum / mine[i].count);
        if (isnan(reference.speed))
            continue;
        sum += fmin(reference.speed * mine[i].count, most[i]) - mine[i].sum;
        even_sum += fmin(reference.even * mine[i].count, most[i]) - mine[i].even_sum;
        references += mine[i].count / reference.count;
        tests += mine[i].count;
    }
    candidate->suspect.deficit = tests > 0 ? fmin(sum, even_sum) / tests : 0;
    double alone = deficit_alone(own, candidate);
    if (alone > HALF_SPEED)
        candidate->suspect.deficit = fmax(candidate->suspect.deficit, alone);
    candidate->error = tests > 0 ? noise * sqrt(PAIRS_PER_DRAW * (1 + references) / tests) : 0;
    candidate->weight = candidate->suspect.deficit * sqrt(tests);
    candidate->freedom = level.freedom;
}

struct candidate_list {
    struct candidate *at;
    size_t count;
    int *index; /* from 1, by part, role and table */
};

static void add_to_candidate(const struct tier_fit *own, struct candidate_list *list, int crossing,
                             int part, bool turn, int table)
{
    size_t key = ((size_t)(part + 1) * 2 + turn) * (own->tables.count + 1) + (size_t)(table + 1);
    if (list->index[key] == 0) {
        ARRAY_PUSH(list->at, list->count)->suspect = (struct fabric_suspect){
            own->tier, part, turn, table < 0 ? NO_RAIL : own->tables.at[table].rail};
        list->index[key] = (int)list->count;
    }
    ranks_add(&list->at[list->index[key] - 1].crossings, crossing);
}

/* Of two with the same pairs the first wins, so the wider come first. */
static struct candidate_list list_candidates(const struct tier_fit *own)
{
    size_t keys = (own->tables.cluster->part_count + 1) * 2 * (own->tables.count + 1);
    struct candidate_list list = {.index = xcalloc(keys, sizeof *list.index)};
    for (int i = 0; i < (int)own->count; i++) {
        const struct crossing *each = &own->crossings[i];
        if (each->route.turn != NO_PART)
            add_to_candidate(own, &list, i, each->route.turn, true, -1);
        if (own->tables.count > 1)
            add_to_candidate(own, &list, i, NO_PART, true, each->table);
        for (int end = 0; end < 2; end++) {
            add_to_candidate(own, &list, i, each->route.ends[end], false, -1);
            if (own->tables.count > 1)
                add_to_candidate(own, &list, i, each->route.ends[end], false, each->table);
        }
    }
    free(list.index);
    return list;
}

static double least_fault(const struct tier_fit *own)
{
    return own->tables.at->record.noisy ? LEAST_NOISY_FAULT : LEAST_FABRIC_FAULT;
}

static struct candidate *find_worst(const struct tier_fit *own, const struct candidate_list *list)
{
    struct candidate *worst = NULL;
    for (struct candidate *each = list->at; each < list->at + list->count; each++) {
        weigh_candidate(own, each);
        double deficit = each->suspect.deficit, margin = TIER_DOUBT_ERRORS * each->error;
        if (deficit > fmax(fmin(margin, HALF_SPEED), least_fault(own) / 2) &&
            deficit + margin > least_fault(own) && (!worst || each->weight > worst->weight))
            worst = each;
    }
    return worst;
}

void tier_fit_blame(struct tier_fit *own)
{
    struct fabric_fit *fit = own->fit;
    struct candidate_list list = list_candidates(own);
    for (struct candidate *worst;
         fit->suspect_count < MOST_SUSPECTS && (worst = find_worst(own, &list));) {
        double deficit = worst->suspect.deficit;
        worst->suspect.confirmed =
            deficit >= least_fault(own) && was_slow_throughout(own, worst) &&
            deficit / speed_errors_needed((int)list.count, worst->freedom) > worst->error;
        *ARRAY_PUSH(fit->suspects, fit->suspect_count) = worst->suspect;
        for (size_t i = 0; i < worst->crossings.count; i++) {
            struct crossing *each = &own->crossings[worst->crossings.at[i]];
            if (!each->set_aside)
                load_sums_add(&own->bins[each->bin].sums, each, -1);
            each->set_aside = true;
        }
    }
    for (size_t i = 0; i < list.count; i++)
        ranks_free(&list.at[i].crossings);
    free(list.at);
}
