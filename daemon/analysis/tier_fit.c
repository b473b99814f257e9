/* Uplinks show only when all behind them cross at once, and what each pair then gets depends on
 * the load: how much its switch's NICs could send. So pairs are held against those of their tier
 * and their kind of NIC that had a like or higher load. Where none had, a switch whose pairs got v
 * on average under load l vouches for v * l / L under a higher load L. That is never more than a
 * healthy switch gives, whatever the routing, and so a full leaf is safe among half-empty ones.
 *
 * A pair also gains what others of its switch leave unused because a fuller switch holds them back.
 * Under a spine with few leaves there may be no such gain, so a deficit must remain without it. */
#include "daemon/analysis/tier_fit.h"

#include <math.h>
#include <stdlib.h>

/* Loads within this logarithm of each other are alike. */
static const double LOAD_STEP = 0.1;
/* One pair more is enough for a switch to be the one that sets the pace. */
static const double LEAST_FULLER = 0.005;
/* One of three equal switches is in two thirds of the pairs. */
static const double MOST_PAIRS = 0.74;

/* The slower kind of the pair's two units. */
static const struct unit *slower_end(const struct pair_table *table, const struct timing *timing)
{
    const struct path *path = &table->record.paths[timing->path];
    const struct unit *a = &table->record.units[path->a], *b = &table->record.units[path->b];
    const struct speed_class *of_a = speed_fit_inside(&table->fit, a),
                             *of_b = speed_fit_inside(&table->fit, b);
    return !of_a->timings || (of_b->timings && of_a->normal <= of_b->normal) ? a : b;
}

double fabric_inside_speed(const struct pair_table *table, const struct timing *timing)
{
    const struct speed_class *inside = speed_fit_inside(&table->fit, slower_end(table, timing));
    return inside->timings ? inside->normal : NAN;
}

bool fabric_has_sound_ends(const struct pair_log *record, const struct timing *timing)
{
    const struct path *path = &record->paths[timing->path];
    return path_is_timed(record, path) && path->health != HEALTH_SLOW &&
           record->units[path->a].health == HEALTH_CLEAR &&
           record->units[path->b].health == HEALTH_CLEAR;
}

static void add_crossing(struct tier_fit *own, const struct pair_table *table,
                         const struct timing *timing)
{
    const struct pair_log *record = &table->record;
    const struct path *path = &record->paths[timing->path];
    struct crossing crossing = {
        fabric_fit_route(own->fit, record, timing),
        .table = (int)(table - own->tables.at),
        .round = timing->round,
        .likeness = slower_end(table, timing)->likeness,
        .leaves = {record->units[path->a].leaf, record->units[path->b].leaf},
        .speed = timing->speed,
        .most = fabric_inside_speed(table, timing),
        .alone = timing->pattern == PATTERN_ALONE,
    };
    if (crossing.route.tier != own->tier || crossing.route.ends[0] == NO_PART)
        return;
    crossing.set_aside = !fabric_has_sound_ends(record, timing) ||
                         fabric_fit_is_held_back(own->fit, crossing.leaves, own->tier, table->rail);
    *ARRAY_PUSH(own->crossings, own->count) = crossing;
}

static int by_round(const void *left, const void *right)
{
    const struct crossing *a = left, *b = right;
    return a->round - b->round;
}

/* What the pairs of one round asked of a switch's uplinks, and got. */
struct uplink_use {
    double load, speed_sum;
    int pairs;
    double held_speed_sum; /* of those whose other end is fuller */
    int held;
};

static double nic_speed(const struct tier_fit *own, const struct crossing *crossing)
{
    const struct speed_fit *fit = &own->tables.at[crossing->table].fit;
    const struct speed_class *inside =
        speed_fit_inside(fit, &(struct unit){.likeness = crossing->likeness});
    return exp(inside->timings ? inside->normal : fit->level.normal);
}

struct uplink_ends {
    struct uplink_use *fuller, *emptier;
};

