#include "daemon/run/muster.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"

static bool is_wanted(const struct submission *submission, const struct worker *worker)
{
    return map_count(&submission->expected_hosts) == 0 ||
           map_get_text(&submission->expected_hosts, worker->host);
}

static void add_present(struct muster *muster, struct worker *worker)
{
    *ARRAY_PUSH(muster->present, muster->present_count) = worker;
    /* A worker that found no GPU has come all the same, and must not be waited for. */
    muster->rank_count += (size_t)MAX_OF(worker->rank_count, 1);
    muster->last_join = MAX_OF(muster->last_join, worker->joined_at);
    if (worker->launcher.rank >= 0)
        muster->launched = MAX_OF(muster->launched, worker->launcher.size);
}

void muster_take(struct muster *muster, const struct roster *roster,
                 const struct submission *submission)
{
    *muster = (struct muster){.submission = submission};
    struct map hosts = {0};
    MAP_FOREACH(entry, &roster->workers) {
        struct worker *worker = map_value(entry);
        if (worker->retired || !streq(worker->pool, submission->pool))
            continue;
        bool present = worker->presence == WORKER_PRESENT;
        muster->launched_present += present && worker->launcher.rank >= 0;
        if (!is_wanted(submission, worker))
            continue;
        if (present) {
            add_present(muster, worker);
            map_put_text(&hosts, worker->host, worker);
        } else {
            strings_add(&muster->lost, worker->host);
        }
    }
    MAP_FOREACH(entry, &submission->expected_hosts) {
        if (!map_get_text(&hosts, map_value(entry)))
            strings_add(&muster->absent, map_value(entry));
    }
    map_clear(&hosts, NULL);
}

bool muster_complete(const struct muster *muster, struct buf *reason)
{
    const struct submission *submission = muster->submission;
    bool by_name = map_count(&submission->expected_hosts) > 0;
    if (muster->absent.count > 0) {
        buf_puts(reason, "waiting for ");
        hostlist_format(reason, (const char *const *)muster->absent.at, muster->absent.count);
    } else if (muster->rank_count < (size_t)submission->expected_ranks) {
        buf_printf(reason, "waiting for ranks: %zu of %d have joined", muster->rank_count,
                   submission->expected_ranks);
    } else if (by_name && muster->launched_present < muster->launched && muster->lost.count == 0) {
        /* With a worker for each GPU, a host's first worker is not all of it. */
        buf_printf(reason, "waiting for workers: %d of the launcher's %d have joined",
                   muster->launched_present, muster->launched);
    } else if (muster->present_count == 0) {
        buf_printf(reason, "waiting for a worker to join pool \"%s\"", submission->pool);
    } else {
        return true;
    }
    return false;
}

void muster_free(struct muster *muster)
{
    free((void *)muster->present);
    strings_free(&muster->absent);
    strings_free(&muster->lost);
}
