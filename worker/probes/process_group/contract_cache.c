/* Which calls share a communicator. Creations are counted where the library is called. */
#include <stdio.h>

#include "worker/probes/process_group/contract_test.h"

enum {
    REPEATS = 3
};

/* What one call did to the cache. */
struct cache_use {
    int creations;
    struct cache_entry entry;
};

static struct cache_use use_since(struct contract_test *test, unsigned creations,
                                  struct group *group, const struct collective *call)
{
    struct cache_use use = {
        .creations = (int)(test->context->backend->comm_creations() - creations),
        .entry = {.key = "none"},
    };
    group_lookup(group, call, &use.entry);
    return use;
}

static int reduce(struct contract_test *test, struct group *group, struct cache_use *use,
                  struct error *err)
{
    unsigned creations = test->context->backend->comm_creations();

    if (held_stream_warm_up(&test->held, group, err) < 0)
        return -1;
    *use = use_since(test, creations, group, &test->held.call);
    return 0;
}

/* The output must now hold the input of the peer. */
static int verify_received(struct contract_test *test, const struct collective *call,
                           struct error *err)
{
    struct probe_context *context = test->context;
    struct held_stream *held = &test->held;
    struct mismatches found;

    if (held_stream_compare(held, call->root, held->round, &found, err) < 0)
        return -1;
    if (found.count)
        probe_report_wrong(context, call, &found, NULL);
    return 0;
}

static int transfer(struct contract_test *test, int peer, bool sending, struct cache_use *use,
                    struct error *err)
{
    struct probe_context *context = test->context;
    unsigned creations = context->backend->comm_creations();
    struct collective call = test->held.call;

    call.op = sending ? OP_SEND : OP_RECV;
    call.root = peer;
    struct work *work = group_enqueue(test->groups[0], &call, context->stream, err);
    if (!work || held_stream_finish(&test->held, work, err) < 0)
        return -1;
    *use = use_since(test, creations, test->groups[0], &call);
    return sending ? 0 : verify_received(test, &call, err);
}

/* The higher rank sends first, although the lower makes the communicator's id. */
static int try_pair(struct contract_test *test, int peer, struct cache_use *there,
                    struct error *err)
{
    int rank = test->context->rank;
    struct cache_use back;
    char key[32];

    if (transfer(test, peer, rank > peer, there, err) < 0 ||
        transfer(test, peer, rank < peer, &back, err) < 0)
        return -1;
    snprintf(key, sizeof key, "%d:%d", MIN_OF(rank, peer), MAX_OF(rank, peer));
    contract_report_text(test, P2P_PAIR_KEY, key, there->entry.key);
    contract_report(test, P2P_PAIR_SYMMETRIC, 1,
                    there->creations == 1 && back.creations == 0 &&
                        back.entry.comm == there->entry.comm);
    return 0;
}

int contract_test_cache(struct contract_test *test, struct error *err)
{
    const struct probe_context *context = test->context;
    /* Neighbours share a host. Other pairs would cross rails, which some fabrics cannot do. */
    int peer = context->rank ^ 1;
    bool paired = peer < context->size;
    struct cache_use pair = {0};
    struct cache_use first;
    struct cache_use other;
    char ordinal[16];

    /* The pair goes first: its creation must not disturb that of the group's own communicator. */
    if ((paired && try_pair(test, peer, &pair, err) < 0) ||
        reduce(test, test->groups[0], &first, err) < 0)
        return -1;
    if (paired)
        contract_report(test, NEW_DEVICE_KEY, 1,
                        first.creations == 1 && first.entry.comm != pair.entry.comm);
    snprintf(ordinal, sizeof ordinal, "%d", context->device);
    contract_report_text(test, COLLECTIVE_KEY, ordinal, first.entry.key);

    bool reused = first.creations == 1;
    for (int i = 1; i < REPEATS; i++) {
        struct cache_use again;
        if (reduce(test, test->groups[0], &again, err) < 0)
            return -1;
        reused = reused && again.creations == 0 && again.entry.comm == first.entry.comm;
    }
    contract_report(test, SAME_DEVICE_KEY, 1, reused);

    if (reduce(test, test->groups[1], &other, err) < 0)
        return -1;
    contract_report(test, SAME_KEY_OTHER_PG, 1,
                    other.creations == 1 && streq(other.entry.key, first.entry.key) &&
                        other.entry.comm != first.entry.comm);
    return 0;
}