static struct uplink_ends ends_of(const struct switch_tree *tree, struct uplink_use *uses,
                                  const struct crossing *crossing, int tier)
{
    struct uplink_use *a = &uses[switch_tree_below(tree, crossing->leaves[0], tier)],
                      *b = &uses[switch_tree_below(tree, crossing->leaves[1], tier)];
    return a->load > b->load ? (struct uplink_ends){a, b} : (struct uplink_ends){b, a};
}

/* Sets each crossing's load and shares to those of its switches below `tier`. */
static void weigh_loads(struct tier_fit *own, int tier)
{
    const struct switch_tree *tree = &own->fit->tree;
    struct uplink_use *uses = xcalloc(tree->cluster->part_count, sizeof *uses);
    struct crossing *end = own->crossings + own->count;
    for (struct crossing *first = own->crossings, *next = first; first < end; first = next) {
        memset(uses, 0, tree->cluster->part_count * sizeof *uses);
        for (; next < end && next->round == first->round; next++) {
            for (int i = 0; i < 2; i++) {
                struct uplink_use *use = &uses[switch_tree_below(tree, next->leaves[i], tier)];
                use->load += nic_speed(own, next);
                use->speed_sum += next->speed;
                use->pairs++;
            }
        }
        for (struct crossing *each = first; each < next; each++) {
            const struct uplink_ends ends = ends_of(tree, uses, each, tier);
            bool held = log(ends.fuller->load / ends.emptier->load) > LEAST_FULLER;
            ends.emptier->held += held;
            ends.emptier->held_speed_sum += held ? each->speed : 0;
        }
        for (struct crossing *each = first; each < next; each++) {
            const struct uplink_use *fuller = ends_of(tree, uses, each, tier).fuller;
            each->load = log(fuller->load);
            each->share = fuller->speed_sum / fuller->pairs;
            double unused = fmax(fuller->held * each->speed - fuller->held_speed_sum, 0);
            each->even = each->speed - unused / fuller->pairs;
        }
    }
    free(uses);
}

static int step_of(double load)
{
    return (int)lround(load / LOAD_STEP);
}

static int find_bin(struct tier_fit *own, const struct crossing *crossing)
{
    int step = step_of(crossing->load);
    for (int i = 0; i < own->bin_count; i++)
        if (own->bins[i].likeness == crossing->likeness && own->bins[i].step == step)
            return i;
    if (own->bin_count == MOST_LOADS)
        return -1;
    own->bins[own->bin_count] = (struct load_bin){crossing->likeness, step};
    return own->bin_count++;
}

void load_sums_add(struct load_sums *sums, const struct crossing *crossing, double sign)
{
    sums->count += sign;
    sums->sum += sign * crossing->speed;
    sums->squares += sign * crossing->speed * crossing->speed;
    sums->load_sum += sign * crossing->load;
    sums->share_sum += sign * crossing->share;
    sums->even_sum += sign * crossing->even;
}

static void fill_bins(struct tier_fit *own)
{
    for (struct crossing *each = own->crossings; each < own->crossings + own->count; each++) {
        each->bin = each->set_aside ? -1 : find_bin(own, each);
        each->set_aside = each->bin < 0;
        if (each->alone)
            ranks_add(&own->lone, (int)(each - own->crossings));
        if (!each->set_aside)
            load_sums_add(&own->bins[each->bin].sums, each, 1);
    }
}

struct reference tier_fit_reference(const struct tier_fit *own, const struct load_sums *rest,
                                    double noise, int likeness, double load)
{
    struct reference best = {NAN, NAN};
    double surest = -INFINITY;
    for (int i = 0; i < own->bin_count; i++) {
        if (own->bins[i].likeness != likeness || rest[i].count < 1)
            continue;
        /* Held-back pairs leave more to the rest, which a fuller switch may not get. */
        double lighter = fmax(load - rest[i].load_sum / rest[i].count, 0);
        bool alike = own->bins[i].step == step_of(load);
        double speed =
            (!alike && lighter > 0 ? fmin(rest[i].sum, rest[i].share_sum) : rest[i].sum) /
                rest[i].count -
            lighter;
        double sure = speed - 2 * TIER_DOUBT_ERRORS * noise / sqrt(rest[i].count);
        if (sure > surest) {
            surest = sure;
            best = (struct reference){
                speed, fmin(speed, rest[i].even_sum / rest[i].count - lighter), rest[i].count};
        }
    }
    return best;
}

