#include "daemon/run/selection.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/plan/ranks.h"
#include "proto/util/units.h"

struct selection {
    const struct muster *muster;
    const char *backend;
    struct worker **players; /* the workers that get ranks */
    size_t player_count;
    struct ranks world;
    cJSON *findings;
};

static int by_host(const void *left, const void *right)
{
    const struct worker *a = *(struct worker *const *)left, *b = *(struct worker *const *)right;
    int order = text_compare_natural(a->host, b->host);
    if (order == 0)
        order = strcmp(a->host, b->host);
    if (order != 0)
        return order;
    if (a->launcher.local_rank != b->launcher.local_rank)
        return a->launcher.local_rank < b->launcher.local_rank ? -1 : 1;
    if (a->joined_at != b->joined_at)
        return a->joined_at < b->joined_at ? -1 : 1;
    return strcmp(a->id, b->id);
}

static int by_launcher_rank(const void *left, const void *right)
{
    const struct worker *a = *(struct worker *const *)left, *b = *(struct worker *const *)right;
    if (a->launcher.rank != b->launcher.rank)
        return a->launcher.rank < b->launcher.rank ? -1 : 1;
    return by_host(left, right);
}

static void sort_workers(struct worker **workers, size_t count,
                         int (*compare)(const void *, const void *))
{
    if (count > 1)
        qsort((void *)workers, count, sizeof(struct worker *), compare);
}

static bool plays(const struct selection *selection, const struct worker *worker)
{
    return !worker->error && streq(worker->backend, selection->backend);
}

/* The GPUs are what the run is for, so one stray `cpu` worker never displaces them. */
static const char *choose_backend(const struct muster *muster)
{
    const char *backend = NULL;
    for (size_t i = 0; i < muster->present_count; i++) {
        const struct worker *worker = muster->present[i];
        if (!worker->error && (!backend || streq(worker->backend, "cuda")))
            backend = worker->backend;
    }
    return !backend && muster->present_count ? muster->present[0]->backend : backend;
}

struct complaint {
    const char *kind, *severity, *scope;
    const struct strings *hosts;
    const char *advice;
};

/* The caller adds the evidence. */
static cJSON *complain(struct selection *selection, const struct complaint *complaint)
{
    cJSON *finding = json_add_object(selection->findings, NULL);
    json_add_text(finding, "kind", complaint->kind);
    json_add_text(finding, "severity", complaint->severity);
    json_add_text(finding, "scope", complaint->scope);
    cJSON *hosts = json_add_array(finding, "hosts");
    struct map named = {0};
    for (size_t i = 0; i < complaint->hosts->count; i++) {
        char *host = complaint->hosts->at[i];
        if (!map_put_text(&named, host, host))
            json_add_text(hosts, NULL, host);
    }
    map_clear(&named, NULL);
    json_add_array(finding, "ranks");
    json_add_text(finding, "advice", complaint->advice);

    struct buf waiting = {0};
    if (streq(complaint->kind, "absent") && streq(complaint->severity, "fail"))
        ranks_format(&waiting, &selection->world);
    json_add_text(finding, "waiting", buf_text(&waiting));
    buf_free(&waiting);
    return finding;
}

static char *format_hosts(const struct strings *hosts)
{
    struct buf text = {0};
    hostlist_format(&text, (const char *const *)hosts->at, hosts->count);
    return buf_take(&text);
}

static void report_absent_hosts(struct selection *selection, const char *wait)
{
    const struct muster *muster = selection->muster;
    /* When nobody at all came, the cause is more likely the address, key or pool than the hosts. */
    bool anyone = muster->present_count > 0;
    cJSON *finding = complain(
        selection,
        &(struct complaint){"absent", "fail", anyone ? "host" : "job", &muster->absent,
                            "Check that pgworker runs there under that name, and read its log: it "
                            "needs this daemon's address and key, and the same pool."});
    char *hosts = format_hosts(&muster->absent);
    json_add_textf(finding, "evidence", "%s did not join pool \"%s\" within %s%s", hosts,
                   muster->submission->pool, wait, anyone ? "" : ", and neither did anyone else");
    free(hosts);
}

