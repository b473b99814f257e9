#include "daemon/watch/roster.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/watch/figures.h"

#define RECENT SECONDS(4)
#define LASTING SECONDS(60)

enum {
    TRACED_CALLS_KEPT = 4096
};

struct job_rank *job_part_find_rank(const struct job_part *part, const char *id)
{
    for (size_t i = 0; i < part->rank_count; i++)
        if (streq(part->ranks[i]->seen.id, id))
            return part->ranks[i];
    return NULL;
}

struct rank_ref rank_ref_of(const struct job_rank *rank)
{
    struct rank_ref ref = {rank->part};
    memcpy(ref.id, rank->seen.id, sizeof ref.id);
    return ref;
}

struct membership *job_rank_find_membership(const struct job_rank *rank, const char *name)
{
    for (size_t i = 0; i < rank->membership_count; i++)
        if (rank->memberships[i] && streq(rank->memberships[i]->use.name, name))
            return rank->memberships[i];
    return NULL;
}

void job_communicator_positions(const struct job_communicator *communicator,
                                struct ranks *positions)
{
    int *all = xcalloc(communicator->count, sizeof *all);
    for (size_t i = 0; i < communicator->count; i++)
        all[i] = communicator->members[i]->rank->position;
    qsort(all, communicator->count, sizeof *all, compare_ints);
    for (size_t i = 0; i < communicator->count; i++)
        if (all[i] >= 0)
            ranks_add(positions, all[i]);
    free(all);
}

/* A peer can start one collective without it, and no second. */
bool job_rank_outlived_watcher(const struct job_rank *rank)
{
    for (size_t i = 0; i < rank->membership_count; i++) {
        const struct job_communicator *communicator = rank->memberships[i]->communicator;
        for (size_t step = 1; step < communicator->count; step *= 2) {
            const struct membership *peer =
                communicator->members[(rank->memberships[i]->index + step) % communicator->count];
            if (peer->rank->seen.sight == SIGHT_KERNELS &&
                peer->started_at[1] > rank->part->heard_at + REPORT_FRESH_FOR)
                return true;
        }
    }
    return false;
}

void membership_stop_tracing(struct membership *membership)
{
    free(membership->trace.at);
    membership->trace = (struct call_trace){0};
    membership->traced = membership->recalled = false;
}

static struct membership *join(struct roster *roster, struct job_rank *rank,
                               const struct communicator_use *use)
{
    struct job_communicator *communicator = map_get_text(&roster->communicators, use->name);
    if (!communicator) {
        communicator = xcalloc(1, sizeof *communicator);
        memcpy(communicator->name, use->name, sizeof communicator->name);
        map_put_text(&roster->communicators, use->name, communicator);
    }
    if (!use->closed)
        figures_reopen_communicator(&roster->ended, communicator);
    struct membership *membership = xcalloc(1, sizeof *membership);
    *membership = (struct membership){rank, communicator, communicator->count, .busy = use->busy};
    *ARRAY_PUSH(communicator->members, communicator->count) = membership;
    communicator->size = MAX_OF(communicator->size, use->size);
    roster->membership_count++;
    roster->changed = true;
    return membership;
}

static void free_communicator(void *value)
{
    struct job_communicator *communicator = value;
    free(communicator->members);
    free(communicator->transfers);
    free(communicator);
}

static void leave(struct roster *roster, struct membership *membership)
{
    struct job_communicator *communicator = membership->communicator;
    figures_keep_communicator(&roster->ended, communicator);
    struct membership *last = communicator->members[--communicator->count];
    communicator->members[last->index = membership->index] = last;
    if (communicator->count == 0)
        free_communicator(map_remove_text(&roster->communicators, communicator->name));
    free(membership->trace.at);
    free(membership);
    roster->membership_count--;
    roster->changed = true;
}

static void fade_in(struct fading_share *share, double weight, int64_t part, int64_t whole)
{
    share->part = share->part * weight + (double)part;
    share->whole = share->whole * weight + (double)whole;
}

/* The board counts a kernel's time when it ends, and a long wait must show before that. */
static int64_t running_time(const struct watched_rank *seen, const char *name)
{
    const struct group_state *group = seen->state ? rank_state_group(seen->state, name) : NULL;
    bool runs = group && group->pending_count > 0 && !group->pending->queued;
    return runs && seen->life == LIFE_RUNNING ? seen->still_for : 0;
}