void load_sums_add_scatter(struct speed_level *level, const struct load_sums *sums, int count)
{
    for (int i = 0; i < count; i++) {
        if (sums[i].count < 2)
            continue;
        level->noise += fmax(sums[i].squares - sums[i].sum * sums[i].sum / sums[i].count, 0);
        level->freedom += (int)sums[i].count - 1;
    }
}

/* A pair of this tier also takes its leaves' uplinks, and gets no more than they give. */
static void limit_by_leaves(struct tier_fit *own, const struct tier_fit *lowest)
{
    struct load_sums sums[MOST_LOADS];
    for (int i = 0; i < lowest->bin_count; i++)
        sums[i] = lowest->bins[i].sums;
    struct speed_level level = {0};
    load_sums_add_scatter(&level, sums, lowest->bin_count);
    double noise = sqrt(level.noise / MAX_OF(level.freedom, 1));
    weigh_loads(own, lowest->tier);
    for (struct crossing *each = own->crossings; each < own->crossings + own->count; each++)
        each->most = fmin(
            each->most, tier_fit_reference(lowest, sums, noise, each->likeness, each->load).speed);
}

static void count_groups(const struct tier_fit *own)
{
    struct tier_speed *tier = &own->fit->tiers[own->tier];
    struct ranks groups = {0};
    for (size_t i = 0; i < own->count; i++) {
        ranks_add(&groups, own->crossings[i].route.ends[0]);
        ranks_add(&groups, own->crossings[i].route.ends[1]);
    }
    tier->groups = (int)groups.count;
    ranks_free(&groups);
}

static bool is_in_every_lone_pair(const struct tier_fit *own, int group)
{
    for (size_t i = 0; i < own->count; i++) {
        const struct crossing *each = &own->crossings[i];
        if (each->alone && !each->set_aside && each->route.ends[0] != group &&
            each->route.ends[1] != group)
            return false;
    }
    return true;
}

static int find_group_in_most(const struct tier_fit *own)
{
    int *pairs = xcalloc(own->tables.cluster->part_count, sizeof *pairs), most = NO_PART, all = 0;
    for (const struct crossing *each = own->crossings;
         each < own->crossings + own->count && each->round == own->crossings->round; each++) {
        all++;
        for (int i = 0; i < 2; i++) {
            int group = each->route.ends[i];
            if (++pairs[group] > (most == NO_PART ? 0 : pairs[most]))
                most = group;
        }
    }
    bool found = most != NO_PART && pairs[most] >= MOST_PAIRS * all;
    free(pairs);
    return found ? most : NO_PART;
}

void tier_fit_sort(struct tier_fit *own, const struct tier_fit *lowest)
{
    PAIR_TABLES_FOREACH(table, own->tables)
        PAIR_LOG_FOREACH_TIMING(timing, &table->record)
            if (timing->pattern == PATTERN_ACROSS || timing->pattern == PATTERN_ALONE)
                add_crossing(own, table, timing);
    struct tier_speed *tier = &own->fit->tiers[own->tier];
    tier->in_most = NO_PART;
    if (own->count == 0)
        return;
    qsort(own->crossings, own->count, sizeof *own->crossings, by_round);
    count_groups(own);
    if (lowest != own)
        limit_by_leaves(own, lowest);
    weigh_loads(own, own->tier);
    fill_bins(own);
    if (tier->groups > 2)
        tier->in_most = find_group_in_most(own);
    for (int end = 0; tier->groups > 2 && own->lone.count > 0 && end < 2; end++)
        tier->one_in_all |=
            is_in_every_lone_pair(own, own->crossings[own->lone.at[0]].route.ends[end]);
}
