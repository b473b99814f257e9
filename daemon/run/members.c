#include "daemon/run/members.h"

#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/plan/hostlist.h"
#include "proto/util/units.h"

static void add_member(struct members *members, struct worker *worker, bool has_ranks)
{
    *ARRAY_PUSH(members->at, members->count) =
        (struct member){worker, (int)members->cluster.size, has_ranks ? worker->rank_count : 0};
    for (int local = 0; has_ranks && local < worker->rank_count; local++)
        cluster_add_rank(&members->cluster, worker->host, worker->share_gpu);
}

static void finish_cluster(struct members *members)
{
    struct cluster *cluster = &members->cluster;
    cluster->on_gpus = backend_on_gpus(members->backend);
    cluster_finish(cluster);
    members->of_rank = (struct member **)xcalloc(cluster->size, sizeof(struct member *));
    for (size_t i = 0; i < members->count; i++) {
        struct member *member = &members->at[i];
        for (int rank = member->first_rank; member_has_rank(member, rank); rank++) {
            struct part *host = &cluster->parts[cluster->ranks[rank].host];
            members->of_rank[rank] = member;
            if (!host->address)
                host->address = xstrdup(member->worker->address);
        }
    }
}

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

static bool is_usable(const struct members *members, const struct worker *worker)
{
    return !worker->error && streq(worker->backend, members->backend);
}

/* The GPUs are what the run is for, so one stray worker without any never displaces them. */
static const char *choose_backend(const struct candidates *candidates)
{
    const char *backend = NULL;
    for (size_t i = 0; i < candidates->present_count; i++) {
        const struct worker *worker = candidates->present[i];
        if (!worker->error && (!backend || backend_on_gpus(worker->backend)))
            backend = worker->backend;
    }
    return !backend && candidates->present_count ? candidates->present[0]->backend : backend;
}

static char *format_hosts(const struct strings *hosts)
{
    struct buf text = {0};
    hostlist_format(&text, (const char *const *)hosts->at, hosts->count);
    return buf_take(&text);
}

static void report_absent_hosts(struct members *members, const struct candidates *candidates,
                                const char *wait)
{
    /* When nobody at all came, the cause is more likely the address, key or pool than the hosts. */
    bool anyone = candidates->present_count > 0;
    const struct finding_draft draft = {
        FINDING_ABSENT, SEVERITY_FAIL, anyone ? SCOPE_HOST : SCOPE_JOB,
        .hosts = &candidates->absent,
        .advice = "Check that pgworker runs there under that name, and read its log: it needs this "
                  "daemon's address and key, and the same pool."};
    char *hosts = format_hosts(&candidates->absent);
    findings_add(&members->findings, &draft, "%s did not join pool \"%s\" within %s%s", hosts,
                 candidates->submission->pool, wait, anyone ? "" : ", and neither did anyone else");
    free(hosts);
}

static void report_shortfall(struct members *members, const struct candidates *candidates,
                             size_t came, int expected, const char *what, const char *wait)
{
    const struct finding_draft draft = {
        FINDING_ABSENT, SEVERITY_FAIL, SCOPE_JOB, .hosts = &candidates->lost,
        .advice = "Read the logs of the workers that are missing. Given a host list, --expect "
                  "names the hosts."};
    findings_add(&members->findings, &draft, "only %zu of %d %s joined pool \"%s\" within %s", came,
                 expected, what, candidates->submission->pool, wait);
}

static void report_lost(struct members *members, const struct candidates *candidates)
{
    const struct finding_draft draft = {
        FINDING_ABSENT, SEVERITY_WARN, SCOPE_HOST, .hosts = &candidates->lost,
        .advice = "Start pgworker there again, or leave the host out by naming the others with "
                  "--expect."};
    char *hosts = format_hosts(&candidates->lost);
    findings_add(&members->findings, &draft,
                 "pool \"%s\" has lost a worker on %s, and the run went ahead without it",
                 candidates->submission->pool, hosts);
    free(hosts);
}

static void report_missing(struct members *members, const struct candidates *candidates)
{
    const struct submission *submission = candidates->submission;
    char wait[UNITS_TEXT_SIZE];
    units_format_duration(submission->waited + submission->wait, wait);
    if (candidates->absent.count > 0)
        report_absent_hosts(members, candidates, wait);
    else if (candidates->rank_count < (size_t)submission->expected_ranks)
        report_shortfall(members, candidates, candidates->rank_count, submission->expected_ranks,
                         "ranks", wait);
    else if (candidates->lost.count > 0)
        report_lost(members, candidates);
    else if (map_count(&submission->expected_hosts) &&
             candidates->launched_present < candidates->launched)
        report_shortfall(members, candidates, (size_t)candidates->launched_present,
                         candidates->launched, "launched workers", wait);

    struct finding *absent = members->findings.at;
    for (int rank = 0;
         absent && absent->severity == SEVERITY_FAIL && rank < (int)members->cluster.size; rank++)
        ranks_add(&absent->waiting, rank);
}

