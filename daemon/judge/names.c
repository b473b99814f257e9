#include "daemon/judge/names.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"

void world_hosts_of(const struct world *world, const struct ranks *ranks, struct ranks *hosts)
{
    for (size_t i = 0; i < ranks->count; i++)
        ranks_add(hosts, world->ranks[ranks->at[i]].host);
}

void world_ranks_on(const struct world *world, int host, const struct ranks *ranks,
                    struct ranks *found)
{
    const struct ranks *own = &world->hosts[host].ranks;
    for (size_t i = 0; i < own->count; i++)
        if (ranks_find(ranks, own->at[i]) >= 0)
            ranks_add(found, own->at[i]);
}

size_t world_count_hosts(const struct world *world, const struct ranks *ranks)
{
    struct ranks hosts = {0};
    world_hosts_of(world, ranks, &hosts);
    size_t count = hosts.count;
    ranks_free(&hosts);
    return count;
}

void name_hosts(struct buf *out, const struct world *world, const struct ranks *ranks)
{
    struct ranks hosts = {0};
    world_hosts_of(world, ranks, &hosts);
    const char **names = xcalloc(hosts.count, sizeof *names);
    for (size_t i = 0; i < hosts.count; i++)
        names[i] = world->hosts[hosts.at[i]].name;
    hostlist_format(out, names, hosts.count);
    free(names);
    ranks_free(&hosts);
}

void name_ranks(struct buf *out, const struct ranks *ranks)
{
    buf_puts(out, ranks->count == 1 ? "rank " : "ranks ");
    ranks_format(out, ranks);
}

void name_party(struct buf *out, const struct world *world, const struct ranks *ranks)
{
    struct ranks hosts = {0};
    world_hosts_of(world, ranks, &hosts);
    size_t capacity = 0;
    for (size_t i = 0; i < hosts.count; i++)
        capacity += world->hosts[hosts.at[i]].ranks.count;
    ranks_free(&hosts);
    if (ranks->count < capacity) {
        name_ranks(out, ranks);
        buf_puts(out, " on ");
    }
    name_hosts(out, world, ranks);
}
