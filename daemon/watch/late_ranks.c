/* Whoever comes last to a collective has the shortest kernel. So each rank's share of time in each
 * communicator, on its own clock, is held against the median of the others. Only ranks of one
 * pipeline stage are alike, and a stage is known by its place in the communicators in which it
 * sends to one or two neighbours. Where waits are known only within a host, so is likeness. */
#include "daemon/watch/late_ranks.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/watch/accuse.h"
#include "proto/util/stats.h"

enum {
    MOST_MEASURES = 128 /* members, of which a median is taken */
};

/* Stages that differ by less are called even. */
static const double UNEVEN_STAGES = 0.05;

/* A copy of all that comparing needs, since a large job's members lie all over the memory. */
struct member_share {
    struct membership *member; /* NULL if it cannot be judged */
    uint64_t likeness;
    int position;
    float share[SHARE_SPANS], total[SHARE_SPANS]; /* here, and in all its rank's communicators */
};

/* Whether its kernels are timed, and it is running. */
static bool can_judge(const struct membership *membership)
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

/* In communicators of two, all the middle stages have the same places. So the stage before is mixed
 * in, which has been worked out by then. */
static uint64_t stage_of(const struct job_rank *rank)
{
    uint64_t stage = 0;
    for (size_t i = 0; i < rank->membership_count; i++) {
        const struct membership *member = rank->memberships[i];
        if (!is_pipeline(&member->use))
            continue;
        uint64_t place = (uint64_t)member->use.size << 32 | (uint64_t)(member->use.rank + 1);
        if (member->communicator->count == 2) {
            const struct job_rank *other = member->communicator->members[!member->index]->rank;
            place += other->position < rank->position ? other->stage >> 8 : 0;
        }
        stage += place * place * UINT64_C(0x9e3779b97f4a7c15) + place;
    }
    return stage;
}

static double share_of(const struct membership *member, enum share_span span)
{
    return fading_share_value(span == SHARE_LASTING ? &member->lasting : &member->recent);
}

static double total_share(const struct job_rank *rank, enum share_span span)
{
    double total = 0;
    for (size_t i = 0; i < rank->membership_count; i++)
        total += share_of(rank->memberships[i], span);
    return total;
}

static bool can_compare(const struct membership *member)
{
    return member->use.collectives > 0 && can_judge(member);
}

/* Members are alike if this is. */
static uint64_t likeness_of(const struct membership *member)
{
    return member->rank->stage + (member->use.local_waits ? member->rank->part->serial : 0);
}

/* Each communicator's from its `first_share` on. For the caller to free. */
static struct member_share *copy_shares(const struct roster *roster)
{
    size_t count = 0;
    MAP_FOREACH(entry, &roster->communicators) {
        struct job_communicator *communicator = map_value(entry);
        communicator->first_share = count;
        count += communicator->count;
    }
    struct member_share *shares = xcalloc(count, sizeof *shares);
    for (size_t i = 0; i < roster->size; i++) {
        struct job_rank *rank = roster->ranks[i];
        struct member_share own = {.position = (int)i};
        rank->stage = stage_of(rank);
        for (enum share_span span = 0; span < SHARE_SPANS; span++)
            own.total[span] = (float)total_share(rank, span);
        for (size_t j = 0; j < rank->membership_count; j++) {
            own.member = rank->memberships[j];
            own.likeness = likeness_of(own.member);
            for (enum share_span span = 0; span < SHARE_SPANS; span++)
                own.share[span] = (float)share_of(own.member, span);
            if (can_compare(own.member))
                shares[own.member->communicator->first_share + own.member->index] = own;
        }
    }
    return shares;
}

static int by_likeness_then_share(const void *left, const void *right, void *span)
{
    const struct member_share *a = left, *b = right;
    float x = a->share[*(enum share_span *)span], y = b->share[*(enum share_span *)span];
    if (a->likeness != b->likeness)
        return a->likeness < b->likeness ? -1 : 1;
    return x != y ? (x < y ? -1 : 1) : a->position - b->position;
}

