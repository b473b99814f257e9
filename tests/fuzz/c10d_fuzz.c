/* Requests from a few clients of one PyTorch key space. Before each request, one byte says whose it
 * is, and what else happens. */
#include "daemon/store/store.h"
#include "proto/util/clock.h"
#include "tests/fuzz/fuzz.h"

enum {
    PEERS = 4,
    RECONNECT = 4,
    INSPECT = 8,
    TIME_PASSES = 16
};

struct peer {
    struct space_client *client;
    struct buf received; /* so that every byte of a reply is read */
    bool evicted;
};

static void on_reply(void *conn, const void *bytes, size_t length)
{
    buf_append(&((struct peer *)conn)->received, bytes, length);
}

static void on_evict(void *conn, const char *why)
{
    ((struct peer *)conn)->evicted = true;
}

static void disconnect(struct peer *peer, int64_t now)
{
    if (peer->client)
        store_detach(peer->client, now);
    buf_free(&peer->received);
    *peer = (struct peer){0};
}

static void attach(struct peer *peer, struct space *space, int port, int64_t now)
{
    struct error err;
    peer->client = store_attach(space, peer, &(struct address){"10.0.0.1", port}, now);
    store_execute(peer->client, &(struct c10d_request){C10D_VALIDATE, .number = C10D_MAGIC}, now,
                  &err);
}

static cJSON *ask(struct store *store, const char *action, int64_t now)
{
    struct error err;
    cJSON *request = json_object();
    json_add_text(request, "action", action);
    cJSON *reply = store_answer(store, request, now, &err);
    cJSON_Delete(request);
    require(reply, "the store answers");
    return reply;
}

static bool parse(const char *bytes, size_t length, struct c10d_request *request)
{
    struct error err;
    int whole = c10d_parse(&(struct c10d_parser){0}, bytes, length, request, &err);
    struct c10d_parser parser = {0};
    struct c10d_request again;
    int pieces = 0;
    for (size_t arrived = 0; pieces == 0 && arrived <= length; arrived++)
        pieces = c10d_parse(&parser, bytes, arrived, &again, &err);
    require(whole == pieces && (whole < 1 || request->size == again.size),
            "a request parses the same in pieces");
    return whole == 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const lists[] = {"spaces", "keys", "clients", "waits"};
    struct store *store = store_create(&(struct store_io){on_reply, on_evict});
    struct space *space =
        store_open_space(store, ":1", SPACE_TORCH, (struct store_limits){8, 4096});
    struct peer peers[PEERS] = {0};
    struct c10d_request request;
    struct error err;
    int64_t now = 0;
    for (size_t at = 0; at < size && parse((const char *)data + at + 1, size - at - 1, &request);
         at += 1 + request.size) {
        int event = data[at], who = event % PEERS;
        now += event & TIME_PASSES ? SECONDS(3) : 1;
        store_tick(store, now);
        if (peers[who].evicted || event & RECONNECT)
            disconnect(&peers[who], now);
        if (!peers[who].client)
            attach(&peers[who], space, (int)at, now);
        if (store_execute(peers[who].client, &request, now, &err) < 0)
            disconnect(&peers[who], now);
        if (event & INSPECT)
            cJSON_Delete(ask(store, lists[event >> 6], now));
    }
    for (int who = 0; who < PEERS; who++)
        disconnect(&peers[who], now);

    cJSON_Delete(ask(store, "clear", now));
    cJSON *reply = ask(store, "spaces", now);
    require(json_int(json_get(reply, "spaces")->child, "bytes", -1) == 0,
            "an empty space is charged nothing");
    cJSON_Delete(reply);
    store_destroy(store);
    return 0;
}
