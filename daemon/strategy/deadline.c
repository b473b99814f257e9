/* A flat timeout must cover the slowest healthy cluster, and locating a hang takes several. So each
 * wait is held to MARGIN times what it should take instead:
 *
 *     calls           as long as the rank's latest ones took, scaled up by size
 *     a communicator  as long as the slowest so far in the run
 *     the first one   unknown, so minutes
 *
 * On large machines NCCL takes one to load its kernels, and on thousands of GPUs two to connect.
 *
 * Bytes that arrive count as progress, so a slow link never runs into these. Where nothing can be
 * seen to move, a deadline below PATIENCE_DECIDING is early: it only starts the diagnosis, and what
 * is accused in the end has had a longer one too. The floors lie well above the second between two
 * reports of an agent, and add up to less than half a minute for a broken host. */
#include "daemon/strategy/deadline.h"

#include <math.h>

#include "proto/util/clock.h"

#define FLAT SECONDS(PLAN_DEFAULT_TIMEOUT_S)
#define FIRST_SETUP SECONDS(120)
#define FIRST_SETUP_PER_DOUBLING SECONDS(15)
#define LONGEST SECONDS(3600)

static const int64_t floors[] = {
    [PATIENCE_RETEST] = SECONDS(3),
    [PATIENCE_FIRST] = SECONDS(5),
    [PATIENCE_DECIDING] = SECONDS(10),
    [PATIENCE_FULL] = FLAT,
};

enum {
    MARGIN = 4,
    LATENCY_BYTES = 64 << 10, /* smaller calls take about as long as one of this size */
    TRUSTED_GROWTH = 16,      /* time is taken to grow with size this far, and may beyond */
};

/* Until a call has been timed: a fifth of a second, as ranks that share a GPU take, and 50 MB/s,
 * which any transport but TCP far exceeds. */
static const double UNTIMED_CALL = MILLISECONDS(200), UNTIMED_BYTES = 10e6;

static int64_t first_setup_limit(size_t size)
{
    return FIRST_SETUP + (int64_t)(log2((double)size) * FIRST_SETUP_PER_DOUBLING);
}

static bool all_started(const struct pace_seen *seen, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (!seen->started[ranks->at[i]])
            return false;
    return true;
}

/* Such a task is expected never to connect. */
static bool joins_unreached(const struct pace_seen *seen, const struct ranks *ranks)
{
    size_t ends = 0;
    for (size_t i = 0; i < seen->unreached.count; i++)
        ends += ranks_contain(ranks, seen->unreached.at[i]);
    return ends > 1;
}

struct deadline deadline_choose(const struct step *step, const struct ranks *ranks,
                                enum patience patience, bool retesting,
                                const struct pace_seen *seen)
{
    int64_t generous = MAX_OF(first_setup_limit(ranks->count), MARGIN * seen->setup);
    bool hurries_start = step->timeout && step->timeout < generous && !all_started(seen, ranks);
    if (step->timeout && patience != PATIENCE_RETEST)
        return (struct deadline){step->timeout, step->timeout, .hurries_start = hurries_start};
    if (!step->probe->steady && patience != PATIENCE_RETEST)
        patience = PATIENCE_FULL;

    int64_t derived = seen->setup_size > 0 ? MARGIN * seen->setup : FLAT / 2;
    bool comparable = patience != PATIENCE_FULL && (retesting || ranks->count <= seen->setup_size);
    struct deadline deadline = {
        .least = MAX_OF(floors[patience], 2 * seen->pause),
        .most = step->timeout,
        .setup = comparable ? derived : generous,
        .first_setup = comparable && retesting && all_started(seen, ranks) ? derived : generous,
        .hurries_start = hurries_start,
    };
    if (patience < PATIENCE_DECIDING && joins_unreached(seen, ranks))
        deadline.setup = deadline.first_setup = MARGIN * seen->setup;
    if (deadline.most)
        deadline.least = MIN_OF(deadline.least, deadline.most);
    deadline.early = patience < PATIENCE_DECIDING && deadline.least != deadline.most;
    return deadline;
}

