/* Random requests from several clients go to the store and to a model that is too simple to be
 * wrong: fixed arrays, and a scan of everything after each change. Every byte of reply
 * must agree. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/unit/store_fixture.h"

enum {
    KEYS = 4,
    MAX_LISTED = 3,
    STEPS = 400,
    HISTORIES = 500,
    NONE = -1
};

static const char *const texts[] = {"", "7", "-2", "x", " 12abc"};

struct model_client {
    bool missing[KEYS], alone, at_barrier;
    int since, reserved_key;
    struct buf expected;
};

struct model {
    bool present[KEYS];
    struct buf values[KEYS];
    const char *queues[KEYS][STEPS];
    int heads[KEYS], tails[KEYS];
    struct model_client clients[PEERS];
    int clock;
};

struct move {
    enum c10d_op op;
    int who, count, keys[MAX_LISTED];
    const char *values[MAX_LISTED];
    int64_t number;
};

static bool waiting(const struct model_client *client)
{
    return memchr(client->missing, true, KEYS) != NULL;
}

static int queued(const struct model *m, int key)
{
    return m->tails[key] - m->heads[key];
}

static int spare_items(const struct model *m, int key)
{
    int spare = queued(m, key);
    for (int who = 0; who < PEERS; who++)
        spare -= m->clients[who].reserved_key == key;
    return spare;
}

static void found(struct model_client *client, int key)
{
    client->missing[key] = false;
    if (!waiting(client))
        c10d_put_u8(&client->expected, C10D_READY);
}

static void offer(struct model *m, int key)
{
    while (spare_items(m, key) > 0) {
        struct model_client *oldest = NULL;
        for (struct model_client *c = m->clients; c < m->clients + PEERS; c++)
            if (c->missing[key] && c->alone && (!oldest || c->since < oldest->since))
                oldest = c;
        if (!oldest)
            return;
        oldest->reserved_key = key;
        found(oldest, key);
    }
}

static void unreserve(struct model *m, int who)
{
    int key = m->clients[who].reserved_key;
    m->clients[who].reserved_key = NONE;
    if (key != NONE)
        offer(m, key);
}

static void wake(struct model *m, int key, bool barriers_too)
{
    for (struct model_client *c = m->clients; c < m->clients + PEERS; c++)
        if (c->missing[key] && (barriers_too || !c->at_barrier))
            found(c, key);
}

static void assign(struct model *m, int key, const char *text)
{
    buf_free(&m->values[key]);
    buf_puts(&m->values[key], text);
    m->present[key] = true;
}

static void put_text(struct buf *out, const char *text)
{
    c10d_put_string(out, text, strlen(text));
}

static bool model_count(struct model *m, const struct move *move, struct model_client *client)
{
    int key = move->keys[0];
    char *end, text[24];
    const char *stored = m->present[key] ? buf_text(&m->values[key]) : "0";
    int64_t total = strtoll(stored, &end, 10);
    if (end == stored || total == INT64_MAX || total == INT64_MIN)
        return false;
    total += move->op == C10D_ADD ? move->number : 1;
    snprintf(text, sizeof text, "%" PRId64, total);
    assign(m, key, text);
    if (move->op == C10D_ADD) {
        c10d_put_u64(&client->expected, (uint64_t)total);
        wake(m, key, false);
        return true;
    }
    client->missing[key] = client->at_barrier = true;
    client->alone = false;
    if (total >= move->number)
        wake(m, key, true);
    return true;
}

static void model_wait(struct model *m, const struct move *move, struct model_client *client)
{
    client->alone = move->count == 1;
    client->at_barrier = false;
    client->since = m->clock++;
    for (int i = 0; i < move->count; i++) {
        int key = move->keys[i];
        bool has_item = (client->alone ? spare_items(m, key) : queued(m, key)) > 0;
        client->missing[key] = !m->present[key] && !has_item;
        if (client->alone && !m->present[key] && has_item)
            client->reserved_key = key;
    }
    if (!waiting(client))
        c10d_put_u8(&client->expected, C10D_READY);
}

static void model_compare_set(struct model *m, const struct move *move, struct buf *out)
{
    int key = move->keys[0];
    if (streq(buf_text(&m->values[key]), move->values[0])) {
        assign(m, key, move->values[1]);
        wake(m, key, false);
    }
    put_text(out, m->present[key] ? buf_text(&m->values[key]) : move->values[0]);
}

static void model_push(struct model *m, int key, const char *item)
{
    m->queues[key][m->tails[key]++] = item;
    offer(m, key);
    for (struct model_client *c = m->clients; c < m->clients + PEERS; c++)
        if (c->missing[key] && !c->alone && !c->at_barrier)
            found(c, key);
}

/* False if the client must be refused. */
static bool model_apply(struct model *m, const struct move *move)
{
    struct model_client *client = &m->clients[move->who];
    struct buf *out = &client->expected;
    int key = move->keys[0], tally = 0;
    if (move->op != C10D_QUEUE_POP)
        unreserve(m, move->who);
    switch (move->op) {
    case C10D_ADD:
    case C10D_BARRIER:
        return model_count(m, move, client);
    case C10D_SET:
    case C10D_MULTI_SET:
        for (int i = 0; i < move->count; i++) {
            assign(m, move->keys[i], move->values[i]);
            wake(m, move->keys[i], false);
        }
        break;
    case C10D_GET:
    case C10D_MULTI_GET:
        for (int i = 0; i < move->count; i++)
            put_text(out, buf_text(&m->values[move->keys[i]]));
        break;
    case C10D_COMPARE_SET:
        model_compare_set(m, move, out);
        break;
    case C10D_APPEND:
        buf_puts(&m->values[key], move->values[0]);
        m->present[key] = true;
        wake(m, key, false);
        break;
    case C10D_DELETE:
        c10d_put_u64(out, m->present[key]);
        buf_free(&m->values[key]);
        m->present[key] = false;
        break;
    case C10D_CHECK:
        for (int i = 0; i < move->count; i++)
            tally += !m->present[move->keys[i]] && !queued(m, move->keys[i]);
        c10d_put_u8(out, tally ? C10D_NOT_READY : C10D_READY);
        break;
    case C10D_WAIT:
        model_wait(m, move, client);
        break;
    case C10D_CANCEL_WAIT:
        memset(client->missing, false, KEYS);
        c10d_put_u8(out, C10D_CANCELLED);
        break;
    case C10D_NUM_KEYS:
        for (int i = 0; i < KEYS; i++)
            tally += m->present[i];
        c10d_put_u64(out, (uint64_t)tally);
        break;
    case C10D_QUEUE_PUSH:
        model_push(m, key, move->values[0]);
        break;
    case C10D_QUEUE_POP:
        c10d_put_u64(out, (uint64_t)queued(m, key));
        if (queued(m, key))
            put_text(out, m->queues[key][m->heads[key]++]);
        unreserve(m, move->who);
        break;
    default:
        c10d_put_u64(out, (uint64_t)queued(m, key));
    }
    return true;
}

