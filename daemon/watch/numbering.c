/* A job's ranks are its launcher's, if that gave every one a number of its own, or else those of
 * its largest communicator. Any that is left over gets the next free number.
 *
 * After a restart, new processes stand for those that have gone, and a job may have come back
 * smaller. But the newcomers are held back for a moment while a death is yet to be judged, which
 * needs the ranks as they were.
 *
 * The order in which ranks are first reported does not prove a restart: a short job may be over on
 * one host before another has reported it. So ranks that communicators connect are never parted. */
#include "daemon/watch/numbering.h"

#include <stdlib.h>

#define JUDGED_WITHIN SECONDS(6)

static int by_number_then_age(const void *left, const void *right)
{
    const struct job_rank *a = *(struct job_rank *const *)left,
                          *b = *(struct job_rank *const *)right;
    if (a->number != b->number)
        return (unsigned)a->number < (unsigned)b->number ? -1 : 1; /* none comes last */
    if (a->first_seen != b->first_seen)
        return a->first_seen < b->first_seen ? -1 : 1;
    return a->position - b->position;
}

static void sort(struct roster *roster)
{
    for (size_t i = 0; i < roster->size; i++)
        roster->ranks[i]->position = (int)i;
    if (roster->ranks)
        qsort(roster->ranks, roster->size, sizeof(struct job_rank *), by_number_then_age);
}

/* A rank that is gone when first reported must stay. A process without a communicator need not. */
static bool has_successor_on_host(const struct job_rank *rank)
{
    int64_t since = MAX_OF(rank->gone_at, rank->membership_count > 0 ? rank->first_seen : 0);
    for (size_t i = 0; i < rank->part->rank_count; i++)
        if (rank->part->ranks[i]->first_seen > since)
            return true;
    return false;
}

/* When it went or was last heard of; or 0 if it lives. */
static int64_t lost_at(const struct job_rank *rank, int64_t now)
{
    return watched_rank_is_gone(&rank->seen)     ? rank->gone_at
           : job_part_is_silent(rank->part, now) ? rank->part->heard_at
                                                 : 0;
}

/* Those in a watcher's first report may be of any age. */
static bool came_later(const struct job_rank *rank)
{
    return rank->first_seen > rank->part->began_at;
}

static void list_all(struct roster *roster)
{
    MAP_FOREACH(entry, &roster->parts) {
        const struct job_part *part = map_value(entry);
        for (size_t i = 0; i < part->rank_count; i++) {
            part->ranks[i]->number = part->ranks[i]->seen.launcher_rank;
            part->ranks[i]->position = -1;
            *ARRAY_PUSH(roster->ranks, roster->size) = part->ranks[i];
        }
    }
}

/* Spreads `chosen` to all that communicators connect with those that have it. A communicator with
 * more members than its size has had its id used again, and connects nobody. */
static void choose_peers(struct roster *roster)
{
    struct job_rank **pending = NULL;
    size_t count = 0;
    MAP_FOREACH(entry, &roster->communicators)
        ((struct job_communicator *)map_value(entry))->chosen = false;
    for (size_t i = 0; i < roster->size; i++)
        if (roster->ranks[i]->chosen)
            *ARRAY_PUSH(pending, count) = roster->ranks[i];
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < pending[i]->membership_count; j++) {
            struct job_communicator *shared = pending[i]->memberships[j]->communicator;
            if (shared->chosen || shared->count > (size_t)shared->size)
                continue;
            shared->chosen = true;
            for (size_t k = 0; k < shared->count; k++) {
                struct job_rank *peer = shared->members[k]->rank;
                if (!peer->chosen)
                    *ARRAY_PUSH(pending, count) = peer;
                peer->chosen = true;
            }
        }
    }
    free(pending);
}

static void hold_back_newcomers(struct roster *roster, int64_t now)
{
    int64_t death = INT64_MAX;
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        if (watched_rank_has_died(&rank->seen) && !rank->death_judged &&
            now - rank->gone_at < JUDGED_WITHIN)
            death = MIN_OF(death, MAX_OF(rank->gone_at, rank->first_seen));
    }
    if (death == INT64_MAX)
        return;
    for (size_t i = 0; i < roster->size; i++)
        roster->ranks[i]->chosen =
            roster->ranks[i]->first_seen <= death || !came_later(roster->ranks[i]);
    choose_peers(roster);
    size_t kept = 0;
    for (size_t i = 0; i < roster->size; i++)
        if (roster->ranks[i]->chosen)
            roster->ranks[kept++] = roster->ranks[i];
    roster->changed |= kept < roster->size;
    roster->size = kept;
}

/* Those that were lost before the newest ranks came, are not connected with them, and have no
 * living peer. */
