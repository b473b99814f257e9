/* Launching with --server. The workers get a pool of their own, and a key for this run alone. */
#include <sodium.h>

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

static int announce(struct client *client, const char *token, struct error *err)
{
    cJSON *request = client_request(client, "launch");
    json_add_text(request, "token", token);
    cJSON *reply = client_call(client, request, err);
    int status = reply ? 0 : -1;
    cJSON_Delete(reply);
    return status;
}

int launch_use_shared_daemon(struct launch *launch, const struct launch_order *order,
                             struct client *client, struct error *err)
{
    const char *pool = order->connection->pool;
    if (client_init(client, order->connection, err) < 0)
        return -1;
    launch->server = client->server;
    launch->key = key_launch_text(&client->key, order->token);
    launch->pool = pool ? xstrdup(pool) : xasprintf("launch-%08x", randombytes_random());
    client->pool = launch->pool;
    return check_pool_is_empty(client, err) < 0 ? -1 : announce(client, order->token, err);
}
