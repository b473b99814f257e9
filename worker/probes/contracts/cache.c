/* Which calls share a communicator. Creations are counted where the library is called. */
#include <stdio.h>

#include "worker/probes/contracts/trial.h"

enum {
    REPEATS = 3
};

/* What one call did to the cache. */
struct use {
    int creations;
    struct cache_entry entry;
};

static struct use use_since(struct trial *trial, unsigned creations, struct group *group,
                            const struct collective *call)
{
    struct use use = {
        .creations = (int)(trial->context->backend->comm_creations() - creations),
        .entry = {.key = "none"},
    };
    group_lookup(group, call, &use.entry);
    return use;
}

static int reduce(struct trial *trial, struct group *group, struct use *use, struct error *err)
{
    unsigned creations = trial->context->backend->comm_creations();

    if (held_warm_up(&trial->held, group, err) < 0)
        return -1;
    *use = use_since(trial, creations, group, &trial->held.call);
    return 0;
}

/* The output must now hold the input of the peer. */
static int verify_received(struct trial *trial, const struct collective *call, struct error *err)
{
    struct probe_context *context = trial->context;
    struct held *held = &trial->held;
    struct mismatches found;

    if (held_compare(held, call->root, held->round, &found, err) < 0)
        return -1;
    if (found.count)
        probe_report_wrong(context, call, &found);
    return 0;
}

static int transfer(struct trial *trial, int peer, bool sending, struct use *use, struct error *err)
{
    struct probe_context *context = trial->context;
    unsigned creations = context->backend->comm_creations();
    struct collective call = trial->held.call;

    call.op = sending ? OP_SEND : OP_RECV;
    call.root = peer;
    struct work *work = group_enqueue(trial->groups[0], &call, context->stream, err);
    if (!work || held_finish(&trial->held, work, err) < 0)
        return -1;
    *use = use_since(trial, creations, trial->groups[0], &call);
    return sending ? 0 : verify_received(trial, &call, err);
}

/* The higher rank sends first, although the lower makes the communicator's id. */
static int try_pair(struct trial *trial, int peer, struct use *there, struct error *err)
{
    int rank = trial->context->rank;
    struct use back;
    char key[32];

    if (transfer(trial, peer, rank > peer, there, err) < 0 ||
        transfer(trial, peer, rank < peer, &back, err) < 0)
        return -1;
    snprintf(key, sizeof key, "%d:%d", MIN_OF(rank, peer), MAX_OF(rank, peer));
    trial_report_text(trial, P2P_PAIR_KEY, key, there->entry.key);
    trial_report(trial, P2P_PAIR_SYMMETRIC, 1,
                 there->creations == 1 && back.creations == 0 &&
                     back.entry.comm == there->entry.comm);
    return 0;
}

int try_cache(struct trial *trial, struct error *err)
{
    const struct probe_context *context = trial->context;
    /* Neighbours share a host. Other pairs would cross rails, which some fabrics cannot do. */
    int peer = context->rank ^ 1;
    bool paired = peer < context->size;
    struct use pair = {0};
    struct use first;
    struct use other;
    char ordinal[16];

    /* The pair goes first: its creation must not disturb that of the group's own communicator. */
    if ((paired && try_pair(trial, peer, &pair, err) < 0) ||
        reduce(trial, trial->groups[0], &first, err) < 0)
        return -1;
    if (paired)
        trial_report(trial, NEW_DEVICE_KEY, 1,
                     first.creations == 1 && first.entry.comm != pair.entry.comm);
    snprintf(ordinal, sizeof ordinal, "%d", context->device);
    trial_report_text(trial, COLLECTIVE_KEY, ordinal, first.entry.key);

    bool reused = first.creations == 1;
    for (int i = 1; i < REPEATS; i++) {
        struct use again;
        if (reduce(trial, trial->groups[0], &again, err) < 0)
            return -1;
        reused = reused && again.creations == 0 && again.entry.comm == first.entry.comm;
    }
    trial_report(trial, SAME_DEVICE_KEY, 1, reused);

    if (reduce(trial, trial->groups[1], &other, err) < 0)
        return -1;
    trial_report(trial, SAME_KEY_OTHER_PG, 1,
                 other.creations == 1 && streq(other.entry.key, first.entry.key) &&
                     other.entry.comm != first.entry.comm);
    return 0;
}