static void retire_lost(struct roster *roster, int64_t now)
{
    int64_t newest = 0;
    MAP_FOREACH(entry, &roster->communicators)
        ((struct job_communicator *)map_value(entry))->has_live_member = false;
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        for (size_t j = 0; !lost_at(rank, now) && j < rank->membership_count; j++)
            rank->memberships[j]->communicator->has_live_member = true;
        if (rank->membership_count > 0 && came_later(rank))
            newest = MAX_OF(newest, rank->first_seen);
    }
    for (size_t i = 0; i < roster->size; i++)
        roster->ranks[i]->chosen = roster->ranks[i]->first_seen >= newest;
    choose_peers(roster);
    size_t kept = 0;
    for (size_t i = 0; i < roster->size; i++) {
        struct job_rank *rank = roster->ranks[i];
        bool retired = !rank->chosen && rank->membership_count > 0 && lost_at(rank, now) &&
                       lost_at(rank, now) < newest;
        for (size_t j = 0; retired && j < rank->membership_count; j++)
            retired = !rank->memberships[j]->communicator->has_live_member;
        if (!retired)
            roster->ranks[kept++] = rank;
    }
    roster->size = kept;
}

static void drop_replaced(struct roster *roster)
{
    sort(roster);
    size_t kept = 0;
    for (size_t i = 0, newest = 0; i < roster->size; i++) {
        struct job_rank *rank = roster->ranks[i];
        for (newest = MAX_OF(newest, i);
             newest + 1 < roster->size && roster->ranks[newest + 1]->number == rank->number;)
            newest++;
        bool replaced =
            watched_rank_is_gone(&rank->seen) &&
            (rank->number < 0 ? has_successor_on_host(rank)
                              : newest > i && roster->ranks[newest]->first_seen > rank->first_seen);
        rank->position = -1;
        if (!replaced)
            roster->ranks[kept++] = rank;
    }
    roster->size = kept;
}

static bool launcher_numbers_all(const struct roster *roster)
{
    for (size_t i = 0; i < roster->size; i++) {
        const struct job_rank *rank = roster->ranks[i];
        if (rank->number < 0 ? rank->membership_count > 0 || rank->seen.joining.size
                             : i > 0 && roster->ranks[i - 1]->number == rank->number)
            return false;
    }
    return true;
}

/* The children of one rank all inherit its number, and they have a communicator in common. */
static bool has_duplicate_numbers(const struct roster *roster)
{
    for (size_t i = 1; i < roster->size; i++) {
        const struct job_rank *a = roster->ranks[i - 1], *b = roster->ranks[i];
        if (a->number >= 0 && a->number == b->number && a->membership_count > 0 &&
            b->membership_count > 0 && !job_rank_find_membership(b, a->memberships[0]->use.name))
            return true;
    }
    return false;
}

static size_t size_of(const struct job_communicator *communicator)
{
    return MAX_OF((size_t)communicator->size, communicator->count);
}

static void number_by_communicator(struct roster *roster)
{
    const struct job_communicator *largest = NULL;
    for (size_t i = 0; i < roster->size; i++) {
        struct job_rank *rank = roster->ranks[i];
        rank->number = rank->seen.joining.size ? rank->seen.joining.rank : -1;
        for (size_t j = 0; j < rank->membership_count; j++)
            if (!largest || size_of(rank->memberships[j]->communicator) > size_of(largest))
                largest = rank->memberships[j]->communicator;
    }
    for (size_t i = 0; largest && i < largest->count; i++)
        largest->members[i]->rank->number = largest->members[i]->use.rank;
    sort(roster);
    for (size_t i = roster->size; i > 1; i--)
        if (roster->ranks[i - 1]->number == roster->ranks[i - 2]->number)
            roster->ranks[i - 1]->number = -1;
    sort(roster);
}

static void find_ambiguous(struct job_communicator *communicator)
{
    struct map seen = {0};
    communicator->ambiguous = false;
    for (size_t i = 0; i < communicator->count; i++) {
        struct membership *member = communicator->members[i];
        if (member->rank->position >= 0)
            communicator->ambiguous |=
                map_put(&seen, &member->use.rank, sizeof member->use.rank, member) ||
                (member->use.size && member->use.size != communicator->size);
    }
    map_clear(&seen, NULL);
}

void numbering_settle(struct roster *roster, bool ended, int64_t now)
{
    if (!roster->changed)
        return;
    roster->changed = false;
    free(roster->ranks);
    roster->ranks = NULL;
    roster->size = 0;
    cluster_free(&roster->cluster);
    list_all(roster);
    if (!ended)
        hold_back_newcomers(roster, now);
    retire_lost(roster, now);
    drop_replaced(roster);
    roster->shared_numbers = has_duplicate_numbers(roster);
    if (!launcher_numbers_all(roster))
        number_by_communicator(roster);
    for (size_t i = 0; i < roster->size; i++) {
        roster->ranks[i]->position = (int)i;
        if (roster->ranks[i]->number < 0)
            roster->ranks[i]->number = i ? roster->ranks[i - 1]->number + 1 : 0;
    }
    MAP_FOREACH(entry, &roster->communicators)
        find_ambiguous(map_value(entry));
}
