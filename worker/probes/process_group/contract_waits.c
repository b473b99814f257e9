/* What waits and futures order, and when they block the host. The evidence is the order of events
 * round a spin kernel, never a measured time. */
#include "proto/util/clock.h"
#include "worker/probes/process_group/contract_test.h"

/* One experiment's subject, and what it saw. */
struct wait_case {
    bool blocking, barrier;
    bool overtaken;

    struct held_stream_faults faults; /* these two add up over attempts */
    bool out_of_order;
    bool polled, drained;
    bool done, completed, blocked, knows_device;
};

typedef int experiment_fn(struct contract_test *test, struct wait_case *subject, int64_t hold,
                          struct error *err);

static int64_t first_hold(const struct contract_test *test)
{
    return from_seconds(json_number(test->context->params, "hold", 0));
}

static int perform(struct contract_test *test, experiment_fn *experiment, struct wait_case *subject,
                   struct error *err)
{
    for (int64_t hold = first_hold(test);; hold *= HELD_GROWTH) {
        if (experiment(test, subject, hold, err) < 0)
            return -1;
        int again = held_stream_repeat(&test->held, subject->overtaken, hold, err);
        if (again <= 0)
            return again;
    }
}

static struct work *enqueue(struct contract_test *test, const struct wait_case *subject,
                            struct error *err)
{
    struct group *group = test->groups[subject->blocking];
    struct stream *stream = test->context->stream;

    return subject->barrier ? group_enqueue_barrier(group, stream, err)
                            : group_enqueue(group, &test->held.call, stream, err);
}

static struct work *enqueue_held(struct contract_test *test, const struct wait_case *subject,
                                 int64_t hold, struct error *err)
{
    if (held_stream_spin(&test->held, hold, test->context->stream, err) < 0 ||
        (!subject->barrier && held_stream_refill(&test->held, err) < 0))
        return NULL;
    return enqueue(test, subject, err);
}

static int drain_waiter(struct contract_test *test, struct error *err)
{
    return group_drain(pg_world(test->context->pg), test->waiter, err);
}

/* The waiter has nothing else to do, so only the wait can keep it behind the hold and the call. */
static int follow_waiter(struct contract_test *test, struct wait_case *subject, struct work *work,
                         struct error *err)
{
    struct held_stream *held = &test->held;

    if ((!subject->barrier && held_stream_read(held, test->waiter, err) < 0) ||
        drain_waiter(test, err) < 0)
        return -1;
    subject->out_of_order |= held_stream_is_spinning(held) || !work_is_completed(work);
    if (held_stream_finish(held, work, err) < 0)
        return -1;
    return subject->barrier ? 0 : held_stream_judge(held, &subject->faults, err);
}

static bool kept_order(const struct wait_case *subject)
{
    return !subject->out_of_order && !subject->faults.unfenced && !subject->faults.unordered;
}

static int wait_for_held_call(struct contract_test *test, struct wait_case *subject, int64_t hold,
                              struct error *err)
{
    struct work *work = enqueue_held(test, subject, hold, err);
    if (!work || work_wait(work, test->waiter, err) < 0)
        return -1;

    /* A barrier outlasts its Work in both modes: only the count of polls tells them apart. */
    subject->polled = work_is_completed(work) && (!subject->barrier || work_polls(work) > 0);
    subject->overtaken =
        subject->polled != subject->blocking && !held_stream_is_spinning(&test->held);
    return follow_waiter(test, subject, work, err);
}

/* Here the call is free to run, and it is the waiting stream that is held. */
static int wait_on_held_stream(struct contract_test *test, struct wait_case *subject, int64_t hold,
                               struct error *err)
{
    struct work *work = enqueue(test, subject, err);
    if (!work || held_stream_spin(&test->held, hold, test->waiter, err) < 0 ||
        work_wait(work, test->waiter, err) < 0)
        return -1;

    subject->drained = !held_stream_is_spinning(&test->held);
    subject->overtaken = subject->drained && !subject->barrier;
    return drain_waiter(test, err) < 0 ? -1 : held_stream_finish(&test->held, work, err);
}

static int wait_for_future(struct contract_test *test, struct wait_case *subject, int64_t hold,
                           struct error *err)
{
    struct work *work = enqueue_held(test, subject, hold, err);
    if (!work)
        return -1;

    struct future *future = work_future(work);
    subject->done = future_is_done(future);
    subject->completed = work_is_completed(work);
    subject->knows_device = future_device(future) == test->context->device;
    if (future_wait(future, test->waiter, err) < 0)
        return -1;
    subject->blocked = !held_stream_is_spinning(&test->held);
    subject->overtaken = subject->blocked;
    return follow_waiter(test, subject, work, err);
}

/* While the last rank keeps everyone waiting, the call is all that a stream could be busy with. So
 * if the communicator's stream falls idle before the Work ends, the call runs somewhere else. */
static int watch_own_stream(struct contract_test *test, bool *strayed, struct error *err)
{
    struct probe_context *context = test->context;
    struct held_stream *held = &test->held;
    struct cache_entry entry;

    if (context->rank == context->size - 1 &&
        held_stream_spin(held, first_hold(test), context->stream, err) < 0)
        return -1;
    struct work *work = group_enqueue(test->groups[0], &held->call, context->stream, err);
    if (!work)
        return -1;

    *strayed = !group_lookup(test->groups[0], &held->call, &entry);
    if (!*strayed) {
        if (group_drain(test->groups[0], entry.stream, err) < 0)
            return -1;
        *strayed = !work_is_completed(work);
    }
    return held_stream_finish(held, work, err);
}

static int try_future(struct contract_test *test, struct error *err)
{
    struct wait_case subject = {0};
    bool strayed;

    board_phase(test->context->board, "testing futures");
    if (perform(test, wait_for_future, &subject, err) < 0 ||
        watch_own_stream(test, &strayed, err) < 0)
        return -1;
    contract_report(test, FUTURE_MARKED_AFTER_ENQUEUE, 1, subject.done);
    contract_report(test, FUTURE_DEVICE_AWARE, 1,
                    subject.knows_device && !subject.blocked && !strayed && kept_order(&subject));
    contract_report(test, FUTURE_NOT_COMPLETION_PROOF, 1, subject.done && !subject.completed);
    return 0;
}

int contract_test_waits(struct contract_test *test, struct error *err)
{
    /* A barrier's first call allocates and may connect, neither of which a hold should meet. */
    for (int blocking = 0; blocking < 2; blocking++) {
        struct work *work =
            enqueue(test, &(struct wait_case){.blocking = blocking, .barrier = true}, err);
        if (!work || held_stream_finish(&test->held, work, err) < 0)
            return -1;
    }

    board_phase(test->context->board, "testing waits");
    for (int variant = 0; variant < WAIT_VARIANTS; variant++) {
        struct wait_case subject = {.blocking = variant / 2, .barrier = variant % 2};

        if (perform(test, wait_for_held_call, &subject, err) < 0 ||
            perform(test, wait_on_held_stream, &subject, err) < 0)
            return -1;
        contract_report(test, WAIT_STREAM + variant, 1, kept_order(&subject));
        contract_report(test, WAIT_HOST_POLL + variant, subject.blocking, subject.polled);
        contract_report(test, BARRIER_HOST_SYNC + variant, subject.barrier, subject.drained);
    }
    return try_future(test, err);
}
