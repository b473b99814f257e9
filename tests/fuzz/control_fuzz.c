/* Lines from a few peers of the daemon's port. The first byte of each line says what it is:
 *
 *   0 to 3   the rest is a control message from that peer; 3 comes with the launch key of the
 *            token "t" whenever that is good
 *   4 to 7   peer 0 to 3 disconnects
 *   t, T     half a second passes, or a minute
 *   other    the whole line goes to both ends of a handshake
 */
#include "daemon/run/scheduler.h"
#include "daemon/store/store.h"
#include "proto/util/clock.h"
#include "proto/wire/handshake.h"
#include "tests/fuzz/forgetful_storage.h"
#include "tests/fuzz/fuzz.h"

enum {
    PEERS = 4
};

struct peer {
    struct session *session;
    bool closing, paused;
};

struct rig {
    struct scheduler *scheduler;
    struct store *store;
    struct peer peers[PEERS];
    struct handshake client, daemon;
    struct key key;
    int64_t now;
    uint32_t runs;
};

static void on_send(void *peer, const char *line, size_t length)
{
    cJSON *message = cJSON_ParseWithLength(line, length);
    require(json_text(message, "type", NULL) && !memchr(line, '\n', length),
            "the daemon sends one line of JSON with a type");
    cJSON_Delete(message);
}

static void on_close(void *peer, const char *why)
{
    ((struct peer *)peer)->closing = true;
}

static void on_pause(void *peer, bool paused)
{
    ((struct peer *)peer)->paused = paused;
}

static void open_space(void *arg, const char *name)
{
    store_open_space(((struct rig *)arg)->store, name, SPACE_TASK, (struct store_limits){8, 4096});
}

static void drop_space(void *arg, const char *name)
{
    struct space *space = store_find_space(((struct rig *)arg)->store, name, SPACE_TASK);
    if (space)
        store_drop_space(space);
}

static cJSON *store_request(void *arg, const cJSON *request, struct error *err)
{
    const struct rig *rig = arg;
    return store_answer(rig->store, request, rig->now, err);
}

static int64_t wall_clock(void *arg)
{
    return 0;
}

static uint32_t next_run(void *arg)
{
    return ((struct rig *)arg)->runs++;
}

static void deliver(struct rig *rig, struct peer *peer, struct slice line)
{
    struct error err;
    bool launched = peer == &rig->peers[PEERS - 1] &&
                    scheduler_check_launch(rig->scheduler, "t", NULL, &err) == 0;
    if (!peer->session)
        peer->session = scheduler_opened(rig->scheduler, peer, "10.0.0.1", launched ? "t" : NULL);
    if (!peer->paused)
        scheduler_line(rig->scheduler, peer->session, line.data, line.length, rig->now);
}

static void settle(struct rig *rig)
{
    scheduler_committed(rig->scheduler, FORGETFUL_TICKET, rig->now);
    for (struct peer *peer = rig->peers; peer < rig->peers + PEERS; peer++) {
        if (!peer->closing)
            continue;
        if (peer->session)
            scheduler_closed(rig->scheduler, peer->session, "closed", rig->now);
        *peer = (struct peer){0};
    }
}

static void shake_hands(struct rig *rig, struct slice line)
{
    struct buf out = {0};
    struct error err;
    handshake_may_be_greeting(line.data, line.length);
    enum handshake_result daemon =
        handshake_daemon_step(&rig->daemon, &rig->key, line.data, line.length, &out, &err);
    if (!rig->client.transcript.length)
        handshake_greet(&rig->client, &rig->key, NULL, &out);
    enum handshake_result client =
        handshake_client_step(&rig->client, line.data, line.length, &out, &err);
    require(daemon != HANDSHAKE_DONE && client != HANDSHAKE_DONE, "a handshake needs the key");
    if (daemon != HANDSHAKE_CONTINUES)
        handshake_free(&rig->daemon);
    if (client != HANDSHAKE_CONTINUES)
        handshake_free(&rig->client);
    buf_free(&out);
}

static void play(struct rig *rig, struct slice line)
{
    int kind = line.length ? *line.data : 0;
    if (kind >= '0' && kind < '0' + PEERS) {
        deliver(rig, &rig->peers[kind - '0'], (struct slice){line.data + 1, line.length - 1});
    } else if (kind >= '4' && kind < '4' + PEERS) {
        rig->peers[kind - '4'].closing = true;
    } else if (kind == 't' || kind == 'T') {
        /* The scheduler takes longer ticks for stalls of its own, and does not count them. */
        for (int i = 0; i < (kind == 't' ? 2 : 240); i++)
            scheduler_tick(rig->scheduler, rig->now += MILLISECONDS(250));
    } else {
        shake_hands(rig, line);
    }
    settle(rig);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rig rig = {.store = store_create(&(struct store_io){0}), .now = SECONDS(1)};
    struct error err;
    key_from_text("a key that no input has", &rig.key, &err);
    store_open_space(rig.store, "10.0.0.1:29500", SPACE_TORCH, (struct store_limits){8, 4096});
    const struct scheduler_io ops = {&rig,       on_send,       on_close,   on_pause, open_space,
                                     drop_space, store_request, wall_clock, next_run};
    rig.scheduler = scheduler_create(&ops, &forgetful_storage, rig.now);

    const char *at = (const char *)data, *end = at + size, *newline;
    for (; at < end && (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1)
        play(&rig, (struct slice){at, (size_t)(newline - at)});

    scheduler_destroy(rig.scheduler);
    store_destroy(rig.store);
    handshake_free(&rig.client);
    handshake_free(&rig.daemon);
    return 0;
}
