#include "daemon/strategy/link_sharers.h"

#include <stdlib.h>

#include "daemon/strategy/pair_units.h"

struct planned_pairs {
    struct pair_tables tables;
    const struct pairing *pairings;
    enum pattern_kind kind;
};

/* Says of each pair how it is tested, and counts for each leaf the pairs on its uplinks. */
static void describe_pairs(const struct planned_pairs *round, size_t index, int *crossing)
{
    const struct pair_table *table = &round->tables.at[index];
    const struct pairing *pairing = &round->pairings[index];
    const struct unit *units = table->record.units;
    for (struct pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++) {
        pair->pattern = round->kind;
        pair->link = pair_units_link(round->tables.cluster, table, pair->a, pair->b);
        crossing[units[pair->a].leaf + 1] += pair->link == LINK_UPLINKS;
        crossing[units[pair->b].leaf + 1] +=
            pair->link == LINK_UPLINKS && units[pair->a].leaf != units[pair->b].leaf;
    }
}

/* Without a topology any rail may share its uplinks, so a load is no lighter than the mean. */
static int load_of(const struct planned_pairs *round, const struct pairing *pairing)
{
    size_t total = 0;
    for (size_t i = 0; i < round->tables.count; i++)
        total += round->pairings[i].count;
    return (int)MAX_OF(pairing->count, total / MAX_OF(round->tables.count, 1));
}

static void count_sharers(const struct planned_pairs *round, size_t index, const int *crossing)
{
    const struct pairing *pairing = &round->pairings[index];
    const struct unit *units = pairing->record->units;
    int load = load_of(round, pairing);
    for (struct pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++) {
        int sharing = MAX_OF(crossing[units[pair->a].leaf + 1], crossing[units[pair->b].leaf + 1]);
        /* While all cross, other rails load the higher tiers. */
        sharing += round->kind == PATTERN_ACROSS && round->tables.count > 1;
        pair->sharers = !pairing->record->wired ? load : pair->link == LINK_UPLINKS ? sharing : 1;
    }
}

/* Rails may share a leaf. Retests are counted rail by rail all the same: only suspects cross then,
 * and to take them in turn would cost several rounds for each NIC. */
void link_sharers_describe(struct pair_tables tables, struct pairing *pairings,
                           enum pattern_kind kind)
{
    const struct planned_pairs round = {tables, pairings, kind};
    size_t count = tables.count, together = pattern_is_retest(kind) ? 1 : count;
    for (size_t first = 0; first < count; first += together) {
        int *crossing = xcalloc(tables.cluster->part_count + 1, sizeof *crossing);
        for (size_t i = first; i < first + together; i++)
            describe_pairs(&round, i, crossing);
        for (size_t i = first; i < first + together; i++)
            count_sharers(&round, i, crossing);
        free(crossing);
    }
}
