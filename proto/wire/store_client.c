#include "proto/wire/store_client.h"

#include <errno.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/wire/c10d.h"
#include "proto/wire/channel.h"

enum {
    MAX_VALUE_IN_REPLY = 1 << 30,
    /* Its agent has proved this key, so a refusal may be of a handshake that was damaged. */
    HANDSHAKE_ATTEMPTS = 3,
};

struct store_client {
    struct channel channel;
    /* Replies carry no request id, so each call notes what it leaves unread when its deadline
     * passes, and the next call skips that. */
    int abandoned_waits;
    bool out_of_step;        /* any other reply was abandoned: the connection is of no more use */
    enum error_code failure; /* why it was */
    void (*notify)(void *arg, bool waiting);
    void *notify_arg;
};

/* A connection that fails in time and without an errno was closed. */
static void classify(enum link_result result, struct error *err)
{
    if (err->code == ERROR_OTHER)
        err->code = result == LINK_TIMED_OUT ? ERROR_TIMEOUT : ERROR_PEER;
}

struct store_client *store_client_connect(const struct address *server, const struct key *key,
                                          const char *space, int64_t deadline, struct error *err)
{
    struct channel channel;
    errno = 0;
    enum link_result result = LINK_REFUSED;
    for (int i = 0; i < HANDSHAKE_ATTEMPTS && result == LINK_REFUSED; i++)
        result = channel_open(&channel, server, key, space, deadline, err);
    if (result == LINK_FAILED && err->code == ERROR_OTHER)
        err->code = error_code_of_errno(errno);
    if (result == LINK_FAILED)
        classify(clock_now() >= deadline ? LINK_TIMED_OUT : result, err);
    if (result != LINK_OK)
        return NULL;
    struct store_client *client = xcalloc(1, sizeof *client);
    client->channel = channel;
    c10d_put_u8(&client->channel.output, C10D_VALIDATE);
    c10d_put_u32(&client->channel.output, C10D_MAGIC);
    return client;
}

void store_client_close(struct store_client *client)
{
    if (client)
        channel_close(&client->channel);
    free(client);
}

void store_client_observe(struct store_client *client, void (*notify)(void *arg, bool waiting),
                          void *arg)
{
    client->notify = notify;
    client->notify_arg = arg;
}

void store_client_local_address(const struct store_client *client, struct address *address)
{
    address_of_socket(client->channel.fd, address);
}

/* Returns the buffer that takes the request's other fields. */
static struct buf *begin(struct store_client *client, enum c10d_op op, const char *key)
{
    struct buf *out = &client->channel.output;
    c10d_put_u8(out, op);
    if (op == C10D_WAIT || op == C10D_CHECK)
        c10d_put_u64(out, 1);
    c10d_put_string(out, key, strlen(key));
    return out;
}

/* The answer to a cancellation may follow a wake-up that was already on its way. */
static enum link_result skip_abandoned_waits(struct store_client *client, int64_t deadline,
                                             struct error *err)
{
    while (client->abandoned_waits) {
        const char *answer;
        enum link_result result = channel_read(&client->channel, 1, deadline, &answer, err);
        if (result != LINK_OK)
            return result;
        client->abandoned_waits -= *answer == C10D_CANCELLED;
    }
    return LINK_OK;
}

/* Sends what is queued, and reads `length` bytes of reply. */
static enum link_result exchange(struct store_client *client, size_t length, int64_t deadline,
                                 const char **reply, struct error *err)
{
    if (client->out_of_step) {
        error_coded(err, client->failure, "an earlier request failed");
        return LINK_FAILED;
    }
    if (length && client->notify)
        client->notify(client->notify_arg, true);
    enum link_result result = channel_flush(&client->channel, deadline, err);
    if (result == LINK_OK && length)
        result = skip_abandoned_waits(client, deadline, err);
    if (result == LINK_OK)
        result = channel_read(&client->channel, length, deadline, reply, err);
    client->out_of_step = result != LINK_OK;
    if (result != LINK_OK) {
        classify(result, err);
        client->failure = err->code;
    } else if (client->notify) {
        client->notify(client->notify_arg, false);
    }
    return result;
}

static int finish(struct store_client *client, const char *key, size_t length, int64_t deadline,
                  const char **reply, struct error *err)
{
    if (exchange(client, length, deadline, reply, err) != LINK_OK)
        return error_wrap(err, "store key \"%s\"", key);
    return 0;
}

