/* Launching with --server. What is started gets a key for this run alone, and workers a pool of
 * their own. */
#include <sodium.h>
#include <stdlib.h>

#include "tools/pgctl/launch/internal.h"

static int check_pool_is_empty(struct client *client, struct error *err)
{
    cJSON *status = client_status(client, NULL, 0, err);
    if (!status)
        return -1;
    int present = 0;
    const cJSON *worker;
    cJSON_ArrayForEach(worker, json_get(status, "workers"))
        present += !streq(json_text(worker, "state", NULL), "lost");
    cJSON_Delete(status);
    if (present > 0)
        return error_set(err, "pool %s already has workers; name another, or none", client->pool);
    return 0;
}

int launch_announce(struct client *client, const char *token, struct error *err)
{
    cJSON *request = client_request(client, "launch");
    json_add_text(request, "token", token);
    cJSON *reply = client_call(client, request, err);
    int status = reply ? 0 : -1;
    cJSON_Delete(reply);
    return status;
}

int launch_use_shared_daemon(struct launch *launch, const struct launch_order *order,
                             const char *pool, struct client *client, struct error *err)
{
    if (client_init(client, order->connection, err) < 0)
        return -1;
    launch->server = client->server;
    launch->key = key_launch_text(&client->key, order->token);
    mask_add_secret(launch->mask, launch->key);
    client->pool = launch->pool = xstrdup(pool);
    return 0;
}

int launch_claim_pool(struct launch *launch, const struct launch_order *order,
                      struct client *client, struct error *err)
{
    const char *named = order->connection->pool;
    char *pool = named ? xstrdup(named) : xasprintf("launch-%08x", randombytes_random());
    int status = launch_use_shared_daemon(launch, order, pool, client, err);
    free(pool);
    if (status < 0 || check_pool_is_empty(client, err) < 0)
        return -1;
    return launch_announce(client, order->token, err);
}
