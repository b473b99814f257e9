#include "daemon/strategy/turns.h"

#include <stdlib.h>

#include "proto/util/map.h"

/* Workers under different names may have one GPU, so it goes by the UUID where that is known. */
static const char *name_of_gpu(const struct cluster *cluster, int rank)
{
    const struct cluster_rank *own = &cluster->ranks[rank];
    return own->endpoint.uuid ? own->endpoint.uuid : own->shares_gpu ? own->endpoint.host : NULL;
}

struct turns turns_create(const struct cluster *cluster)
{
    struct turns turns = {cluster, xcalloc(cluster->size, sizeof(int)),
                          xcalloc(cluster->size, sizeof(int))};
    struct map firsts = {0};
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        const char *name = name_of_gpu(cluster, rank);
        const int *first = name ? map_get_text(&firsts, name) : NULL;
        turns.gpus[rank] = first ? *first : rank;
        turns.sharers[turns.gpus[rank]]++;
        if (name && !first)
            map_put_text(&firsts, name, &turns.gpus[rank]);
    }
    map_clear(&firsts, NULL);
    for (size_t rank = 0; rank < cluster->size; rank++) {
        turns.sharers[rank] = turns.sharers[turns.gpus[rank]];
        turns.most_sharers = MAX_OF(turns.most_sharers, turns.sharers[rank]);
    }
    return turns;
}

static void free_list(struct turn *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ranks_free(&list[i].ranks);
    free(list);
}

void turns_free(struct turns *turns)
{
    free_list(turns->waiting, turns->waiting_count);
    free_list(turns->running, turns->running_count);
    free(turns->gpus);
    free(turns->sharers);
}

void turns_add(struct turns *turns, struct turn turn)
{
    struct turn *added = ARRAY_PUSH(turns->waiting, turns->waiting_count);
    *added = (struct turn){.fresh = turn.fresh};
    ranks_add_all(&added->ranks, &turn.ranks);
}

/* False if nothing is left to do: one rank cannot do the work of several. */
static bool keep_participants(struct ranks *ranks, const struct participants *participants)
{
    size_t kept = 0, least = MIN_OF(ranks->count, 2);
    for (size_t i = 0; i < ranks->count; i++)
        if (participants_has(participants, ranks->at[i]))
            ranks->at[kept++] = ranks->at[i];
    ranks->count = kept;
    return kept >= least;
}

/* `taken` is by GPU, and then by host. */
static bool take(const struct turns *turns, const struct ranks *ranks, bool by_host, bool *taken)
{
    bool *host = &taken[turns->cluster->size + (size_t)turns->cluster->ranks[ranks->at[0]].host];
    bool available = !(by_host && *host);
    for (size_t i = 0; i < ranks->count; i++)
        available &= !taken[turns->gpus[ranks->at[i]]];
    for (size_t i = 0; available && i < ranks->count; i++)
        taken[turns->gpus[ranks->at[i]]] = *host = true;
    return available;
}

void turns_choose(struct turns *turns, const struct participants *participants,
                  enum turn_limit limit)
{
    bool *taken = xcalloc(turns->cluster->size + turns->cluster->host_count, sizeof *taken);
    size_t left = 0;
    free_list(turns->running, turns->running_count);
    turns->running = NULL;
    turns->running_count = 0;
    for (struct turn *turn = turns->waiting; turn < turns->waiting + turns->waiting_count; turn++) {
        bool full = limit == TURNS_ONE_BY_ONE && turns->running_count > 0;
        if (!keep_participants(&turn->ranks, participants))
            ranks_free(&turn->ranks);
        else if (limit == TURNS_ALL_AT_ONCE ||
                 (!full && take(turns, &turn->ranks, limit == TURNS_BY_HOST, taken)))
            *ARRAY_PUSH(turns->running, turns->running_count) = *turn;
        else
            turns->waiting[left++] = *turn;
    }
    turns->waiting_count = left;
    free(taken);
}