static int64_t limit_for_calls(const struct rank_state *state)
{
    double each = state->call_time ? (double)state->call_time : UNTIMED_CALL;
    double timed_bytes =
        fmax(state->call_time ? (double)state->call_bytes : UNTIMED_BYTES, LATENCY_BYTES);
    double likely = 0, possible = 0;
    for (size_t i = 0; i < state->group_count; i++) {
        const struct group_state *group = &state->groups[i];
        for (size_t j = 0; j < group->pending_count; j++) {
            const struct call *call = &group->pending[j];
            int64_t last =
                j + 1 < group->pending_count ? call[1].number - 1 : group->enqueued.number;
            double time = each * fmax((double)(last - call->number + 1), 1);
            double growth = fmax(call_bytes(call) / timed_bytes, 1);
            likely += state->call_time ? time * fmin(growth, TRUSTED_GROWTH) : 0;
            possible += time * growth;
        }
    }
    return (int64_t)fmax(fmin(MARGIN * likely, LONGEST), fmin(MARGIN * possible, FLAT));
}

/* NCCL may connect further transports inside any call. */
static int64_t limit_for_setup(const struct deadline *deadline, const struct rank_state *state)
{
    bool in_library = false;
    for (size_t i = 0; i < state->group_count; i++)
        in_library |= state->groups[i].in_call;
    if (!rank_state_is_setting_up(state) && !in_library)
        return 0;
    return MAX_OF(state->connected ? deadline->setup : deadline->first_setup,
                  MARGIN * state->setup_time);
}

/* What the others are in cannot end before such a rank joins them, however long it may take. */
static bool a_working_rank_is_behind(const struct rank_outcome *ranks, size_t size)
{
    struct ranks behind = {0};
    struct buf awaited = {0};
    bool working = calls_find_behind(ranks, size, &behind, &awaited);
    for (size_t i = 0; i < behind.count; i++)
        working &= ranks[behind.at[i]].state.activity == ACTIVITY_WORKING;
    ranks_free(&behind);
    buf_free(&awaited);
    return working;
}

/* Others may be connecting only because they wait for such a rank. */
static bool a_call_waits_for_nobody(const struct rank_outcome *ranks, size_t size)
{
    struct ranks waiting = {0};
    bool any = false;
    calls_find_all_entered(ranks, size, &waiting);
    for (size_t i = 0; i < waiting.count; i++)
        any |= !rank_state_is_setting_up(&ranks[waiting.at[i]].state);
    ranks_free(&waiting);
    return any;
}

int64_t deadline_limit(const struct deadline *deadline, const struct rank_outcome *ranks,
                       size_t size)
{
    int64_t limit = deadline->least;
    bool anyone_waits = false;
    if (limit == deadline->most || a_working_rank_is_behind(ranks, size))
        return limit;
    bool setup_matters = !a_call_waits_for_nobody(ranks, size);
    for (size_t i = 0; i < size; i++) {
        const struct rank_state *state = &ranks[i].state;
        if (ranks[i].fate != FATE_UNFINISHED)
            continue;
        if (state->activity == ACTIVITY_UNKNOWN)
            limit = MAX_OF(limit, FLAT);
        limit = MAX_OF(limit, limit_for_calls(state));
        if (setup_matters)
            limit = MAX_OF(limit, limit_for_setup(deadline, state));
        anyone_waits |= state->activity != ACTIVITY_WORKING || rank_state_pending(state);
    }
    /* Nothing tells how long a rank's own work, such as allocating, should take. */
    if (!anyone_waits)
        limit = MAX_OF(limit, FLAT);
    return deadline->most ? MIN_OF(limit, deadline->most) : limit;
}

void pace_seen_learn(struct pace_seen *seen, const struct ranks *ranks,
                     const struct rank_outcome *outcomes, int64_t pause, int64_t waited)
{
    size_t connected = 0;
    for (size_t i = 0; i < ranks->count; i++) {
        const struct rank_state *state = &outcomes[i].state;
        connected += state->connected;
        seen->started[ranks->at[i]] |= state->connected || waited >= FIRST_SETUP;
        seen->setup = MAX_OF(seen->setup, state->setup_time);
    }
    seen->setup_size = MAX_OF(seen->setup_size, connected);
    seen->pause = MAX_OF(seen->pause, pause);
}
