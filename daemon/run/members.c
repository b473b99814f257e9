/* Ranks are numbered in the natural order of host names, unless a launcher has given every worker a
 * number of its own. Workers that cannot take part are members without ranks, and each has a
 * finding that says why. */
#include "daemon/run/members.h"

#include <stdlib.h>

#include "daemon/run/absence.h"
#include "daemon/run/allocated.h"
#include "daemon/run/unusable.h"
#include "proto/plan/backends.h"
#include "proto/plan/hostlist.h"
#include "proto/util/log.h"

enum {
    /* A larger run's result leaves the wiring out, which would triple its inventory. */
    MOST_RANKS_WITH_WIRING = 4096,
    MOST_SOFTWARE_TEXT = 1024,
};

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
    return worker_has_ranks(worker) && streq(worker->backend, members->backend);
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
    struct buf ranks = {0}, hosts = {0};
    ranks_format(&ranks, numbers);
    hostlist_format(&hosts, claimants);
    findings_add(findings, &draft,
                 "conflicting rank numbers: %s gave rank %s to more than one worker, on %s",
                 launcher->name, buf_text(&ranks), buf_text(&hosts));
    buf_free(&hosts);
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

static void take_slurm_addresses(struct members *members)
{
    struct slurm_address *addresses = NULL;
    size_t count = 0;
    for (size_t i = 0; i < members->count; i++) {
        const struct worker *worker = members->at[i].worker;
        if (worker->slurm_address && worker->slurm_pattern)
            *ARRAY_PUSH(addresses, count) =
                (struct slurm_address){worker->host, worker->slurm_address, worker->slurm_pattern};
    }
    struct error err;
    if (topology_from_addresses(addresses, count, &members->cluster.topology, &err) < 0)
        log_warn("the workers' SLURM_TOPOLOGY_ADDR is not used: %s", err.text);
    free(addresses);
}

/* What a person gave comes before what Slurm says, and the run's own before the daemon's. */
static void choose_topology(struct members *members, const struct submission *submission,
                            const struct topology *daemons)
{
    members->topology_given = submission->topology_given || daemons;
    const struct topology *chosen =
        daemons && !submission->topology_given ? daemons : &submission->topology;
    if (members->topology_given || chosen->group_count > 0)
        members->cluster.topology = topology_copy(chosen);
    else
        take_slurm_addresses(members);
}

/* A copy that borrows all but `present`, which has no worker whose host is a job's. */
static struct candidates without_allocated(const struct candidates *candidates)
{
    struct candidates rest = *candidates;
    rest.present = NULL;
    rest.present_count = 0;
    for (size_t i = 0; i < candidates->present_count; i++)
        if (!allocated_keeps_out(candidates->submission, candidates->present[i]))
            *ARRAY_PUSH(rest.present, rest.present_count) = candidates->present[i];
    return rest;
}

static void add_left_out(struct members *members, const struct candidates *candidates)
{
    for (size_t i = 0; i < candidates->present_count; i++) {
        struct worker *worker = candidates->present[i];
        bool allocated = allocated_keeps_out(candidates->submission, worker);
        if (allocated || !is_usable(members, worker))
            add_member(members, worker, false);
        if (allocated)
            text_copy(members->at[members->count - 1].slurm_job, SLURM_JOB_ID_SIZE,
                      worker->slurm_job);
    }
}

struct members *members_choose(struct candidates *candidates, const struct topology *topology)
{
    struct members *members = xcalloc(1, sizeof *members);
    struct findings conflicts = {0};
    sort_workers(candidates->present, candidates->present_count, by_host);
    members->backend = text_dup(choose_backend(candidates));
    struct candidates unallocated = without_allocated(candidates);
    add_usable(members, &unallocated, &conflicts);
    add_left_out(members, candidates);
    choose_topology(members, candidates->submission, topology);
    finish_cluster(members);

    members->shortfall = absence_report(candidates, &members->findings);
    unusable_report(&unallocated, members->backend, &members->findings);
    free((void *)unallocated.present);
    allocated_report(members, false, &members->findings);
    for (size_t i = 0; i < members->count; i++)
        members->at[i].yielded = members->at[i].slurm_job[0];
    /* Taken from the findings, so that no host is left out without one that says why. */
    for (size_t i = 0; i < members->findings.count; i++)
        strings_add_all(&members->untested, &members->findings.at[i].hosts);
    strings_sort(&members->untested); /* once, and not for each status */
    findings_merge(&members->findings, &conflicts);
    return members;
}

void members_note_latecomer(struct members *members, const struct worker *worker)
{
    const char *shortfall = absence_report_latecomer(worker, &members->findings);
    if (!members->shortfall)
        members->shortfall = xstrdup(shortfall);
    if (!strings_contain(&members->untested, worker->host))
        strings_add(&members->untested, worker->host);
}