static void extend_trace(struct call_trace *trace, const struct communicator_use *use)
{
    size_t excess = MAX_OF(trace->count + use->trace_count, TRACED_CALLS_KEPT) - TRACED_CALLS_KEPT;
    if (excess > 0 && trace->at)
        memmove(trace->at, trace->at + excess, (trace->count -= excess) * sizeof *trace->at);
    for (size_t i = 0; i < use->trace_count; i++)
        if (!trace->at || trace->count == 0 ||
            use->trace[i].call.number > trace->at[trace->count - 1].call.number)
            *ARRAY_PUSH(trace->at, trace->count) = use->trace[i];
}

struct interval {
    int64_t length; /* 0 if there was no report before, or the rank has been gone since */
    double recent_weight, lasting_weight;
};

static void update_membership(struct membership *membership, const struct communicator_use *use,
                              const struct interval *interval)
{
    int64_t busy = use->busy + running_time(&membership->rank->seen, use->name);
    int64_t rise = MAX_OF(busy - membership->busy, 0);
    membership->busy += rise;
    if (interval->length > 0) {
        membership->watched += interval->length;
        membership->watched_busy += rise;
        fade_in(&membership->recent, interval->recent_weight, rise, interval->length);
        fade_in(&membership->lasting, interval->lasting_weight, rise, interval->length);
    }
    for (size_t i = 0; i < use->mark_count; i++) {
        bool known = false;
        for (size_t j = 0; j < MARKS_KEPT; j++)
            known |= membership->marks[j].number == use->marks[i].number;
        if (!known)
            membership->marks[membership->marks_seen++ % MARKS_KEPT] = use->marks[i];
    }
    struct quickest_call *quickest = &membership->quickest;
    if (use->quickest.time > 0 &&
        (use->quickest.bytes > quickest->bytes || !quickest->time ||
         (use->quickest.bytes == quickest->bytes && use->quickest.time < quickest->time)))
        *quickest = use->quickest;
    if (membership->traced || membership->recalled)
        extend_trace(&membership->trace, use);
    membership->use = *use;
    membership->use.trace = NULL;
    membership->use.trace_count = 0;
}

/* Takes it out of the rank's list. It is nearly always where it was in the last report. */
static struct membership *take_membership(struct job_rank *rank, const struct communicator_use *use,
                                          size_t hint)
{
    for (size_t step = 0; step < rank->membership_count; step++) {
        struct membership **at = &rank->memberships[(hint + step) % rank->membership_count];
        struct membership *found = *at;
        if (found && found->use.rank == use->rank && streq(found->use.name, use->name) &&
            found->use.collectives <= use->collectives) {
            *at = NULL;
            return found;
        }
    }
    return NULL;
}

static void leave_all(struct roster *roster, struct job_rank *rank)
{
    for (size_t i = 0; i < rank->membership_count; i++)
        if (rank->memberships[i])
            leave(roster, rank->memberships[i]);
    free(rank->memberships);
}

/* Takes `seen` over. */
static void update_rank(struct roster *roster, struct job_rank *rank, struct watched_rank *seen,
                        struct interval interval, int64_t now)
{
    struct communicator_use *uses = seen->communicators;
    size_t use_count = seen->communicator_count, count = 0;
    if (watched_rank_is_gone(&rank->seen))
        interval.length = 0;
    else if (watched_rank_is_gone(seen))
        rank->gone_at = now - seen->gone_for;
    roster->changed |= rank->seen.launcher_rank != seen->launcher_rank ||
                       watched_rank_is_gone(&rank->seen) != watched_rank_is_gone(seen) ||
                       rank->seen.joining.size != seen->joining.size ||
                       !streq(rank->seen.pci, seen->pci);
    watched_rank_free(&rank->seen);
    rank->seen = *seen;
    rank->seen.communicators = NULL;
    rank->seen.communicator_count = 0;
    *seen = (struct watched_rank){.communicators = uses, .communicator_count = use_count};