static void report_shortfall(struct selection *selection, size_t came, int expected,
                             const char *what, const char *wait)
{
    cJSON *finding = complain(
        selection, &(struct complaint){"absent", "fail", "job", &selection->muster->lost,
                                       "Read the logs of the workers that are missing. Given a "
                                       "host list, --expect names the hosts."});
    json_add_textf(finding, "evidence", "only %zu of %d %s joined pool \"%s\" within %s", came,
                   expected, what, selection->muster->submission->pool, wait);
}

static void report_lost(struct selection *selection)
{
    const struct muster *muster = selection->muster;
    cJSON *finding = complain(
        selection, &(struct complaint){"absent", "warn", "host", &muster->lost,
                                       "Start pgworker there again, or leave the host out by "
                                       "naming the others with --expect."});
    char *hosts = format_hosts(&muster->lost);
    json_add_textf(finding, "evidence",
                   "pool \"%s\" has lost a worker on %s, and the run went ahead without it",
                   muster->submission->pool, hosts);
    free(hosts);
}

static void report_missing(struct selection *selection)
{
    const struct muster *muster = selection->muster;
    const struct submission *submission = muster->submission;
    char wait[UNITS_TEXT_SIZE];
    units_format_duration(submission->waited + submission->wait, wait);
    if (muster->absent.count > 0)
        report_absent_hosts(selection, wait);
    else if (muster->rank_count < (size_t)submission->expected_ranks)
        report_shortfall(selection, muster->rank_count, submission->expected_ranks, "ranks", wait);
    else if (muster->lost.count > 0)
        report_lost(selection);
    else if (map_count(&submission->expected_hosts) && muster->launched_present < muster->launched)
        report_shortfall(selection, (size_t)muster->launched_present, muster->launched,
                         "launched workers", wait);
}

static void report_error(struct selection *selection, const char *error,
                         const struct strings *unusable)
{
    /* A fault that no worker escapes lies in the job or its container. */
    const char *scope = selection->player_count > 0 ? "host" : "job";
    cJSON *finding = complain(
        selection, &(struct complaint){"config", "fail", scope, unusable,
                                       "Check nvidia-smi, the driver and the NCCL library as the "
                                       "worker sees them, then start it again. To try pgstore "
                                       "without GPUs, use --backend cpu."});
    char *hosts = format_hosts(unusable);
    json_add_textf(finding, "evidence", "the worker on %s cannot run anything: %s", hosts, error);
    free(hosts);
}

/* One finding for each distinct error. */
static void report_unusable(struct selection *selection)
{
    struct map by_error = {0};
    for (size_t i = 0; i < selection->muster->present_count; i++) {
        const struct worker *worker = selection->muster->present[i];
        if (!worker->error)
            continue;
        if (!map_get_text(&by_error, worker->error))
            map_put_text(&by_error, worker->error, xcalloc(1, sizeof(struct strings)));
        strings_add(map_get_text(&by_error, worker->error), worker->host);
    }
    MAP_FOREACH(entry, &by_error) {
        report_error(selection, map_key(entry, NULL), map_value(entry));
        strings_free(map_value(entry));
    }
    map_clear(&by_error, free);
}

static void report_other_backends(struct selection *selection)
{
    struct strings odd = {0};
    const char *other = NULL;
    for (size_t i = 0; i < selection->muster->present_count; i++) {
        const struct worker *worker = selection->muster->present[i];
        if (!worker->error && !plays(selection, worker)) {
            strings_add(&odd, worker->host);
            other = worker->backend;
        }
    }
    if (!other)
        return;
    cJSON *finding =
        complain(selection, &(struct complaint){"config", "fail", "job", &odd,
                                                "Give every worker of a pool the same --backend."});
    char *hosts = format_hosts(&odd);
    json_add_textf(finding, "evidence", "the worker on %s has the %s backend, and the run has %s",
                   hosts, other, selection->backend);
    free(hosts);
    strings_free(&odd);
}

