/* A rank's waiting is its time in each communicator beyond that of the member which spends least
 * there. Its history has a fixed number of entries, so neighbours are merged whenever it fills up.
 */
#include "daemon/watch/figures.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

#define FIRST_PERIOD SECONDS(2)

enum {
    MOST_ENDED = 64,
    /* A status is asked for twice a second. */
    LIVE_RANKS = 512,
    LIVE_COMMUNICATORS = 128,
    FINAL_COMMUNICATORS = 4096,
};

static double share_of(const struct membership *member, bool whole_life)
{
    if (member->rank->seen.sight != SIGHT_KERNELS || member->watched == 0)
        return NAN;
    return fmin(whole_life ? (double)member->watched_busy / (double)member->watched
                           : fading_share_value(&member->recent),
                1);
}

struct rank_shares {
    double in_calls, waiting;
};

/* By position, for the caller to free. */
static struct rank_shares *measure_ranks(const struct roster *roster, bool whole_life)
{
    struct rank_shares *shares = xcalloc(roster->size, sizeof *shares);
    for (size_t i = 0; i < roster->size; i++)
        shares[i] = (struct rank_shares){NAN, NAN};
    MAP_FOREACH(entry, &roster->communicators) {
        const struct job_communicator *communicator = map_value(entry);
        double least = NAN;
        for (size_t i = 0; i < communicator->count; i++)
            least = fmin(least, share_of(communicator->members[i], whole_life));
        for (size_t i = 0; i < communicator->count; i++) {
            const struct membership *member = communicator->members[i];
            double share = share_of(member, whole_life);
            if (isnan(share) || member->rank->position < 0)
                continue;
            struct rank_shares *own = &shares[member->rank->position];
            own->in_calls = fmin(fmax(own->in_calls, 0) + share, 1);
            own->waiting = fmin(fmax(own->waiting, 0) + share - least, 1);
        }
    }
    return shares;
}

static int8_t open_entry(const struct job_rank *rank)
{
    return rank->history_weight > 0
               ? (int8_t)lroundf(100 * rank->history_sum / rank->history_weight)
               : (int8_t)NO_PERCENTAGE;
}

static void halve(int8_t history[MAX_HISTORY])
{
    for (size_t i = 0; i < MAX_HISTORY / 2; i++) {
        int8_t a = history[2 * i], b = history[2 * i + 1];
        history[i] =
            (int8_t)(a == NO_PERCENTAGE || b == NO_PERCENTAGE ? MAX_OF(a, b) : (a + b + 1) / 2);
    }
    memset(history + MAX_HISTORY / 2, NO_PERCENTAGE, MAX_HISTORY / 2);
}

void figures_note(struct history_clock *clock, const struct roster *roster, int64_t now)
{
    if (roster->communicators.head && !clock->period)
        *clock = (struct history_clock){FIRST_PERIOD, now, now};
    if (!clock->period)
        return;
    struct rank_shares *shares = measure_ranks(roster, false);
    float weight = (float)to_seconds(now - clock->noted_at);
    bool closes = now - clock->entry_began >= clock->period,
         full = closes && clock->length + 1 == MAX_HISTORY;
    for (size_t i = 0; i < roster->size; i++) {
        struct job_rank *rank = roster->ranks[i];
        if (!isnan(shares[i].waiting) && !watched_rank_is_gone(&rank->seen) &&
            !job_part_is_silent(rank->part, now)) {
            rank->history_sum += weight * (float)shares[i].waiting;
            rank->history_weight += weight;
        }
        rank->history[clock->length] = open_entry(rank);
        if (closes)
            rank->history_sum = rank->history_weight = 0;
        if (full)
            halve(rank->history);
    }
    clock->noted_at = now;
    clock->open = !closes;
    clock->entry_began += closes ? clock->period : 0;
    clock->length = full ? MAX_HISTORY / 2 : clock->length + closes;
    clock->period *= full ? 2 : 1;
    free(shares);
}

/* As nccl-tests counts it: all-gather and reduce-scatter give their size for one rank. */
static double bus_bandwidth(const struct quickest_call *call, int size)
{
    double bytes = (double)call->bytes *
                   (call->op == OP_ALL_GATHER || call->op == OP_REDUCE_SCATTER ? size : 1);
    bool telling =
        call->op != OP_BROADCAST && call->op != OP_REDUCE; /* their roots or leaves end early */
    return call->time && telling
               ? bytes / (double)call->time * collective_bus_factor(call->op, size)
               : NAN;
}

