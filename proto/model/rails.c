/* A rail is the GPUs in one slot of every host, and slots count a host's GPUs in the order of their
 * PCI addresses.
 *
 * A host numbers its own: by its PCI tree if its worker has read that, or else by the addresses of
 * its ranks' GPUs, or else by the ranks' positions. But a GPU that it cannot see shifts all the
 * later ones. So it takes the slots that its addresses have on hosts that see more GPUs of the same
 * model, provided that every one of them is found there. Where addresses differ from host to host,
 * as on some virtual machines, none is. */
#include "proto/model/rails.h"

#include <stdlib.h>
#include <strings.h>

#include "proto/util/map.h"

/* The rail of a model and address, by the account of the host that sees the most GPUs. */
struct sighting {
    int rail, gpus_seen;
};

static bool are_distinct(const int *rails, size_t count)
{
    bool taken[MAX_RAILS] = {false};
    for (size_t i = 0; i < count; i++) {
        if (rails[i] < 0 || rails[i] >= MAX_RAILS || taken[rails[i]])
            return false;
        taken[rails[i]] = true;
    }
    return true;
}

/* Takes them only if they tell the ranks apart, which they do not where ranks share a GPU. */
static bool adopt(struct cluster *cluster, const struct ranks *host, const int *rails)
{
    if (!are_distinct(rails, host->count))
        return false;
    for (size_t i = 0; i < host->count; i++)
        cluster->ranks[host->at[i]].rail = rails[i];
    return true;
}

/* NULL unless it is known, and short enough to be one. */
static const char *address_of(const struct cluster *cluster, int rank)
{
    const char *address = cluster->ranks[rank].endpoint.pci;
    return address && strnlen(address, WIRING_MAX_TEXT) < WIRING_MAX_TEXT ? address : NULL;
}

static bool number_by_slot(struct cluster *cluster, const struct ranks *host)
{
    int rails[MAX_RAILS];
    for (size_t i = 0; i < host->count; i++)
        rails[i] = cluster->ranks[host->at[i]].wiring.slot - 1;
    return adopt(cluster, host, rails);
}

static bool number_by_address(struct cluster *cluster, const struct ranks *host)
{
    int rails[MAX_RAILS] = {0};
    const char *addresses[MAX_RAILS];
    for (size_t i = 0; i < host->count; i++)
        if (!(addresses[i] = address_of(cluster, host->at[i])))
            return false;
    for (size_t i = 0; i < host->count; i++)
        for (size_t other = 0; other < host->count; other++)
            rails[i] += strcasecmp(addresses[other], addresses[i]) < 0;
    return adopt(cluster, host, rails);
}

/* Returns how many GPUs the host sees, or 0 if its rails are mere positions. */
static int number_alone(struct cluster *cluster, const struct ranks *host)
{
    for (int position = 0; position < (int)host->count; position++) {
        struct cluster_rank *own = &cluster->ranks[host->at[position]];
        own->position = own->rail = position;
    }
    if (host->count > MAX_RAILS)
        return 0;
    if (number_by_slot(cluster, host))
        return MAX_OF(cluster->ranks[host->at[0]].wiring.slot_count, (int)host->count);
    return number_by_address(cluster, host) ? (int)host->count : 0;
}

/* Made if it is new. NULL for a rank without an address. */
static struct sighting *sighting_of(struct map *sightings, const struct cluster *cluster, int rank)
{
    const char *model = cluster->ranks[rank].wiring.model, *address = address_of(cluster, rank);
    if (!address)
        return NULL;
    char *key = xasprintf("%s %s", address, model ? model : "");
    struct sighting *sighting = map_ensure_text(sightings, key, sizeof *sighting);
    free(key);
    return sighting;
}

static void add_sightings(struct map *sightings, const struct cluster *cluster,
                          const struct ranks *host, int gpus_seen)
{
    for (size_t i = 0; i < host->count; i++) {
        struct sighting *sighting = sighting_of(sightings, cluster, host->at[i]);
        if (sighting && gpus_seen > sighting->gpus_seen)
            *sighting = (struct sighting){cluster->ranks[host->at[i]].rail, gpus_seen};
    }
}

static void follow_fuller_hosts(struct map *sightings, struct cluster *cluster,
                                const struct ranks *host, int gpus_seen)
{
    int rails[MAX_RAILS];
    for (size_t i = 0; i < host->count; i++) {
        const struct sighting *sighting = sighting_of(sightings, cluster, host->at[i]);
        if (!sighting || sighting->gpus_seen <= gpus_seen)
            return;
        rails[i] = sighting->rail;
    }
    adopt(cluster, host, rails);
}

void rails_assign(struct cluster *cluster)
{
    struct map sightings = {0};
    int *gpus_seen = xcalloc(cluster->host_count + 1, sizeof *gpus_seen);
    for (size_t host = 0; host < cluster->host_count; host++) {
        gpus_seen[host] = number_alone(cluster, &cluster->parts[host].ranks);
        add_sightings(&sightings, cluster, &cluster->parts[host].ranks, gpus_seen[host]);
    }
    for (size_t host = 0; host < cluster->host_count; host++)
        if (gpus_seen[host] > 0)
            follow_fuller_hosts(&sightings, cluster, &cluster->parts[host].ranks, gpus_seen[host]);
    cluster->rail_count = 0;
    for (size_t rank = 0; rank < cluster->size; rank++)
        cluster->rail_count = MAX_OF(cluster->rail_count, (size_t)cluster->ranks[rank].rail + 1);
    map_clear(&sightings, free);
    free(gpus_seen);
}
