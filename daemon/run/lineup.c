#include "daemon/run/lineup.h"

#include <stdlib.h>

#include "proto/util/text.h"

static int enrol_members(struct lineup *lineup, struct roster *roster, const cJSON *members,
                         struct error *err)
{
    const cJSON *entry;
    cJSON_ArrayForEach(entry, members) {
        struct worker *worker = roster_enrol(roster, entry, err);
        if (!worker)
            return -1;
        if (worker->presence == WORKER_LOST) {
            free(worker->address);
            worker->address = xstrdup(json_text(entry, "address", ""));
        }
        struct member *member = ARRAY_PUSH(lineup->members, lineup->member_count);
        member->worker = worker;
        member->first_rank = (int)lineup->world.size;
        member->rank_count = json_flag(entry, "plays") ? worker->rank_count : 0;
        lineup->world.size += (size_t)member->rank_count;
    }
    return 0;
}

static int by_name(const void *left, const void *right)
{
    const struct world_host *a = left, *b = right;
    int order = text_compare_natural(a->name, b->name);
    return order ? order : strcmp(a->name, b->name);
}

static void collect_hosts(struct lineup *lineup)
{
    struct world *world = &lineup->world;
    struct map hosts = {0};
    world->hosts = xcalloc(lineup->member_count + 1, sizeof *world->hosts);
    for (size_t i = 0; i < lineup->member_count; i++) {
        const struct member *member = &lineup->members[i];
        if (member->rank_count == 0)
            continue;
        struct world_host *host = map_get_text(&hosts, member->worker->host);
        if (!host) {
            host = &world->hosts[world->host_count++];
            host->name = xstrdup(member->worker->host);
            host->address = xstrdup(member->worker->address);
            map_put_text(&hosts, host->name, host);
        }
        for (int local = 0; local < member->rank_count; local++)
            ranks_add(&host->ranks, member->first_rank + local);
    }
    map_clear(&hosts, NULL);
    qsort(world->hosts, world->host_count, sizeof *world->hosts, by_name);
}

static void index_ranks(struct lineup *lineup)
{
    struct world *world = &lineup->world;
    world->ranks = xcalloc(world->size + 1, sizeof *world->ranks);
    lineup->member_of = (struct member **)xcalloc(world->size + 1, sizeof(struct member *));
    for (size_t i = 0; i < lineup->member_count; i++) {
        struct member *member = &lineup->members[i];
        for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
            lineup->member_of[rank] = member;
            world->ranks[rank].shares_gpu = member->worker->share_gpu;
        }
    }
    for (size_t host = 0; host < world->host_count; host++) {
        const struct ranks *ranks = &world->hosts[host].ranks;
        for (size_t rail = 0; rail < ranks->count; rail++) {
            world->ranks[ranks->at[rail]].host = (int)host;
            world->ranks[ranks->at[rail]].rail = (int)rail;
        }
    }
}

struct lineup *lineup_create(struct roster *roster, const cJSON *selection, bool allow_busy,
                             struct error *err)
{
    struct lineup *lineup = xcalloc(1, sizeof *lineup);
    if (enrol_members(lineup, roster, json_get(selection, "members"), err) < 0) {
        lineup_destroy(lineup);
        return NULL;
    }
    const char *backend = json_text(selection, "backend", NULL);
    lineup->world.backend = backend ? xstrdup(backend) : NULL;
    lineup->world.allow_busy = allow_busy;
    lineup->findings = json_copy(json_get(selection, "findings"));
    lineup->untested = json_copy(json_get(selection, "untested"));
    collect_hosts(lineup);
    index_ranks(lineup);
    return lineup;
}

bool lineup_cut_off(const struct lineup *lineup, int64_t now)
{
    const char *first_host = NULL;
    bool several = false, silent = false;
    for (size_t i = 0; i < lineup->member_count; i++) {
        const struct worker *worker = lineup->members[i].worker;
        /* Heartbeats are staggered, so when the first host is called silent the last is not yet. */
        int64_t quiet = now - worker->heard_at;
        if (worker->presence == WORKER_LOST || quiet > SILENT_AFTER * 3 / 2)
            continue;
        if (quiet < SILENT_AFTER / 2)
            return false;
        first_host = first_host ? first_host : worker->host;
        several |= !streq(worker->host, first_host);
        silent |= worker->presence == WORKER_SILENT;
    }
    return several && silent;
}

void lineup_destroy(struct lineup *lineup)
{
    if (!lineup)
        return;
    for (size_t i = 0; i < lineup->world.host_count; i++) {
        free(lineup->world.hosts[i].name);
        free(lineup->world.hosts[i].address);
        ranks_free(&lineup->world.hosts[i].ranks);
    }
    for (size_t i = 0; i < lineup->member_count; i++)
        free(lineup->members[i].inventory);
    free(lineup->world.hosts);
    free(lineup->world.ranks);
    free(lineup->world.backend);
    free(lineup->members);
    free((void *)lineup->member_of);
    cJSON_Delete(lineup->findings);
    cJSON_Delete(lineup->untested);
    free(lineup);
}
