#include "daemon/run/candidates.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"

static bool is_wanted(const struct submission *submission, const struct worker *worker)
{
    return map_count(&submission->expected_hosts) == 0 ||
           map_get_text(&submission->expected_hosts, worker->host);
}

static void add_present(struct candidates *candidates, struct worker *worker)
{
    *ARRAY_PUSH(candidates->present, candidates->present_count) = worker;
    /* A worker that found no GPU has come all the same, and must not be waited for. */
    candidates->rank_count += (size_t)MAX_OF(worker->rank_count, 1);
    candidates->last_join = MAX_OF(candidates->last_join, worker->joined_at);
    if (worker->launcher.rank >= 0)
        candidates->launched = MAX_OF(candidates->launched, worker->launcher.size);
}

void candidates_take(struct candidates *candidates, const struct workers *workers,
                     const struct submission *submission)
{
    *candidates = (struct candidates){.submission = submission};
    struct map hosts = {0};
    MAP_FOREACH(entry, &workers->all) {
        struct worker *worker = map_value(entry);
        if (worker->retired || !streq(worker->pool, submission->pool))
            continue;
        bool present = worker->presence == WORKER_PRESENT;
        candidates->launched_present += present && worker->launcher.rank >= 0;
        if (!is_wanted(submission, worker))
            continue;
        if (present) {
            add_present(candidates, worker);
            map_put_text(&hosts, worker->host, worker);
        } else {
            strings_add(&candidates->lost, worker->host);
        }
    }
    MAP_FOREACH(entry, &submission->expected_hosts) {
        if (!map_get_text(&hosts, map_value(entry)))
            strings_add(&candidates->absent, map_value(entry));
    }
    map_clear(&hosts, NULL);
}

bool candidates_complete(const struct candidates *candidates, struct buf *reason)
{
    const struct submission *submission = candidates->submission;
    bool by_name = map_count(&submission->expected_hosts) > 0;
    if (candidates->absent.count > 0) {
        buf_puts(reason, "waiting for ");
        hostlist_format(reason, (const char *const *)candidates->absent.at,
                        candidates->absent.count);
    } else if (candidates->rank_count < (size_t)submission->expected_ranks) {
        buf_printf(reason, "waiting for ranks: %zu of %d have joined", candidates->rank_count,
                   submission->expected_ranks);
    } else if (by_name && candidates->launched_present < candidates->launched &&
               candidates->lost.count == 0) {
        /* With a worker for each GPU, a host's first worker is not all of it. */
        buf_printf(reason, "waiting for workers: %d of the launcher's %d have joined",
                   candidates->launched_present, candidates->launched);
    } else if (candidates->present_count == 0) {
        buf_printf(reason, "waiting for a worker to join pool \"%s\"", submission->pool);
    } else {
        return true;
    }
    return false;
}

void candidates_free(struct candidates *candidates)
{
    free((void *)candidates->present);
    strings_free(&candidates->absent);
    strings_free(&candidates->lost);
}
