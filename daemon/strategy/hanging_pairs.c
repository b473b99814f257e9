#include "daemon/strategy/hanging_pairs.h"

#include <assert.h>
#include <limits.h>

#include "daemon/analysis/pair_split.h"

enum {
    MOST_PATHS_RETRIED = 8, /* more are one fault of the fabric, and fare alike */
    MOST_PAIRS_RETRIED = 8, /* enough to try every setting at once */
};

/* How poor a partner the others in a pair are for the accused. */
static int partner_cost(const struct hanging_pairs *pairs, const struct ranks *pair,
                        const struct ranks *accused, const struct ranks *broken,
                        const struct ranks *used)
{
    struct ranks others = {0};
    ranks_add_all(&others, pair);
    ranks_remove_all(&others, accused);
    bool bad =
        ranks_overlap(&others, broken) || !participants_has_all(pairs->participants, &others);
    int cost = 2 * bad + ranks_overlap(&others, used);
    ranks_free(&others);
    return cost;
}

/* The latest pair in which the accused failed: if that can be helped, with a partner that is not
 * `broken` itself, and not `used` yet. */
static const struct ranks *find_failed_pair(const struct hanging_pairs *pairs,
                                            const struct ranks *accused, const struct ranks *broken,
                                            const struct ranks *used)
{
    const struct pair_evidence *evidence = pairs->evidence;
    const struct ranks *best = NULL;
    int lowest = INT_MAX;
    for (size_t i = 0; i < evidence->failed_pair_count; i++) {
        const struct ranks *pair = &evidence->failed_pairs[i].ranks;
        int cost = ranks_overlap(pair, accused) ? partner_cost(pairs, pair, accused, broken, used)
                                                : INT_MAX;
        if (cost <= lowest && cost < INT_MAX) {
            best = pair;
            lowest = cost;
        }
    }
    assert(best);
    return best;
}

/* With a partner that is broken too, a hang says nothing of what would cure the accused. */
static bool hung_when_eased(const struct hanging_pairs *pairs, const struct finding *finding,
                            const struct ranks *broken)
{
    const struct pair_evidence *evidence = pairs->evidence;
    for (size_t i = 0; i < evidence->failed_pair_count; i++) {
        const struct failed_pair *pair = &evidence->failed_pairs[i];
        if (pair->eased && ranks_contain_all(&pair->ranks, &finding->ranks) &&
            partner_cost(pairs, &pair->ranks, &finding->ranks, broken, &(struct ranks){0}) == 0)
            return true;
    }
    return false;
}

/* One pair across the cut stands for all. */
static bool add_pair_across(const struct hanging_pairs *pairs)
{
    const struct failed_pair *example = pair_split_example(pairs->evidence);
    if (!example || example->eased)
        return false;
    workaround_search_add(pairs->search, &example->ranks);
    return true;
}

void hanging_pairs_add_suspects(const struct hanging_pairs *pairs, const struct findings *suspected,
                                struct ranks *retried)
{
    struct ranks broken = {0}, used = {0};
    size_t paths = 0;
    for (size_t i = 0; i < suspected->count; i++) {
        if (suspected->at[i].scope == SCOPE_FABRIC)
            ranks_add_all(&broken, &suspected->at[i].waiting);
        else if (suspected->at[i].scope != SCOPE_PATH)
            ranks_add_all(&broken, &suspected->at[i].ranks);
    }
    for (size_t i = 0; i < suspected->count; i++) {
        const struct finding *finding = &suspected->at[i];
        bool is_path = finding->scope == SCOPE_PATH;
        if (finding->scope == SCOPE_FABRIC) {
            if (add_pair_across(pairs))
                ranks_add(retried, (int)i);
            continue;
        }
        if (hung_when_eased(pairs, finding, &broken) || (is_path && ++paths > MOST_PATHS_RETRIED))
            continue;
        const struct ranks *ranks =
            is_path ? &finding->ranks : find_failed_pair(pairs, &finding->ranks, &broken, &used);
        workaround_search_add(pairs->search, ranks);
        ranks_add_all(&used, ranks);
        ranks_add(retried, (int)i);
    }
    ranks_free(&broken);
    ranks_free(&used);
}

void hanging_pairs_add_latest(const struct hanging_pairs *pairs)
{
    const struct pair_evidence *evidence = pairs->evidence;
    struct ranks used = {0};
    for (size_t i = evidence->failed_pair_count;
         i-- > 0 && pairs->search->task_count < MOST_PAIRS_RETRIED;) {
        const struct ranks *pair = &evidence->failed_pairs[i].ranks;
        if (ranks_overlap(pair, &used) || !participants_has_all(pairs->participants, pair))
            continue;
        workaround_search_add(pairs->search, pair);
        ranks_add_all(&used, pair);
    }
    ranks_free(&used);
}
