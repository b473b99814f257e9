/* A job's ranks are its launcher's, if that gave every one a number of its own, or else those of
 * its largest communicator. Any that is left over gets the next free number. */
#include "daemon/watch/numbering.h"

#include <stdlib.h>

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

static bool has_successor_on_host(const struct job_rank *rank)
{
    for (size_t i = 0; i < rank->part->rank_count; i++)
        if (rank->part->ranks[i]->first_seen > rank->gone_at)
            return true;
    return false;
}

/* After a restart, new processes stand for those that have gone. */
static void gather(struct roster *roster)
{
    MAP_FOREACH(entry, &roster->parts) {
        const struct job_part *part = map_value(entry);
        for (size_t i = 0; i < part->rank_count; i++) {
            part->ranks[i]->number = part->ranks[i]->seen.launcher_rank;
            *ARRAY_PUSH(roster->ranks, roster->size) = part->ranks[i];
        }
    }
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

void numbering_settle(struct roster *roster)
{
    if (!roster->changed)
        return;
    roster->changed = false;
    free(roster->ranks);
    roster->ranks = NULL;
    roster->size = 0;
    cluster_free(&roster->cluster);
    gather(roster);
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
