/* The lives of spaces and clients. */
#include <stdlib.h>

#include "daemon/store/jobs.h"
#include "daemon/store/sweep.h"
#include "daemon/store/waits.h"

struct store *store_create(const struct store_io *io)
{
    struct store *store = xcalloc(1, sizeof *store);
    store->io = *io;
    TAILQ_INIT(&store->reserving);
    return store;
}

void store_destroy(struct store *store)
{
    if (!store)
        return;
    MAP_FOREACH(node, &store->spaces)
        store_drop_space(map_value(node));
    while (map_count(&store->unswept) > 0)
        sweep_on(store);
    free(store);
}

struct space *store_open_space(struct store *store, const char *name, enum space_kind kind,
                               struct store_limits limits)
{
    struct space *space = map_get_text(&store->spaces, name);
    if (space)
        return space;
    space = xcalloc(1, sizeof *space);
    *space = (struct space){.store = store, .name = xstrdup(name), .kind = kind, .limits = limits};
    TAILQ_INIT(&space->clients);
    map_put_text(&store->spaces, name, space);
    return space;
}

struct space *store_find_space(const struct store *store, const char *name, enum space_kind kind)
{
    struct space *space = map_get_text(&store->spaces, name);
    return space && space->kind == kind ? space : NULL;
}

static void leave_space(struct space_client *client, int64_t now)
{
    waits_cancel(client);
    waits_end_reservation(client, now);
    jobs_see_departure(client, now);
    TAILQ_REMOVE(&client->space->clients, client, in_space);
    client->space = NULL;
}

void store_drop_space(struct space *space)
{
    struct space_client *client;
    TAILQ_FOREACH(client, &space->clients, in_space)
        space->store->io.evict(client->conn, NULL);
    while (!TAILQ_EMPTY(&space->clients))
        leave_space(TAILQ_FIRST(&space->clients), 0);
    MAP_FOREACH(node, &space->entries)
        entry_set_owner(map_value(node), &space->leftovers);
    map_remove_text(&space->store->spaces, space->name);
    space->dropped = true;
    sweep_space(space);
}

struct space_client *store_attach(struct space *space, void *conn, const struct address *peer,
                                  int64_t now)
{
    size_t host_size = strlen(peer->host) + 1;
    struct space_client *client = xcalloc(1, sizeof *client + host_size);
    *client = (struct space_client){.space = space, .conn = conn, .since = now, .port = peer->port};
    memcpy(client->host, peer->host, host_size);
    TAILQ_INSERT_TAIL(&space->clients, client, in_space);
    return client;
}

const char *store_space_of(const struct space_client *client)
{
    return client->space->name;
}

void store_detach(struct space_client *client, int64_t now)
{
    if (client->space)
        leave_space(client, now);
    free(client);
}

void store_tick(struct store *store, int64_t now)
{
    struct space_client *client;
    while ((client = TAILQ_FIRST(&store->reserving)) && client->reserved_until <= now)
        waits_end_reservation(client, now);
    sweep_on(store);
}