    struct membership **memberships = xcalloc(use_count, sizeof(struct membership *));
    int64_t launched = rank->launched;
    for (size_t i = 0; i < use_count; i++) {
        struct membership *membership = take_membership(rank, &uses[i], i);
        bool is_new = !membership;
        if (is_new && roster->membership_count >= MAX_MEMBERSHIPS) {
            rank->seen.sight = SIGHT_NOTHING;
            continue;
        }
        membership = memberships[count++] = is_new ? join(roster, rank, &uses[i]) : membership;
        int64_t before = membership->use.collectives + membership->use.transfers;
        for (int64_t rise = MIN_OF(uses[i].started - membership->use.started, 2); rise > 0;
             rise--) {
            membership->started_at[1] = membership->started_at[0];
            membership->started_at[0] = now;
        }
        update_membership(membership, &uses[i], is_new ? &(struct interval){0} : &interval);
        rank->launched += MAX_OF(uses[i].collectives + uses[i].transfers - before, 0);
        rank->launched = MIN_OF(rank->launched, INT64_MAX / 2);
    }
    rank->launched_at = rank->launched > launched ? now : rank->launched_at;
    rank->worked_at = rank->seen.working ? now : rank->worked_at;
    if (interval.length > 0 && launched > 0) {
        fade_in(&rank->recent_calls, interval.recent_weight, rank->launched - launched,
                interval.length);
        fade_in(&rank->all_calls, 1, rank->launched - launched, interval.length);
    }
    leave_all(roster, rank);
    rank->memberships = memberships;
    rank->membership_count = count;
}

void roster_drop_ranks(struct roster *roster, struct job_part *part)
{
    for (size_t i = 0; i < part->rank_count; i++) {
        if (!part->ranks[i])
            continue;
        leave_all(roster, part->ranks[i]);
        watched_rank_free(&part->ranks[i]->seen);
        free(part->ranks[i]);
        roster->membership_count--;
        roster->changed = true;
    }
    free(part->ranks);
    part->ranks = NULL;
    part->rank_count = 0;
}

static struct job_rank *take_rank(struct roster *roster, struct job_part *part, const char *id,
                                  size_t hint, int64_t now)
{
    for (size_t step = 0; step < part->rank_count; step++) {
        struct job_rank **at = &part->ranks[(hint + step) % part->rank_count], *found = *at;
        if (found && streq(found->seen.id, id)) {
            *at = NULL;
            return found;
        }
    }
    if (roster->membership_count >= MAX_MEMBERSHIPS)
        return NULL;
    struct job_rank *rank = xcalloc(1, sizeof *rank);
    *rank = (struct job_rank){part, .first_seen = now, .position = -1};
    memset(rank->history, NO_PERCENTAGE, sizeof rank->history);
    roster->membership_count++;
    roster->changed = true;
    return rank;
}

void roster_take_report(struct roster *roster, struct job_part *part, struct job_report *report,
                        int64_t now)
{
    int64_t length = part->report.clock ? MAX_OF(report->clock - part->report.clock, 0) : 0;
    const struct interval interval = {length, exp(-(double)length / RECENT),
                                      exp(-(double)length / LASTING)};
    struct job_rank **ranks = xcalloc(report->rank_count, sizeof(struct job_rank *));
    size_t count = 0;
    for (size_t i = 0; i < report->rank_count; i++) {
        struct job_rank *rank = take_rank(roster, part, report->ranks[i].id, i, now);
        if (rank)
            update_rank(roster, ranks[count++] = rank, &report->ranks[i], interval, now);
        watched_rank_free(&report->ranks[i]);
    }
    roster_drop_ranks(roster, part);
    part->ranks = ranks;
    part->rank_count = count;

    if (report->ended && !part->report.ended)
        part->ended_at = now;
    job_report_free(&part->report);
    free(report->ranks);
    part->report = *report;
    part->report.ranks = NULL;
    part->report.rank_count = 0;
    part->heard_at = now;
    part->left = false;
    *report = (struct job_report){0};
}

void roster_free(struct roster *roster)
{
    MAP_FOREACH(entry, &roster->parts) {
        struct job_part *part = map_value(entry);
        roster_drop_ranks(roster, part);
        job_report_free(&part->report);
        free(part->host);
        free(part->order);
    }
    map_clear(&roster->parts, free);
    map_clear(&roster->communicators, free_communicator);
    for (size_t i = 0; i < roster->ended.count; i++)
        communicator_figures_free(&roster->ended.at[i]);
    free(roster->ended.at);
    free(roster->ranks);
    cluster_free(&roster->cluster);
}
