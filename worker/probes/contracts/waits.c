/* What waits and futures order, and when they block the host. The evidence is the order of events
 * round a spin kernel, never a measured time. */
#include "proto/util/clock.h"
#include "worker/probes/contracts/trial.h"

/* One experiment's subject, and what it saw. */
struct scene {
    bool blocking, barrier;
    bool overtaken;

    struct held_faults faults; /* these two add up over attempts */
    bool out_of_order;
    bool polled, drained;
    bool done, completed, blocked, knows_device;
};

typedef int experiment_fn(struct trial *trial, struct scene *scene, int64_t hold,
                          struct error *err);

static int64_t first_hold(const struct trial *trial)
{
    return from_seconds(json_number(trial->context->params, "hold", 0));
}

static int perform(struct trial *trial, experiment_fn *experiment, struct scene *scene,
                   struct error *err)
{
    for (int64_t hold = first_hold(trial);; hold *= HELD_GROWTH) {
        if (experiment(trial, scene, hold, err) < 0)
            return -1;
        int again = held_repeat(&trial->held, scene->overtaken, hold, err);
        if (again <= 0)
            return again;
    }
}

static struct work *enqueue(struct trial *trial, const struct scene *scene, struct error *err)
{
    struct group *group = trial->groups[scene->blocking];
    struct stream *stream = trial->context->stream;

    return scene->barrier ? group_enqueue_barrier(group, stream, err)
                          : group_enqueue(group, &trial->held.call, stream, err);
}

static struct work *enqueue_held(struct trial *trial, const struct scene *scene, int64_t hold,
                                 struct error *err)
{
    if (held_spin(&trial->held, hold, trial->context->stream, err) < 0 ||
        (!scene->barrier && held_refill(&trial->held, err) < 0))
        return NULL;
    return enqueue(trial, scene, err);
}

static int drain_waiter(struct trial *trial, struct error *err)
{
    return group_drain(pg_world(trial->context->pg), trial->waiter, err);
}

/* The waiter has nothing else to do, so only the wait can keep it behind the hold and the call. */
static int follow_waiter(struct trial *trial, struct scene *scene, struct work *work,
                         struct error *err)
{
    struct held *held = &trial->held;

    if ((!scene->barrier && held_read(held, trial->waiter, err) < 0) ||
        drain_waiter(trial, err) < 0)
        return -1;
    scene->out_of_order |= held_is_spinning(held) || !work_is_completed(work);
    if (held_finish(held, work, err) < 0)
        return -1;
    return scene->barrier ? 0 : held_judge(held, &scene->faults, err);
}

static bool kept_order(const struct scene *scene)
{
    return !scene->out_of_order && !scene->faults.unfenced && !scene->faults.unordered;
}

static int wait_for_held_call(struct trial *trial, struct scene *scene, int64_t hold,
                              struct error *err)
{
    struct work *work = enqueue_held(trial, scene, hold, err);
    if (!work || work_wait(work, trial->waiter, err) < 0)
        return -1;

    /* A barrier outlasts its Work in both modes: only the count of polls tells them apart. */
    scene->polled = work_is_completed(work) && (!scene->barrier || work_polls(work) > 0);
    scene->overtaken = scene->polled != scene->blocking && !held_is_spinning(&trial->held);
    return follow_waiter(trial, scene, work, err);
}

/* Here the call is free to run, and it is the waiting stream that is held. */
static int wait_on_held_stream(struct trial *trial, struct scene *scene, int64_t hold,
                               struct error *err)
{
    struct work *work = enqueue(trial, scene, err);
    if (!work || held_spin(&trial->held, hold, trial->waiter, err) < 0 ||
        work_wait(work, trial->waiter, err) < 0)
        return -1;

    scene->drained = !held_is_spinning(&trial->held);
    scene->overtaken = scene->drained && !scene->barrier;
    return drain_waiter(trial, err) < 0 ? -1 : held_finish(&trial->held, work, err);
}

static int wait_for_future(struct trial *trial, struct scene *scene, int64_t hold,
                           struct error *err)
{
    struct work *work = enqueue_held(trial, scene, hold, err);
    if (!work)
        return -1;

    struct future *future = work_future(work);
    scene->done = future_is_done(future);
    scene->completed = work_is_completed(work);
    scene->knows_device = future_device(future) == trial->context->device;
    if (future_wait(future, trial->waiter, err) < 0)
        return -1;
    scene->blocked = !held_is_spinning(&trial->held);
    scene->overtaken = scene->blocked;
    return follow_waiter(trial, scene, work, err);
}

/* While the last rank keeps everyone waiting, the call is all that a stream could be busy with. So
 * if the communicator's stream falls idle before the Work ends, the call runs somewhere else. */
static int watch_own_stream(struct trial *trial, bool *strayed, struct error *err)
{
    struct probe_context *context = trial->context;
    struct held *held = &trial->held;
    struct cache_entry entry;

    if (context->rank == context->size - 1 &&
        held_spin(held, first_hold(trial), context->stream, err) < 0)
        return -1;
    struct work *work = group_enqueue(trial->groups[0], &held->call, context->stream, err);
    if (!work)
        return -1;

    *strayed = !group_lookup(trial->groups[0], &held->call, &entry);
    if (!*strayed) {
        if (group_drain(trial->groups[0], entry.stream, err) < 0)
            return -1;
        *strayed = !work_is_completed(work);
    }
    return held_finish(held, work, err);
}

static int try_future(struct trial *trial, struct error *err)
{
    struct scene scene = {0};
    bool strayed;

    board_phase(trial->context->board, "testing futures");
    if (perform(trial, wait_for_future, &scene, err) < 0 ||
        watch_own_stream(trial, &strayed, err) < 0)
        return -1;
    trial_report(trial, FUTURE_MARKED_AFTER_ENQUEUE, 1, scene.done);
    trial_report(trial, FUTURE_DEVICE_AWARE, 1,
                 scene.knows_device && !scene.blocked && !strayed && kept_order(&scene));
    trial_report(trial, FUTURE_NOT_COMPLETION_PROOF, 1, scene.done && !scene.completed);
    return 0;
}

int try_waits(struct trial *trial, struct error *err)
{
    /* A barrier's first call allocates and may connect, neither of which a hold should meet. */
    for (int blocking = 0; blocking < 2; blocking++) {
        struct work *work =
            enqueue(trial, &(struct scene){.blocking = blocking, .barrier = true}, err);
        if (!work || held_finish(&trial->held, work, err) < 0)
            return -1;
    }

    board_phase(trial->context->board, "testing waits");
    for (int variant = 0; variant < WAIT_VARIANTS; variant++) {
        struct scene scene = {.blocking = variant / 2, .barrier = variant % 2};

        if (perform(trial, wait_for_held_call, &scene, err) < 0 ||
            perform(trial, wait_on_held_stream, &scene, err) < 0)
            return -1;
        trial_report(trial, WAIT_STREAM + variant, 1, kept_order(&scene));
        trial_report(trial, WAIT_HOST_POLL + variant, scene.blocking, scene.polled);
        trial_report(trial, BARRIER_HOST_SYNC + variant, scene.barrier, scene.drained);
    }
    return try_future(trial, err);
}