static int finish_with_value(struct store_client *client, const char *key, struct buf *value,
                             int64_t deadline, struct error *err)
{
    const char *reply = NULL;
    if (finish(client, key, sizeof(uint64_t), deadline, &reply, err) < 0)
        return -1;
    uint64_t length = c10d_get_u64(reply);
    if (length > MAX_VALUE_IN_REPLY) {
        client->out_of_step = true;
        return error_set(err, "store key \"%s\": garbled reply", key);
    }
    if (finish(client, key, length, deadline, &reply, err) < 0)
        return -1;
    buf_append(value, reply, length);
    return 0;
}

static int finish_wait(struct store_client *client, const char *what, const char *key,
                       int64_t deadline, struct error *err)
{
    const char *reply;
    enum link_result result = exchange(client, 1, deadline, &reply, err);
    if (result == LINK_OK)
        return 0;
    if (result != LINK_TIMED_OUT)
        return error_wrap(err, "waiting for %s \"%s\"", what, key);
    c10d_put_u8(&client->channel.output, C10D_CANCEL_WAIT);
    channel_flush(&client->channel, deadline, err);
    client->abandoned_waits++;
    client->out_of_step = false;
    return error_coded(err, ERROR_TIMEOUT, "timed out waiting for %s \"%s\"", what, key);
}

static int write_value(struct store_client *client, enum c10d_op op, const char *key,
                       struct slice value, int64_t deadline, struct error *err)
{
    if (value.length > C10D_MAX_VALUE)
        return error_set(err, "store key \"%s\": %zu bytes are over the limit of %d", key,
                         value.length, C10D_MAX_VALUE);
    const char *nothing;
    c10d_put_string(begin(client, op, key), value.data, value.length);
    return finish(client, key, 0, deadline, &nothing, err);
}

int store_client_set(struct store_client *client, const char *key, const void *value, size_t length,
                     int64_t deadline, struct error *err)
{
    return write_value(client, C10D_SET, key, (struct slice){value, length}, deadline, err);
}

int store_client_append(struct store_client *client, const char *key, const void *value,
                        size_t length, int64_t deadline, struct error *err)
{
    return write_value(client, C10D_APPEND, key, (struct slice){value, length}, deadline, err);
}

int store_client_get(struct store_client *client, const char *key, struct buf *value,
                     int64_t deadline, struct error *err)
{
    if (store_client_wait(client, key, deadline, err) < 0)
        return -1;
    begin(client, C10D_GET, key);
    return finish_with_value(client, key, value, deadline, err);
}

int store_client_get_exactly(struct store_client *client, const char *key, void *value,
                             size_t length, int64_t deadline, struct error *err)
{
    struct buf reply = {0};
    int status = store_client_get(client, key, &reply, deadline, err);
    if (status == 0 && reply.length != length)
        status =
            error_set(err, "store key \"%s\" holds %zu bytes, not %zu", key, reply.length, length);
    if (status == 0)
        memcpy(value, buf_text(&reply), length);
    buf_free(&reply);
    return status;
}

int store_client_add(struct store_client *client, const char *key, int64_t delta, int64_t *total,
                     int64_t deadline, struct error *err)
{
    const char *reply = NULL;
    c10d_put_u64(begin(client, C10D_ADD, key), (uint64_t)delta);
    if (finish(client, key, sizeof(uint64_t), deadline, &reply, err) < 0)
        return -1;
    if (total)
        *total = (int64_t)c10d_get_u64(reply);
    return 0;
}

int store_client_compare_set(struct store_client *client, const char *key, const char *expected,
                             const char *desired, struct buf *value, int64_t deadline,
                             struct error *err)
{
    struct buf *out = begin(client, C10D_COMPARE_SET, key);
    c10d_put_string(out, expected, strlen(expected));
    c10d_put_string(out, desired, strlen(desired));
    return finish_with_value(client, key, value, deadline, err);
}

int store_client_check(struct store_client *client, const char *key, bool *ready, int64_t deadline,
                       struct error *err)
{
    const char *reply = "";
    begin(client, C10D_CHECK, key);
    if (finish(client, key, 1, deadline, &reply, err) < 0)
        return -1;
    *ready = *reply == C10D_READY;
    return 0;
}

int store_client_wait(struct store_client *client, const char *key, int64_t deadline,
                      struct error *err)
{
    begin(client, C10D_WAIT, key);
    return finish_wait(client, "store key", key, deadline, err);
}

int store_client_barrier(struct store_client *client, const char *name, int size, int64_t deadline,
                         struct error *err)
{
    c10d_put_u64(begin(client, C10D_BARRIER, name), (uint64_t)size);
    return finish_wait(client, "barrier", name, deadline, err);
}
