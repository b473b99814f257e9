#include <sodium.h>
#include <stdlib.h>

#include "proto/util/file.h"
#include "tools/pgctl/launch/internal.h"

enum {
    LARGEST_KEY_FILE = 4096,
};

static int read_shared_key(struct launch *launch, const char *key_file, struct error *err)
{
    if (streq(key_file, "-"))
        return error_set(err, "workers that pgctl starts need the key in a file, not on input");
    char *path = key_file ? xstrdup(key_file) : key_default_path();
    struct buf text = {0};
    int status = file_read_text(path, LARGEST_KEY_FILE, &text, err);
    char *whole = buf_take(&text);
    launch->key = xstrdup(text_trim(whole));
    if (status == 0 && strchr(launch->key, '\n'))
        status = error_set(err, "to be passed on to workers, the key in %s must be one line", path);
    free(whole);
    free(path);
    return status;
}

/* A pool of their own keeps these workers from any other job's. */
int launch_use_shared_daemon(struct launch *launch, const struct launch_order *order,
                             struct client *client, struct error *err)
{
    const struct client_options *connection = order->connection;
    if (client_init(client, connection, err) < 0 ||
        read_shared_key(launch, connection->key_file, err) < 0)
        return -1;
    launch->server = client->server;
    launch->pool = connection->pool ? xstrdup(connection->pool)
                                    : xasprintf("launch-%08x", randombytes_random());
    client->pool = launch->pool;
    cJSON *status = client_status(client, NULL, 0, err);
    if (!status)
        return -1;
    int present = 0;
    const cJSON *worker;
    cJSON_ArrayForEach(worker, json_get(status, "workers"))
        present += !streq(json_text(worker, "state", NULL), "lost");
    cJSON_Delete(status);
    if (present > 0)
        return error_set(err, "pool %s already has workers; name another, or none", launch->pool);
    return 0;
}
