/* Whoever comes last to a collective has the shortest kernel. So each rank's share of time in each
 * communicator, on its own clock, is held against the median of the others. Only ranks of one
 * pipeline stage are alike, and a stage is known by its place in the communicators in which it
 * sends to one or two neighbours. */
#include "daemon/watch/late_ranks.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/watch/accuse.h"
#include "proto/util/stats.h"

/* Stages that differ by less are called even. */
static const double UNEVEN_STAGES = 0.05;

struct member_share {
    struct membership *member;
    uint64_t stage;
    double share, elsewhere;
};

bool late_ranks_can_judge(const struct membership *membership)
{
    const struct job_rank *rank = membership->rank;
    return rank->position >= 0 && rank->seen.sight == SIGHT_KERNELS &&
           rank->seen.life == LIFE_RUNNING && !membership->use.closed &&
           membership->watched >= SECONDS(1) && !membership->communicator->ambiguous;
}

static bool is_pipeline(const struct communicator_use *use)
{
    return use->peers == 1 || use->peers == 2;
}

/* 0 outside a pipeline. */
static uint64_t stage_of(const struct job_rank *rank)
{
    uint64_t stage = 0;
    for (size_t i = 0; i < rank->membership_count; i++) {
        const struct communicator_use *use = &rank->memberships[i]->use;
        uint64_t place = (uint64_t)use->size << 32 | (uint64_t)(use->rank + 1);
        if (is_pipeline(use))
            stage += place * place * UINT64_C(0x9e3779b97f4a7c15) + place;
    }
    return stage;
}

static double share_of(const struct membership *member, bool lasting)
{
    return fading_share_value(lasting ? &member->lasting : &member->recent);
}

static double total_share(const struct job_rank *rank, bool lasting)
{
    double total = 0;
    for (size_t i = 0; i < rank->membership_count; i++)
        total += share_of(rank->memberships[i], lasting);
    return total;
}

static int by_stage_then_share(const void *left, const void *right)
{
    const struct member_share *a = left, *b = right;
    if (a->stage != b->stage)
        return a->stage < b->stage ? -1 : 1;
    return a->share != b->share ? (a->share < b->share ? -1 : 1)
                                : a->member->rank->position - b->member->rank->position;
}

/* For the caller to free. */
static struct member_share *sort_members(const struct job_communicator *communicator, bool lasting,
                                         size_t *count)
{
    struct member_share *shares = xcalloc(communicator->count, sizeof *shares);
    *count = 0;
    for (size_t i = 0; i < communicator->count; i++) {
        struct membership *member = communicator->members[i];
        double share = share_of(member, lasting);
        if (late_ranks_can_judge(member) && member->use.collectives > 0)
            shares[(*count)++] = (struct member_share){member, stage_of(member->rank), share,
                                                       total_share(member->rank, lasting) - share};
    }
    qsort(shares, *count, sizeof *shares, by_stage_then_share);
    return shares;
}

/* Those above the median are the measure, so that half of a group may be late. */
static void compare_like(const struct member_share *like, size_t count, struct rank_lead *leads)
{
    struct samples elsewhere = {0};
    for (size_t i = count / 2; i < count; i++)
        samples_add(&elsewhere, like[i].elsewhere);
    double usual = like[count / 2].share, usual_elsewhere = samples_median(&elsewhere);
    for (const struct member_share *at = like; at < like + count; at++) {
        struct rank_lead *lead = &leads[at->member->rank->position];
        if (!lead->membership || usual - at->share > lead->deficit)
            *lead =
                (struct rank_lead){at->member, usual - at->share, at->elsewhere - usual_elsewhere};
    }
    samples_free(&elsewhere);
}

struct rank_lead *late_ranks_measure(const struct roster *roster, bool lasting)
{
    struct rank_lead *leads = xcalloc(roster->size, sizeof *leads);
    MAP_FOREACH(entry, &roster->communicators) {
        size_t count, end;
        struct member_share *shares = sort_members(map_value(entry), lasting, &count);
        for (size_t first = 0; first < count; first = end) {
            for (end = first; end < count && shares[end].stage == shares[first].stage;)
                end++;
            if (end - first > 1)
                compare_like(shares + first, end - first, leads);
        }
        free(shares);
    }
    return leads;
}

size_t late_ranks_choose_peers(const struct membership *suspect, struct membership **peers,
                               size_t most)
{
    size_t count, like = 0;
    struct member_share *shares = sort_members(suspect->communicator, false, &count);
    for (size_t i = 0; i < count; i++)
        if (shares[i].stage == stage_of(suspect->rank) && shares[i].member != suspect)
            shares[like++] = shares[i];
    size_t chosen = MIN_OF(most, like), first = MIN_OF(like / 2, like - chosen);
    for (size_t i = 0; i < chosen; i++)
        peers[i] = shares[first + i].member;
    free(shares);
    return chosen;
}

struct stage_share {
    struct ranks ranks;
    struct samples shares;
};

static void free_stage(void *value)
{
    struct stage_share *stage = value;
    ranks_free(&stage->ranks);
    samples_free(&stage->shares);
    free(stage);
}

static void sort_into_stages(const struct roster *roster, struct map *stages)
{
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        uint64_t key = stage_of(rank);
        if (!key || rank->seen.sight != SIGHT_KERNELS)
            continue;
        struct stage_share *stage = map_get(stages, &key, sizeof key);
        if (!stage)
            map_put(stages, &key, sizeof key, stage = xcalloc(1, sizeof *stage));
        ranks_add(&stage->ranks, (int)i);
        samples_add(&stage->shares, fmin(total_share(rank, true), 1));
    }
}

char *late_ranks_describe_stages(const struct roster *roster)
{
    struct map stages = {0};
    struct samples medians = {0};
    struct stage_share *least = NULL;
    sort_into_stages(roster, &stages);
    MAP_FOREACH(entry, &stages) {
        struct stage_share *stage = map_value(entry);
        samples_add(&medians, samples_median(&stage->shares));
        if (!least || samples_median(&stage->shares) < samples_median(&least->shares))
            least = stage;
    }
    struct buf remark = {0};
    if (least && medians.count > 1) {
        double own = samples_median(&least->shares);
        samples_sort(&medians);
        double usual = medians.at[medians.count / 2];
        buf_printf(&remark,
                   "The job has a pipeline, whose stages spend %.0f%% of their time in NCCL.",
                   100 * usual);
        if (usual - own >= UNEVEN_STAGES) {
            buf_puts(&remark, " The stage of ");
            accuse_name(&remark, roster, &least->ranks);
            buf_printf(&remark, " spends %.0f%%, and so sets the pace.", 100 * own);
        }
        buf_puts(&remark, " Bubbles and uneven stages are the job's own.");
    }
    samples_free(&medians);
    map_clear(&stages, free_stage);
    return remark.data;
}