void members_yield_to_slurm(struct members *members, struct ranks *ranks)
{
    allocated_report(members, true, &members->findings);
    for (struct member *member = members->at; member < members->at + members->count; member++) {
        if (!member->slurm_job[0] || member->yielded)
            continue;
        member->yielded = true;
        for (int rank = member->first_rank; member_has_rank(member, rank); rank++)
            ranks_add(ranks, rank);
        if (!strings_contain(&members->untested, member->worker->host))
            strings_add(&members->untested, member->worker->host);
    }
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
    free(members->shortfall);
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
        json_add_flag(entry, "yielded", members->at[i].yielded);
    }
    json_add_text(json, "backend", members->backend);
    if (members->shortfall)
        json_add_text(json, "shortfall", members->shortfall);
    json_add(json, "topology", topology_to_json(&members->cluster.topology));
    json_add_flag(json, "topology_given", members->topology_given);
    json_add(json, "findings", findings_to_json(&members->findings));
    list = json_add_array(json, "untested");
    for (size_t i = 0; i < members->untested.count; i++)
        json_add_text(list, NULL, members->untested.at[i]);
    return json;
}

struct members *members_from_json(const cJSON *json, struct workers *workers, struct error *err)
{
    struct members *members = xcalloc(1, sizeof *members);
    const cJSON *entry, *topology = json_get(json, "topology");
    if (topology && topology_from_json(topology, &members->cluster.topology, err) < 0) {
        members_destroy(members);
        return NULL;
    }
    members->topology_given = json_flag(json, "topology_given");
    cJSON_ArrayForEach(entry, json_get(json, "members")) {
        struct worker *worker = workers_register(workers, entry, err);
        if (!worker) {
            members_destroy(members);
            return NULL;
        }
        if (worker->presence == WORKER_LOST)
            text_replace(&worker->address, json_text(entry, "address", ""));
        add_member(members, worker, json_flag(entry, "plays"));
        members->at[members->count - 1].yielded = json_flag(entry, "yielded");
    }
    members->backend = text_dup(json_text(json, "backend", NULL));
    members->shortfall = text_dup(json_text(json, "shortfall", NULL));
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

/* `data` may be NULL. */
static cJSON *describe_inventory(const struct member *member, const cJSON *data)
{
    static const char *const own_fields[] = {"host", "worker", "ranks", NULL};
    cJSON *entry = json_object();
    json_add_text(entry, "host", member->worker->host);
    json_add_text(entry, "worker", member->worker->id);
    cJSON *ranks = json_add_array(entry, "ranks");
    for (int rank = member->first_rank; member_has_rank(member, rank); rank++)
        json_add_integer(ranks, NULL, rank);
    const cJSON *field;
    cJSON_ArrayForEach(field, data)
        if (field->string && name_index(own_fields, field->string) < 0)
            json_add(entry, field->string, json_copy(field));
    return entry;
}

static void learn_device(struct cluster *cluster, int rank, const cJSON *device)
{
    struct endpoint endpoint = endpoint_from_json(device);
    endpoint.rank = rank;
    cluster_learn_endpoint(cluster, &endpoint);
    struct wiring wiring = wiring_from_json(json_get(device, "wiring"));
    const char *name = json_text(device, "name", NULL);
    if (!wiring.model && name && strlen(name) <= WIRING_MAX_TEXT)
        wiring.model = (char *)name;
    cluster_learn_wiring(cluster, rank, &wiring);
}

static void learn_software(struct part *host, const cJSON *data)
{
    struct buf nccl = {0};
    buf_printf(&nccl, "NCCL %s", json_text(json_get(data, "nccl"), "version", "unknown"));
    env_describe_tuning(&nccl, json_get(data, "settings"));
    const char *driver = json_text(data, "driver", NULL);
    free(host->driver);
    free(host->nccl);
    host->driver = driver ? xstrndup(driver, MOST_SOFTWARE_TEXT) : NULL;
    host->nccl = json_get(data, "nccl") ? xstrndup(nccl.data, MOST_SOFTWARE_TEXT) : NULL;
    buf_free(&nccl);
}

void members_take_inventory(struct members *members, struct member *member, const char *line,
                            size_t length)
{
    struct error ignored;
    cJSON *message = json_parse(line, length, &ignored), *device;
    int rank = member->first_rank;
    cJSON_ArrayForEach(device, json_get(json_get(message, "data"), "devices")) {
        if (member_has_rank(member, rank))
            learn_device(&members->cluster, rank++, device);
        if (members->cluster.size > MOST_RANKS_WITH_WIRING)
            cJSON_DeleteItemFromObjectCaseSensitive(device, "wiring");
    }
    if (member->rank_count > 0)
        learn_software(&members->cluster.parts[members->cluster.ranks[member->first_rank].host],
                       json_get(message, "data"));
    member->device_count = json_int(json_get(message, "data"), "device_count", 0);
    member->listed_gpus = cJSON_GetArraySize(json_get(json_get(message, "data"), "gpus"));
    free(member->inventory);
    member->inventory = message_to_text(describe_inventory(member, json_get(message, "data")));
    cJSON_Delete(message);
}

cJSON *members_inventory(const struct members *members)
{
    cJSON *inventory = json_array();
    for (const struct member *member = members->at; member < members->at + members->count;
         member++) {
        if (member->inventory)
            json_add_printed(inventory, NULL, member->inventory);
        else
            json_add(inventory, NULL, describe_inventory(member, NULL));
    }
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