static int draw(uint64_t *state, size_t choices)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)((*state >> 33) % choices);
}

static bool lists_keys(enum c10d_op op)
{
    return op == C10D_WAIT || op == C10D_CHECK || op == C10D_MULTI_GET || op == C10D_MULTI_SET;
}

static struct move draw_move(uint64_t *state, const struct model *m)
{
    /* Deletes, pops and waits come oftener, or keys would seldom be missing. */
    static const enum c10d_op ops[] = {
        C10D_SET,       C10D_COMPARE_SET, C10D_GET,        C10D_ADD,        C10D_CHECK,
        C10D_WAIT,      C10D_WAIT,        C10D_WAIT,       C10D_WAIT,       C10D_NUM_KEYS,
        C10D_DELETE,    C10D_DELETE,      C10D_DELETE,     C10D_DELETE,     C10D_DELETE,
        C10D_DELETE,    C10D_DELETE,      C10D_APPEND,     C10D_MULTI_GET,  C10D_MULTI_SET,
        C10D_QUEUE_LEN, C10D_CANCEL_WAIT, C10D_QUEUE_PUSH, C10D_QUEUE_PUSH, C10D_QUEUE_POP,
        C10D_QUEUE_POP, C10D_QUEUE_POP,   C10D_BARRIER,
    };
    struct move move = {.op = ops[draw(state, COUNT_OF(ops))], .count = 1};
    /* A client that waits is mostly left to it, and can otherwise only cancel. */
    for (int tries = 0; tries == 0 || (tries < 4 && waiting(&m->clients[move.who])); tries++)
        move.who = draw(state, PEERS);
    if (waiting(&m->clients[move.who]))
        move.op = C10D_CANCEL_WAIT;
    if (lists_keys(move.op) && draw(state, 2))
        move.count = draw(state, MAX_LISTED + 1);
    if (move.op == C10D_NUM_KEYS || move.op == C10D_CANCEL_WAIT)
        move.count = 0;
    for (int i = 0; i < MAX_LISTED; i++) {
        move.keys[i] = draw(state, KEYS);
        move.values[i] = texts[draw(state, COUNT_OF(texts))];
    }
    move.number = draw(state, 6) - 1;
    return move;
}