static void report_conflict(struct selection *selection, const struct strings *claimants,
                            const struct ranks *numbers)
{
    /* More workers than one launch holds are several launches, each of them numbered soundly. */
    const struct launcher *launcher = &selection->players[0]->launcher;
    bool several = launcher->size > 0 && selection->player_count > (size_t)launcher->size;
    cJSON *finding = complain(
        selection, &(struct complaint){"config", several ? "warn" : "fail", "job", claimants,
                                       "Give each process of a job its own rank (with torchrun, "
                                       "each node its own --node-rank), and each job its own "
                                       "--pool. This run numbers the ranks by host name."});
    struct buf ranks = {0};
    ranks_format(&ranks, numbers);
    char *hosts = format_hosts(claimants);
    json_add_textf(finding, "evidence",
                   "conflicting rank numbers: %s gave rank %s to more than one worker, on %s",
                   launcher->name, buf_text(&ranks), hosts);
    free(hosts);
    buf_free(&ranks);
}

/* The players come sorted by host, and stay so unless a launcher numbered them all soundly. */
static void follow_launcher(struct selection *selection)
{
    struct worker **players = selection->players;
    for (size_t i = 0; i < selection->player_count; i++) {
        if (players[i]->launcher.rank < 0 || players[i]->launcher.size == 1)
            return;
    }
    sort_workers(players, selection->player_count, by_launcher_rank);
    struct strings claimants = {0};
    struct ranks numbers = {0};
    for (size_t i = 1; i < selection->player_count; i++) {
        if (players[i]->launcher.rank == players[i - 1]->launcher.rank) {
            strings_add(&claimants, players[i - 1]->host);
            strings_add(&claimants, players[i]->host);
            ranks_add(&numbers, players[i]->launcher.rank);
        }
    }
    if (numbers.count > 0) {
        report_conflict(selection, &claimants, &numbers);
        sort_workers(players, selection->player_count, by_host);
    }
    strings_free(&claimants);
    ranks_free(&numbers);
}

static void add_member(cJSON *members, const struct worker *worker, bool has_ranks)
{
    cJSON *member = json_add_object(members, NULL);
    worker_describe_join(worker, member);
    json_add_text(member, "address", worker->address);
    json_add_flag(member, "plays", has_ranks);
}

static cJSON *describe(const struct selection *selection)
{
    const struct muster *muster = selection->muster;
    cJSON *lineup = json_object();
    json_add_text(lineup, "backend", selection->backend);
    json_add(lineup, "findings", selection->findings);
    cJSON *members = json_add_array(lineup, "members");
    cJSON *untested = json_add_array(lineup, "untested");
    for (size_t i = 0; i < selection->player_count; i++)
        add_member(members, selection->players[i], true);
    for (size_t i = 0; i < muster->present_count; i++) {
        if (!plays(selection, muster->present[i])) {
            add_member(members, muster->present[i], false);
            json_add_text(untested, NULL, muster->present[i]->host);
        }
    }
    for (size_t i = 0; i < muster->absent.count; i++)
        json_add_text(untested, NULL, muster->absent.at[i]);
    for (size_t i = 0; i < muster->lost.count; i++)
        json_add_text(untested, NULL, muster->lost.at[i]);
    return lineup;
}

cJSON *selection_make(struct muster *muster)
{
    sort_workers(muster->present, muster->present_count, by_host);
    struct selection selection = {
        .muster = muster,
        .backend = choose_backend(muster),
        .findings = json_array(),
    };
    for (size_t i = 0; i < muster->present_count; i++) {
        struct worker *worker = muster->present[i];
        if (!plays(&selection, worker))
            continue;
        *ARRAY_PUSH(selection.players, selection.player_count) = worker;
        for (int local = 0; local < worker->rank_count; local++)
            ranks_add(&selection.world, (int)selection.world.count);
    }
    report_missing(&selection);
    report_unusable(&selection);
    report_other_backends(&selection);
    follow_launcher(&selection);

    cJSON *lineup = describe(&selection);
    free((void *)selection.players);
    ranks_free(&selection.world);
    return lineup;
}
