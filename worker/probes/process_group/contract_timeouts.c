/* Who ends a call that can never finish. Rank 0 makes one that all others skip: a second caller
 * would see its abort as a lost connection, and not time out. */
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/probes/process_group/contract_test.h"

static const int64_t short_timeout = MILLISECONDS(50);
static const int64_t watchdog_period = MILLISECONDS(PG_WATCHDOG_PERIOD_MS);

/* Unlike a look at the Work, this cannot be what notices the timeout. */
static bool is_aborted(struct contract_test *test, struct group *group)
{
    struct cache_entry entry;
    return group_lookup(group, &test->held.call, &entry) && entry.failed;
}

static bool timed_out(int result, const struct error *failure)
{
    return result < 0 && failure->code == ERROR_TIMEOUT;
}

static void leave_to_watchdog(struct contract_test *test, struct group *group, struct work *work)
{
    struct probe_context *context = test->context;
    int64_t patience = clock_now() + MAX_OF(context->task_timeout / 2, 5 * watchdog_period);
    struct error failure;

    while (!is_aborted(test, group) && clock_now() < patience)
        clock_sleep(watchdog_period / 10);
    bool caught = is_aborted(test, group) && timed_out(work_check(work, &failure), &failure);

    unsigned creations = context->backend->comm_creations();
    contract_report(test, NONBLOCKING_HAS_WATCHDOG, 1,
                    caught && !group_enqueue(group, &test->held.call, context->stream, &failure) &&
                        context->backend->comm_creations() == creations);
}

static void wait_too_late(struct contract_test *test, struct group *group, struct work *work)
{
    struct error failure;

    clock_sleep(short_timeout + 2 * watchdog_period);
    bool left_alone = !is_aborted(test, group);
    bool caught = timed_out(work_wait(work, test->waiter, &failure), &failure);

    contract_report(test, BLOCKING_DISABLES_ASYNC_HANDLER, 1,
                    left_alone && caught && is_aborted(test, group));
    contract_report(test, TIMEOUT_USES_WORK_START, 1, caught && work_polls(work) == 0);
}

static int provoke(struct contract_test *test, struct group *group,
                   void (*observe)(struct contract_test *test, struct group *group,
                                   struct work *work),
                   struct error *err)
{
    struct probe_context *context = test->context;
    struct group *world = pg_world(context->pg);

    board_phase(context->board, "provoking a timeout");
    if (context->rank == 0) {
        log_info("provoking a timeout on purpose");
        group_set_timeout(group, short_timeout);
        struct work *work = group_enqueue(group, &test->held.call, context->stream, err);
        if (!work)
            return -1;
        observe(test, group, work);
        work_release(work);
    }
    if (group_host_barrier(world, err) < 0 || group_abort(group, err) < 0 ||
        group_drain(world, test->waiter, err) < 0)
        return -1;
    return group_drain(world, context->stream, err);
}

int contract_test_watchdog(struct contract_test *test, struct error *err)
{
    /* An abort closes connections, so every rank must be done with them. */
    if (group_host_barrier(pg_world(test->context->pg), err) < 0 ||
        provoke(test, test->groups[1], wait_too_late, err) < 0)
        return -1;
    return provoke(test, test->groups[0], leave_to_watchdog, err);
}
