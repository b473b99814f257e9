/* From ranks to their hosts, and to the words that findings use for both. */
#pragma once

#include "daemon/judge/world.h"

static inline const struct world_host *world_host_of(const struct world *world, int rank)
{
    return &world->hosts[world->ranks[rank].host];
}

/* Adds the indices of the hosts that hold `ranks`. */
void world_hosts_of(const struct world *world, const struct ranks *ranks, struct ranks *hosts);
/* Adds those of `ranks` that are on host number `host`. */
void world_ranks_on(const struct world *world, int host, const struct ranks *ranks,
                    struct ranks *found);
size_t world_count_hosts(const struct world *world, const struct ranks *ranks);

/* Appends "gpu[01-04]". */
void name_hosts(struct buf *out, const struct world *world, const struct ranks *ranks);
/* Appends "rank 3" or "ranks 0-2,5". */
void name_ranks(struct buf *out, const struct ranks *ranks);
/* Appends "gpu03" for whole hosts, and otherwise "rank 17 on gpu03". */
void name_party(struct buf *out, const struct world *world, const struct ranks *ranks);