static void report_error(struct members *members, const char *error, const struct strings *unusable)
{
    /* A fault that no worker escapes lies in the job or its container. */
    const struct finding_draft draft = {
        FINDING_CONFIG, SEVERITY_FAIL, members->cluster.size > 0 ? SCOPE_HOST : SCOPE_JOB,
        .hosts = unusable,
        .advice = "Check nvidia-smi, the driver and the NCCL library as the worker sees them, then "
                  "start it again. To try pgstore without GPUs, use --backend cpu."};
    char *hosts = format_hosts(unusable);
    findings_add(&members->findings, &draft, "the worker on %s cannot run anything: %s", hosts,
                 error);
    free(hosts);
}

/* One finding for each distinct error. */
static void report_unusable(struct members *members)
{
    struct map by_error = {0};
    for (size_t i = 0; i < members->count; i++) {
        const struct worker *worker = members->at[i].worker;
        if (!worker->error)
            continue;
        if (!map_get_text(&by_error, worker->error))
            map_put_text(&by_error, worker->error, xcalloc(1, sizeof(struct strings)));
        strings_add(map_get_text(&by_error, worker->error), worker->host);
    }
    MAP_FOREACH(entry, &by_error) {
        report_error(members, map_key(entry, NULL), map_value(entry));
        strings_free(map_value(entry));
    }
    map_clear(&by_error, free);
}

static void report_other_backends(struct members *members)
{
    struct strings odd = {0};
    const char *other = NULL;
    for (size_t i = 0; i < members->count; i++) {
        const struct worker *worker = members->at[i].worker;
        if (!worker->error && !is_usable(members, worker)) {
            strings_add(&odd, worker->host);
            other = worker->backend;
        }
    }
    if (!other)
        return;
    const struct finding_draft draft = {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .hosts = &odd,
                                        .advice =
                                            "Give every worker of a pool the same --backend."};
    char *hosts = format_hosts(&odd);
    findings_add(&members->findings, &draft,
                 "the worker on %s has the %s backend, and the run has %s", hosts, other,
                 members->backend);
    free(hosts);
    strings_free(&odd);
}

static void report_conflict(struct findings *findings, const struct launcher *launcher,
                            size_t count, const struct strings *claimants,
                            const struct ranks *numbers)
{
    /* More workers than one launch holds are several launches, each of them numbered soundly. */
    bool several = launcher->size > 0 && count > (size_t)launcher->size;
    const struct finding_draft draft = {
        FINDING_CONFIG, several ? SEVERITY_WARN : SEVERITY_FAIL, SCOPE_JOB, .hosts = claimants,
        .advice = "Give each process of a job its own rank (with torchrun, each node its own "
                  "--node-rank), and each job its own --pool. This run numbers the ranks by host "
                  "name."};
    struct buf ranks = {0};
    ranks_format(&ranks, numbers);
    char *hosts = format_hosts(claimants);
    findings_add(findings, &draft,
                 "conflicting rank numbers: %s gave rank %s to more than one worker, on %s",
                 launcher->name, buf_text(&ranks), hosts);
    free(hosts);
    buf_free(&ranks);
}

/* The workers come sorted by host, and stay so unless a launcher numbered them all soundly. */
static void follow_launcher(struct worker **workers, size_t count, struct findings *findings)
{
    for (size_t i = 0; i < count; i++)
        if (workers[i]->launcher.rank < 0 || workers[i]->launcher.size == 1)
            return;
    sort_workers(workers, count, by_launcher_rank);
    struct strings claimants = {0};
    struct ranks numbers = {0};
    for (size_t i = 1; i < count; i++) {
        if (workers[i]->launcher.rank == workers[i - 1]->launcher.rank) {
            strings_add(&claimants, workers[i - 1]->host);
            strings_add(&claimants, workers[i]->host);
            ranks_add(&numbers, workers[i]->launcher.rank);
        }
    }
    if (numbers.count > 0) {
        report_conflict(findings, &workers[0]->launcher, count, &claimants, &numbers);
        sort_workers(workers, count, by_host);
    }
    strings_free(&claimants);
    ranks_free(&numbers);
}

static void add_usable(struct members *members, const struct candidates *candidates,
                       struct findings *conflicts)
{
    struct worker **usable = NULL;
    size_t count = 0;
    for (size_t i = 0; i < candidates->present_count; i++)
        if (is_usable(members, candidates->present[i]))
            *ARRAY_PUSH(usable, count) = candidates->present[i];
    follow_launcher(usable, count, conflicts);
    for (size_t i = 0; i < count; i++)
        add_member(members, usable[i], true);
    free((void *)usable);
}

struct members *members_choose(struct candidates *candidates)
{
    struct members *members = xcalloc(1, sizeof *members);
    struct findings conflicts = {0};
    sort_workers(candidates->present, candidates->present_count, by_host);
    members->backend = text_dup(choose_backend(candidates));
    add_usable(members, candidates, &conflicts);
    for (size_t i = 0; i < candidates->present_count; i++) {
        if (!is_usable(members, candidates->present[i])) {
            add_member(members, candidates->present[i], false);
            strings_add(&members->untested, candidates->present[i]->host);
        }
    }
    strings_add_all(&members->untested, &candidates->absent);
    strings_add_all(&members->untested, &candidates->lost);
    finish_cluster(members);