/* Of two communicators in which a rank is about as late, that with far more calls tells more. */
static bool tells_more(const struct membership *member, double deficit,
                       const struct rank_lead *lead)
{
    if (!lead->membership || deficit < LATENESS_MATTERS / 2 || lead->deficit < LATENESS_MATTERS / 2)
        return !lead->membership || deficit > lead->deficit;
    int64_t calls = member->use.collectives, other_calls = lead->membership->use.collectives;
    double weight = calls > 2 * other_calls ? 1.5 : other_calls > 2 * calls ? 1 / 1.5 : 1;
    return deficit * weight > lead->deficit;
}

/* Those above the median are the measure, so that half of a group may be late. */
static void compare_like(const struct member_share *like, size_t count, enum share_span span,
                         struct rank_lead *leads)
{
    struct samples elsewhere = {0};
    size_t stride = 1 + count / MOST_MEASURES;
    for (size_t i = count / 2; i < count; i += stride)
        samples_add(&elsewhere, like[i].total[span] - like[i].share[span]);
    double usual = like[count / 2].share[span], usual_elsewhere = samples_median(&elsewhere);
    for (const struct member_share *at = like; at < like + count; at++) {
        struct rank_lead *lead = &leads[at->position];
        double deficit = usual - at->share[span];
        double above = at->total[span] - at->share[span] - usual_elsewhere;
        if (tells_more(at->member, deficit, lead))
            *lead = (struct rank_lead){at->member, deficit, above,
                                       fmax(lead->deficit, lead->next_deficit), count};
        else
            lead->next_deficit = fmax(lead->next_deficit, deficit);
    }
    samples_free(&elsewhere);
}

static void compare_members(struct member_share *shares, size_t all,
                            struct rank_lead *leads[SHARE_SPANS])
{
    size_t count = 0;
    for (size_t i = 0; i < all; i++)
        if (shares[i].member)
            shares[count++] = shares[i];
    for (enum share_span span = 0; span < SHARE_SPANS; span++) {
        qsort_r(shares, count, sizeof *shares, by_likeness_then_share, &span);
        for (size_t first = 0, end; first < count; first = end) {
            for (end = first; end < count && shares[end].likeness == shares[first].likeness;)
                end++;
            if (end - first > 1)
                compare_like(shares + first, end - first, span, leads[span]);
        }
    }
}

void late_ranks_measure(const struct roster *roster, struct rank_lead *leads[SHARE_SPANS])
{
    struct member_share *shares = copy_shares(roster);
    for (enum share_span span = 0; span < SHARE_SPANS; span++)
        leads[span] = xcalloc(roster->size, sizeof(struct rank_lead));
    MAP_FOREACH(entry, &roster->communicators) {
        const struct job_communicator *communicator = map_value(entry);
        compare_members(shares + communicator->first_share, communicator->count, leads);
    }
    free(shares);
}

size_t late_ranks_choose_peers(const struct membership *suspect, struct membership **peers,
                               size_t most)
{
    const struct job_communicator *communicator = suspect->communicator;
    struct member_share *shares = xcalloc(communicator->count, sizeof *shares);
    enum share_span span = SHARE_RECENT;
    size_t like = 0;
    for (size_t i = 0; i < communicator->count; i++) {
        struct membership *member = communicator->members[i];
        if (member != suspect && likeness_of(member) == likeness_of(suspect) && can_compare(member))
            shares[like++] =
                (struct member_share){member, .position = member->rank->position,
                                      .share[SHARE_RECENT] = (float)share_of(member, span)};
    }
    qsort_r(shares, like, sizeof *shares, by_likeness_then_share, &span);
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
        uint64_t key = rank->stage;
        if (!key || rank->seen.sight != SIGHT_KERNELS)
            continue;
        struct stage_share *stage = map_ensure(stages, &key, sizeof key, sizeof *stage);
        ranks_add(&stage->ranks, (int)i);
        samples_add(&stage->shares, fmin(total_share(rank, SHARE_LASTING), 1));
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