static void encode(const struct move *move, struct buf *bytes)
{
    enum c10d_op op = move->op;
    c10d_put_u8(bytes, op);
    if (lists_keys(op))
        c10d_put_u64(bytes, (uint64_t)move->count);
    for (int i = 0; i < move->count; i++) {
        c10d_put_string(bytes, "\0\0\0", (size_t)move->keys[i]); /* the empty key, and NULs */
        if (op == C10D_SET || op == C10D_MULTI_SET || op == C10D_APPEND || op == C10D_QUEUE_PUSH ||
            op == C10D_COMPARE_SET)
            put_text(bytes, move->values[i]);
    }
    if (op == C10D_COMPARE_SET)
        put_text(bytes, move->values[1]);
    if (op == C10D_ADD || op == C10D_BARRIER)
        c10d_put_u64(bytes, (uint64_t)move->number);
}

static void reconnect(struct fixture *f, struct model *m, int who)
{
    disconnect_peer(f, who);
    connect_peer(f, who, 1);
    memset(m->clients[who].missing, false, KEYS);
    unreserve(m, who);
}

static void compare_replies(struct fixture *f, struct model *m, int history, int step)
{
    for (int who = 0; who < PEERS; who++) {
        struct buf *got = &f->peers[who].received, *expected = &m->clients[who].expected;
        if (!slice_equal((struct slice){buf_text(got), got->length},
                         (struct slice){buf_text(expected), expected->length}))
            fail_msg("history %d, step %d: client %d got another reply", history, step, who);
        buf_free(got);
        buf_free(expected);
    }
}

static void play(int history)
{
    struct fixture *f = fixture_create((struct store_limits){KEYS * 2, 1 << 20});
    struct model *m = xcalloc(1, sizeof *m);
    uint64_t state = (uint64_t)history;
    for (int who = 0; who < PEERS; who++) {
        connect_peer(f, who, 1);
        m->clients[who].reserved_key = NONE;
    }
    for (int step = 0; step < STEPS; step++) {
        struct move move = draw_move(&state, m);
        struct buf bytes = {0};
        encode(&move, &bytes);
        bool served = execute(f, move.who, &bytes) == 0;
        assert_int_equal(served, model_apply(m, &move));
        compare_replies(f, m, history, step);
        if (!served || draw(&state, 20) == 0)
            reconnect(f, m, served ? draw(&state, PEERS) : move.who);
        compare_replies(f, m, history, step);
    }
    for (int who = 0; who < PEERS; who++)
        disconnect_peer(f, who);
    cJSON_Delete(ask(f, "{\"action\": \"clear\"}"));
    assert_int_equal(bytes_in_use(f), 0);

    for (int key = 0; key < KEYS; key++)
        buf_free(&m->values[key]);
    free(m);
    fixture_destroy(f);
}

static void the_store_agrees_with_the_model(void **state)
{
    for (int history = 0; history < HISTORIES; history++)
        play(history);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_store_agrees_with_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