    report_missing(members, candidates);
    report_unusable(members);
    report_other_backends(members);
    findings_merge(&members->findings, &conflicts);
    return members;
}

void members_destroy(struct members *members)
{
    if (!members)
        return;
    for (size_t i = 0; i < members->count; i++)
        free(members->at[i].inventory);
    cluster_free(&members->cluster);
    findings_free(&members->findings);
    strings_free(&members->untested);
    free(members->backend);
    free(members->at);
    free((void *)members->of_rank);
    free(members);
}

cJSON *members_to_json(const struct members *members)
{
    cJSON *json = json_object(), *list = json_add_array(json, "members");
    for (size_t i = 0; i < members->count; i++) {
        cJSON *entry = json_add_object(list, NULL);
        worker_describe_join(members->at[i].worker, entry);
        json_add_text(entry, "address", members->at[i].worker->address);
        json_add_flag(entry, "plays", members->at[i].rank_count > 0);
    }
    json_add_text(json, "backend", members->backend);
    json_add(json, "findings", findings_to_json(&members->findings));
    list = json_add_array(json, "untested");
    for (size_t i = 0; i < members->untested.count; i++)
        json_add_text(list, NULL, members->untested.at[i]);
    return json;
}

struct members *members_from_json(const cJSON *json, struct workers *workers, struct error *err)
{
    struct members *members = xcalloc(1, sizeof *members);
    const cJSON *entry;
    cJSON_ArrayForEach(entry, json_get(json, "members")) {
        struct worker *worker = workers_register(workers, entry, err);
        if (!worker) {
            members_destroy(members);
            return NULL;
        }
        if (worker->presence == WORKER_LOST)
            text_replace(&worker->address, json_text(entry, "address", ""));
        add_member(members, worker, json_flag(entry, "plays"));
    }
    members->backend = text_dup(json_text(json, "backend", NULL));
    findings_from_json(&members->findings, json_get(json, "findings"));
    cJSON_ArrayForEach(entry, json_get(json, "untested"))
        if (cJSON_IsString(entry))
            strings_add(&members->untested, entry->valuestring);
    finish_cluster(members);
    return members;
}

bool members_cut_off(const struct members *members, int64_t now)
{
    const char *first_host = NULL;
    bool several = false, silent = false;
    for (size_t i = 0; i < members->count; i++) {
        const struct worker *worker = members->at[i].worker;
        /* Heartbeats are staggered, so when the first host is called silent the last is not yet. */
        int64_t quiet = now - worker->heard_at;
        if (worker->presence == WORKER_LOST || quiet > SILENT_AFTER * 3 / 2)
            continue;
        if (quiet < SILENT_AFTER / 2)
            return false;
        first_host = first_host ? first_host : worker->host;
        several |= !streq(worker->host, first_host);
        silent |= worker->presence == WORKER_SILENT;
    }
    return several && silent;
}

void members_take_inventory(struct members *members, struct member *member, const char *line,
                            size_t length)
{
    struct error ignored;
    cJSON *message = json_parse(line, length, &ignored);
    free(member->inventory);
    member->inventory = xstrndup(line, length);
    int rank = member->first_rank;
    const cJSON *device;
    cJSON_ArrayForEach(device, json_get(json_get(message, "data"), "devices")) {
        struct endpoint endpoint = endpoint_from_json(device);
        endpoint.rank = rank++;
        if (member_has_rank(member, endpoint.rank))
            cluster_learn_endpoint(&members->cluster, &endpoint);
    }
    cJSON_Delete(message);
}

static void describe_inventory(const struct member *member, cJSON *entry)
{
    json_add_text(entry, "host", member->worker->host);
    json_add_text(entry, "worker", member->worker->id);
    cJSON *ranks = json_add_array(entry, "ranks");
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++)
        json_add_integer(ranks, NULL, rank);
    if (!member->inventory)
        return;
    struct error ignored;
    cJSON *message = json_parse(member->inventory, strlen(member->inventory), &ignored);
    const cJSON *field;
    cJSON_ArrayForEach(field, json_get(message, "data"))
        if (field->string && !json_get(entry, field->string))
            json_add(entry, field->string, json_copy(field));
    cJSON_Delete(message);
}

cJSON *members_inventory(const struct members *members)
{
    cJSON *inventory = json_array();
    for (size_t i = 0; i < members->count; i++)
        describe_inventory(&members->at[i], json_add_object(inventory, NULL));
    return inventory;
}

void members_describe(const struct members *members, struct result *result)
{
    result->backend = text_dup(members->backend);
    result->world_size = (int)members->cluster.size;
    findings_append(&result->findings, &members->findings);
    strings_add_all(&result->untested, &members->untested);
    strings_remove_all(&result->tested, &members->untested);
    for (size_t i = 0; i < members->count; i++) {
        const struct worker *worker = members->at[i].worker;
        if (worker->inject)
            *ARRAY_PUSH(result->injected, result->injected_count) =
                (struct injected_fault){xstrdup(worker->host), xstrdup(worker->inject)};
    }
}