/* All but its name and members, which are dear in a large job. */
static struct communicator_figures measure_communicator(const struct job_communicator *communicator,
                                                        bool whole_life)
{
    struct communicator_figures figures = {
        .size = MAX_OF(communicator->size, (int)communicator->count), .closed = true};
    struct samples shares = {0};
    for (size_t i = 0; i < communicator->count; i++) {
        const struct communicator_use *use = &communicator->members[i]->use;
        figures.calls = MAX_OF(figures.calls, use->collectives + use->transfers);
        figures.bytes = MAX_OF(figures.bytes, use->bytes);
        figures.closed &= use->closed;
        samples_add(&shares, share_of(communicator->members[i], whole_life));
    }
    figures.in_calls = samples_median(&shares);
    figures.busbw = bus_bandwidth(&communicator->quickest, figures.size);
    figures.op_bytes = communicator->quickest.bytes;
    samples_free(&shares);
    return figures;
}

static void name_communicator(struct communicator_figures *figures,
                              const struct job_communicator *communicator)
{
    struct map hosts = {0};
    int *numbers = xcalloc(communicator->count, sizeof *numbers);
    for (size_t i = 0; i < communicator->count; i++) {
        struct job_rank *rank = communicator->members[i]->rank;
        numbers[i] = rank->number;
        map_put_text(&hosts, rank->part->host, rank);
    }
    qsort(numbers, communicator->count, sizeof *numbers, compare_ints);
    for (size_t i = 0; i < communicator->count; i++)
        ranks_add(&figures->ranks, numbers[i]);
    figures->name = xstrdup(communicator->name);
    figures->hosts = (int)map_count(&hosts);
    figures->op = communicator->quickest.time
                      ? xstrdup(collective_op_names[communicator->quickest.op])
                      : NULL;
    map_clear(&hosts, NULL);
    free(numbers);
}

static struct communicator_figures *find_ended(const struct ended_communicators *ended,
                                               const char *name)
{
    for (size_t i = 0; i < ended->count; i++)
        if (streq(ended->at[i].name, name))
            return &ended->at[i];
    return NULL;
}

void figures_keep_communicator(struct ended_communicators *ended,
                               struct job_communicator *communicator)
{
    if (communicator->ending)
        return;
    communicator->ending = true;
    ended->total++;
    struct communicator_figures figures = measure_communicator(communicator, true), *place = NULL;
    if (ended->count < MOST_ENDED)
        place = ARRAY_PUSH(ended->at, ended->count);
    for (size_t i = 0; ended->count == MOST_ENDED && i < MOST_ENDED; i++)
        if (ended->at[i].calls < (place ? place->calls : figures.calls))
            place = &ended->at[i];
    if (!place)
        return;
    communicator_figures_free(place);
    name_communicator(&figures, communicator);
    figures.closed = true;
    *place = figures;
}

void figures_reopen_communicator(struct ended_communicators *ended,
                                 struct job_communicator *communicator)
{
    struct communicator_figures *kept = find_ended(ended, communicator->name);
    ended->total -= kept || communicator->ending;
    communicator->ending = false;
    if (kept) {
        communicator_figures_free(kept);
        *kept = ended->at[--ended->count];
    }
}

struct ranked_communicator {
    struct communicator_figures figures;
    const struct job_communicator
        *live; /* NULL if the figures are borrowed from one that has ended */
};

static int by_activity(const void *left, const void *right)
{
    const struct communicator_figures *a = left, *b = right;
    double x = fmax(a->in_calls, 0) - a->closed, y = fmax(b->in_calls, 0) - b->closed;
    return x != y ? (x < y) - (x > y) : (a->calls < b->calls) - (a->calls > b->calls);
}

static bool is_in_use(const struct job_communicator *communicator)
{
    return communicator && (!communicator->ending || !communicator->members[0]->use.closed);
}

