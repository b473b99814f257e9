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
    candidates->starting_count += worker->starting;
    if (worker_has_ranks(worker))
        candidates->most_ranks = MAX_OF(candidates->most_ranks, (size_t)worker->rank_count);
    candidates->last_join = MAX_OF(candidates->last_join, worker->joined_at);
    if (worker->launcher.rank >= 0)
        candidates->launched = MAX_OF(candidates->launched, worker->launcher.size);
}

/* A worker that knows of no GPU has come all the same, and weighs as much as the largest. */
static void count_ranks(struct candidates *candidates)
{
    for (size_t i = 0; i < candidates->present_count; i++) {
        const struct worker *worker = candidates->present[i];
        candidates->rank_count +=
            worker_has_ranks(worker) ? (size_t)worker->rank_count : candidates->most_ranks;
    }
}

/* `here` has the pool's hosts that have a worker present. */
static void list_missing(struct candidates *candidates, const struct map *here,
                         const struct strings *lost)
{
    const struct map *errors = &candidates->submission->launch_errors;
    const struct map *expected = &candidates->submission->expected_hosts;
    MAP_FOREACH(entry, errors) {
        const struct launch_error *error = map_value(entry);
        if (!map_get_text(here, error->host))
            strings_add(&candidates->unstarted, error->host);
    }
    MAP_FOREACH(entry, expected) {
        const char *host = map_value(entry);
        if (!map_get_text(here, host) && !map_get_text(errors, host))
            strings_add(&candidates->absent, host);
    }
    for (size_t i = 0; i < lost->count; i++) {
        const char *host = lost->at[i];
        if (map_get_text(here, host) || (!map_get_text(errors, host) && !map_count(expected)))
            strings_add(&candidates->lost, host);
    }
}

void candidates_take(struct candidates *candidates, const struct workers *workers,
                     const struct submission *submission, int64_t queued_for)
{
    *candidates = (struct candidates){
        .submission = submission,
        .most_ranks = 1,
        .waited = submission->waited + MIN_OF(queued_for, submission->wait),
    };
    struct map here = {0};
    struct strings lost = {0};
    MAP_FOREACH(entry, &workers->all) {
        struct worker *worker = map_value(entry);
        if (worker->retired || !streq(worker->pool, submission->pool))
            continue;
        bool present = worker->presence == WORKER_PRESENT;
        candidates->launched_present += present && worker->launcher.rank >= 0;
        if (present)
            map_put_text(&here, worker->host, worker);
        if (!is_wanted(submission, worker))
            continue;
        if (present)
            add_present(candidates, worker);
        else
            strings_add(&lost, worker->host);
    }
    count_ranks(candidates);
    list_missing(candidates, &here, &lost);
    strings_free(&lost);
    map_clear(&here, NULL);
}

/* With a worker for each GPU, a host's first worker is not all of it. */
bool candidates_lack_launched(const struct candidates *candidates)
{
    return map_count(&candidates->submission->expected_hosts) > 0 &&
           candidates->launched_present + (int)candidates->lost.count < candidates->launched;
}

bool candidates_complete(const struct candidates *candidates, struct buf *reason)
{
    const struct submission *submission = candidates->submission;
    if (candidates->absent.count > 0) {
        buf_puts(reason, "waiting for ");
        hostlist_format(reason, (const char *const *)candidates->absent.at,
                        candidates->absent.count);
    } else if (candidates->starting_count > 0) {
        buf_printf(reason, "waiting for workers to count their GPUs: %zu of %zu are starting",
                   candidates->starting_count, candidates->present_count);
    } else if (candidates->rank_count < (size_t)submission->expected_ranks) {
        buf_printf(reason, "waiting for ranks: %zu of %d have joined", candidates->rank_count,
                   submission->expected_ranks);
    } else if (candidates_lack_launched(candidates)) {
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
    strings_free(&candidates->unstarted);
    strings_free(&candidates->absent);
    strings_free(&candidates->lost);
}
