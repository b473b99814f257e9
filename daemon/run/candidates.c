#include "daemon/run/candidates.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"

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

static bool is_in_pool(const struct worker *worker, const struct submission *submission)
{
    return !worker->retired && streq(worker->pool, submission->pool) &&
           (!worker->launch || streq(worker->launch, submission->token));
}

/* In these functions `here` has the pool's hosts that have a worker present. A host's value is
 * set if it is expected by name. */

static void list_unstarted(struct candidates *candidates, const struct host_set *here)
{
    const struct host_set *errors = &candidates->submission->launch_errors;
    MAP_FOREACH(entry, &errors->names) {
        const struct host_name *host = map_value(entry);
        if (!host_set_match(here, host->text, errors).host)
            strings_add(&candidates->unstarted, host->text);
    }
}

static bool failed_to_start(const struct submission *submission, const char *host)
{
    return map_count(&submission->launch_errors.names) > 0 &&
           host_set_match(&submission->launch_errors, host, &submission->expected_hosts).host;
}

static void find_expected(struct candidates *candidates, const struct host_set *here)
{
    const struct host_set *expected = &candidates->submission->expected_hosts;
    MAP_FOREACH(entry, &expected->names) {
        struct host_name *host = map_value(entry);
        struct host_match match = host_set_match(here, host->text, expected);
        if (match.host)
            match.host->value = host;
        else if (!failed_to_start(candidates->submission, host->text))
            strings_add(&candidates->absent, host->text);
        if (match.fits[0] && !candidates->name_doubt.length) {
            struct error ambiguity;
            host_match_explain(&match, &ambiguity);
            buf_puts(&candidates->name_doubt, ambiguity.text);
        }
    }
}

static void note_near_misses(struct candidates *candidates, const struct host_set *here)
{
    const struct host_set *expected = &candidates->submission->expected_hosts;
    struct strings unexpected = {0};
    struct buf near = {0};
    MAP_FOREACH(entry, &here->names) {
        const struct host_name *host = map_value(entry);
        if (!host->value && !host_set_match(expected, host->text, here).fits[0])
            strings_add(&unexpected, host->text);
    }
    host_names_near(&near, &candidates->absent, &unexpected);
    if (near.length)
        buf_printf(&candidates->name_doubt, "%sthe pool has %s",
                   candidates->name_doubt.length ? "; " : "", buf_text(&near));
    buf_free(&near);
    strings_free(&unexpected);
}

/* A list of addresses matches only workers that go by them. */
static void note_expected_address(struct candidates *candidates, const struct worker *worker)
{
    if (candidates->absent.count > 0 && !candidates->name_doubt.length && worker->address &&
        host_set_match(&candidates->submission->expected_hosts, worker->address, NULL).host)
        buf_printf(&candidates->name_doubt, "the worker at %s is named %s", worker->address,
                   worker->host);
}

static void consider(struct candidates *candidates, struct worker *worker,
                     const struct host_set *here)
{
    const struct submission *submission = candidates->submission;
    bool named = submission_names_hosts(submission);
    const struct host_name *host = host_set_match(here, worker->host, NULL).host;
    bool wanted = !named || (host && host->value);
    if (wanted && worker->presence == WORKER_PRESENT)
        add_present(candidates, worker);
    else if (wanted && (host || !failed_to_start(submission, worker->host)))
        strings_add(&candidates->lost, worker->host);
    else if (worker->presence == WORKER_PRESENT)
        note_expected_address(candidates, worker);
}

void candidates_take(struct candidates *candidates, const struct workers *workers,
                     const struct submission *submission, int64_t queued_for)
{
    *candidates = (struct candidates){
        .submission = submission,
        .most_ranks = 1,
        .waited = submission->waited + MIN_OF(queued_for, submission->wait),
    };
    struct host_set here = {0};
    MAP_FOREACH(entry, &workers->all) {
        const struct worker *worker = map_value(entry);
        if (is_in_pool(worker, submission) && worker->presence == WORKER_PRESENT) {
            host_set_add(&here, worker->host);
            candidates->launched_present += worker->launcher.rank >= 0;
        }
    }
    list_unstarted(candidates, &here);
    find_expected(candidates, &here);
    if (candidates->absent.count > 0)
        note_near_misses(candidates, &here);
    MAP_FOREACH(entry, &workers->all)
        if (is_in_pool(map_value(entry), submission))
            consider(candidates, map_value(entry), &here);
    count_ranks(candidates);
    candidates->pool_size = map_count(&here.names);
    host_set_free(&here, NULL);
}

/* With a worker for each GPU, a host's first worker is not all of it. */
bool candidates_lack_launched(const struct candidates *candidates)
{
    return submission_names_hosts(candidates->submission) &&
           candidates->launched_present + (int)candidates->lost.count < candidates->launched;
}

bool candidates_complete(const struct candidates *candidates, struct buf *reason)
{
    const struct submission *submission = candidates->submission;
    if (candidates->absent.count > 0) {
        buf_puts(reason, "waiting for ");
        hostlist_mention(reason, &candidates->absent);
        if (candidates->name_doubt.length)
            buf_printf(reason, "; %s", buf_text(&candidates->name_doubt));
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
    buf_free(&candidates->name_doubt);
}