static void list_communicators(const struct roster *roster, bool final, struct job_figures *figures)
{
    struct ranked_communicator *all = NULL;
    size_t count = 0;
    figures->communicator_total = roster->ended.total;
    MAP_FOREACH(entry, &roster->communicators) {
        const struct job_communicator *communicator = map_value(entry);
        figures->communicator_total += !communicator->ending;
        if (is_in_use(communicator) || !find_ended(&roster->ended, communicator->name))
            *ARRAY_PUSH(all, count) = (struct ranked_communicator){
                measure_communicator(communicator, final), communicator};
    }
    for (size_t i = 0; i < roster->ended.count; i++)
        if (!is_in_use(map_get_text(&roster->communicators, roster->ended.at[i].name)))
            ARRAY_PUSH(all, count)->figures = roster->ended.at[i];
    if (all)
        qsort(all, count, sizeof *all, by_activity);
    for (size_t i = 0; i < count && i < (final ? FINAL_COMMUNICATORS : LIVE_COMMUNICATORS); i++) {
        struct communicator_figures *listed =
            ARRAY_PUSH(figures->communicators, figures->communicator_count);
        *listed = all[i].live ? all[i].figures : communicator_figures_copy(&all[i].figures);
        if (all[i].live)
            name_communicator(listed, all[i].live);
    }
    free(all);
}

static const char *state_of(const struct job_rank *rank, const struct ranks *awaited,
                            const struct ranks *waiting)
{
    if (rank->seen.life != LIFE_RUNNING)
        return rank_life_names[rank->seen.life];
    if (ranks_contain(awaited, rank->number))
        return "awaited";
    if (ranks_contain(waiting, rank->number))
        return "waiting";
    return rank->seen.sight == SIGHT_NOTHING ? "unwatched" : "running";
}

struct ranked_rank {
    double waiting;
    int position;
};

static int by_waiting(const void *left, const void *right)
{
    const struct ranked_rank *a = left, *b = right;
    return a->waiting != b->waiting ? (a->waiting < b->waiting ? -1 : 1)
                                    : a->position - b->position;
}

/* Which positions to list: the awaited, and those who wait least and most. */
static bool *choose_ranks(const struct roster *roster, const struct rank_shares *shares,
                          const struct ranks *awaited, size_t most)
{
    bool *chosen = xcalloc(roster->size, sizeof *chosen);
    struct ranked_rank *order = xcalloc(roster->size, sizeof *order);
    for (size_t i = 0; i < roster->size; i++)
        order[i] = (struct ranked_rank){
            ranks_contain(awaited, roster->ranks[i]->number) ? -1 : fmax(shares[i].waiting, 0),
            (int)i};
    qsort(order, roster->size, sizeof *order, by_waiting);
    for (size_t i = 0; i < roster->size; i++)
        chosen[order[i].position] = i < most - most / 4 || roster->size - i <= most / 4;
    free(order);
    return chosen;
}

void figures_describe(const struct roster *roster, const struct history_clock *clock,
                      const struct ranks *awaited, const struct ranks *waiting,
                      enum figures_detail detail, struct job_figures *figures)
{
    bool final = detail == FIGURES_FINAL;
    struct rank_shares *shares = measure_ranks(roster, final);
    bool *chosen = choose_ranks(roster, shares, awaited, final ? roster->size * 2 : LIVE_RANKS);
    struct samples in_calls = {0}, waits = {0}, rates = {0};
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        samples_add(&in_calls, shares[i].in_calls);
        samples_add(&waits, shares[i].waiting);
        const struct fading_share *calls = final ? &rank->all_calls : &rank->recent_calls;
        samples_add(&rates, calls->whole > 0 ? fading_share_value(calls) * 1e9 : NAN);
        if (!chosen[i] || detail == FIGURES_BRIEF)
            continue;
        struct rank_figures *listed = ARRAY_PUSH(figures->ranks, figures->rank_count);
        *listed = (struct rank_figures){rank->number,
                                        rank->seen.pid,
                                        xstrdup(rank->part->host),
                                        xstrdup(state_of(rank, awaited, waiting)),
                                        rank->launched,
                                        shares[i].in_calls,
                                        shares[i].waiting};
        memcpy(listed->history, rank->history, sizeof listed->history);
    }
    figures->in_calls = samples_median(&in_calls);
    figures->waiting_share = samples_median(&waits);
    figures->calls_per_second = samples_median(&rates);
    figures->rank_total = roster->size;
    figures->history_length = clock->length + clock->open;
    figures->history_period = to_seconds(clock->period);
    if (detail != FIGURES_BRIEF)
        list_communicators(roster, final, figures);
    samples_free(&in_calls);
    samples_free(&waits);
    samples_free(&rates);
    free(chosen);
    free(shares);
}
