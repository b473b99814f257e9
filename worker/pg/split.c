/* Dividing the world by colour.
 *
 * If every member read the list of its group, the store would carry the square of the group's size.
 * So each rank appends its colour to one list, and after a barrier only the world's first rank
 * reads it. That rank sorts the list, and writes each rank's place under a key of that rank's own.
 * Writes have no reply, so every rank makes the same few round trips in a world of any size. */
#include <stdio.h>
#include <stdlib.h>

#include "worker/pg/group.h"

struct choice {
    int64_t colour, rank;
};

struct split_round {
    struct group *world;
    struct store_client *store;
    int64_t deadline;
};

static const char *place_key(const struct split_round *round, int rank, char key[BARRIER_KEY_SIZE])
{
    char use[24];
    snprintf(use, sizeof use, "place/%d", rank);
    return host_barrier_key(round->world, use, key);
}

static int by_colour_then_rank(const void *left, const void *right)
{
    const struct choice *a = left, *b = right;
    if (a->colour != b->colour)
        return a->colour < b->colour ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static int place_members(const struct split_round *round, const struct choice *members, int size,
                         struct error *err)
{
    char key[BARRIER_KEY_SIZE];

    for (int i = 0; i < size; i++) {
        const struct group_place place = {.rank = i, .size = size, .first = (int)members[0].rank};
        if (store_client_set(round->store, place_key(round, (int)members[i].rank, key), &place,
                             sizeof place, round->deadline, err) < 0)
            return -1;
    }
    return 0;
}

static int place_everyone(const struct split_round *round, const char *list_key, struct error *err)
{
    int count = group_size(round->world);
    struct choice *choices = xcalloc((size_t)count, sizeof *choices);

    int result = store_client_get_exactly(round->store, list_key, choices,
                                          (size_t)count * sizeof *choices, round->deadline, err);
    qsort(choices, (size_t)count, sizeof *choices, by_colour_then_rank);
    for (int start = 0, end = 0; result == 0 && start < count; start = end) {
        while (end < count && choices[end].colour == choices[start].colour)
            end++;
        result = place_members(round, choices + start, end - start, err);
    }
    free(choices);
    return result;
}

struct group *group_split(struct pg *pg, int64_t colour, const struct group_options *options,
                          struct error *err)
{
    struct group *world = pg_world(pg);
    const struct split_round round = {world, pg->config.store, host_barrier_begin(world)};
    const struct choice mine = {colour, world->rank};
    struct group_place place;
    char key[BARRIER_KEY_SIZE];

    host_barrier_key(world, "colours", key);
    if (store_client_append(round.store, key, &mine, sizeof mine, round.deadline, err) < 0 ||
        host_barrier_await(world, round.deadline, err) < 0 ||
        (world->rank == 0 && place_everyone(&round, key, err) < 0) ||
        store_client_get_exactly(round.store, place_key(&round, world->rank, key), &place,
                                 sizeof place, round.deadline, err) < 0)
        return NULL;
    return group_add(pg, place, options);
}
