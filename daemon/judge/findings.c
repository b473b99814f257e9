#include "daemon/judge/findings.h"

#include <stdlib.h>

#include "daemon/judge/names.h"
#include "proto/plan/collective.h"

static const char *const severity_names[] = {"note", "warn", "fail", NULL};
static const char *const scope_names[] = {"host", "path", "job", NULL};
static const char *const endpoint_fields[] = {"uuid", "pci", "interface"};

/* One letter a rank, so that the whole world's standing is a string in a checkpoint. */
enum standing {
    STANDING_UNTRIED = '.',
    STANDING_TESTED = 't',
    STANDING_OUT = 'x',      /* set aside with a verdict */
    STANDING_SPARED = 's',   /* set aside without one */
    STANDING_DETOURED = 'd', /* set aside for as long as it would meet a broken path */
};

struct entry {
    cJSON *wording; /* every field but those that follow from the ranks */
    struct ranks accused, waiting;
};

struct endpoint {
    char *fields[COUNT_OF(endpoint_fields)];
};

struct findings {
    const struct world *world;
    const char *step;
    struct entry *entries;
    size_t count;
    char *standing;
    struct endpoint *endpoints;
    struct detour *detours;
    size_t detour_count;
    size_t settled_count; /* the entries of earlier steps */
};

struct findings *findings_create(const struct world *world)
{
    struct findings *findings = xcalloc(1, sizeof *findings);
    findings->world = world;
    findings->standing = memset(xcalloc(world->size + 1, 1), STANDING_UNTRIED, world->size);
    findings->endpoints = xcalloc(world->size, sizeof *findings->endpoints);
    return findings;
}

void findings_destroy(struct findings *findings)
{
    if (!findings)
        return;
    for (size_t i = 0; i < findings->count; i++) {
        cJSON_Delete(findings->entries[i].wording);
        ranks_free(&findings->entries[i].accused);
        ranks_free(&findings->entries[i].waiting);
    }
    for (size_t rank = 0; rank < findings->world->size; rank++)
        for (size_t i = 0; i < COUNT_OF(endpoint_fields); i++)
            free(findings->endpoints[rank].fields[i]);
    free(findings->entries);
    free(findings->endpoints);
    free(findings->standing);
    free(findings->detours);
    free(findings);
}

void findings_begin_step(struct findings *findings, const char *step)
{
    findings->step = step;
    /* A step that a restart interrupted has entries already. */
    size_t count = findings->count;
    while (count > 0 && streq(json_text(findings->entries[count - 1].wording, "step", NULL), step))
        count--;
    findings->settled_count = count;
}

static enum severity severity_of(const struct entry *entry)
{
    int index = name_index(severity_names, json_text(entry->wording, "severity", ""));
    return index < 0 ? SEVERITY_NOTE : (enum severity)index;
}

enum severity findings_step_severity(const struct findings *findings)
{
    enum severity worst = SEVERITY_NOTE;
    for (size_t i = findings->settled_count; i < findings->count; i++)
        worst = MAX_OF(worst, severity_of(&findings->entries[i]));
    return worst;
}

bool findings_in_play(const struct findings *findings, int rank)
{
    return findings->standing[rank] == STANDING_UNTRIED ||
           findings->standing[rank] == STANDING_TESTED;
}

void findings_ranks_in_play(const struct findings *findings, struct ranks *ranks)
{
    for (int rank = 0; rank < (int)findings->world->size; rank++)
        if (findings_in_play(findings, rank))
            ranks_add(ranks, rank);
}

static void set_standing(struct findings *findings, const struct ranks *ranks, enum standing to)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (findings_in_play(findings, ranks->at[i]) ||
            findings->standing[ranks->at[i]] == STANDING_DETOURED)
            findings->standing[ranks->at[i]] = (char)to;
}

void findings_set_aside(struct findings *findings, const struct ranks *ranks)
{
    set_standing(findings, ranks, STANDING_OUT);
}

void findings_mark_tested(struct findings *findings, const struct ranks *ranks)
{
    set_standing(findings, ranks, STANDING_TESTED);
}

static void apply_detour(struct findings *findings, struct detour detour)
{
    const struct ranks *a = &findings->world->hosts[detour.a].ranks;
    for (size_t i = 0; i < a->count; i++)
        if (findings_in_play(findings, a->at[i]))
            set_standing(findings, &findings->world->hosts[detour.b].ranks, STANDING_DETOURED);
}

void findings_add_detour(struct findings *findings, struct detour detour)
{
    *ARRAY_PUSH(findings->detours, findings->detour_count) = detour;
    apply_detour(findings, detour);
}

const struct detour *findings_detours(const struct findings *findings, size_t *count)
{
    *count = findings->detour_count;
    return findings->detours;
}

void findings_lift_detours(struct findings *findings)
{
    for (char *standing = findings->standing; *standing; standing++)
        if (*standing == STANDING_DETOURED)
            *standing = STANDING_TESTED;
}

void findings_apply_detours(struct findings *findings)
{
    for (size_t i = 0; i < findings->detour_count; i++)
        apply_detour(findings, findings->detours[i]);
}

static void set_accused_aside(struct findings *findings, const struct finding *finding)
{
    const struct world *world = findings->world;
    bool failed = finding->severity == SEVERITY_FAIL;
    set_standing(findings, finding->accused, failed ? STANDING_OUT : STANDING_SPARED);
    if (!failed || finding->scope != SCOPE_HOST || world->host_count == 1)
        return;
    for (size_t i = 0; i < finding->accused->count; i++)
        findings_set_aside(findings, &world_host_of(world, finding->accused->at[i])->ranks);
}

static cJSON *word_finding(const struct findings *findings, const struct finding *finding)
{
    cJSON *wording = json_object();
    json_add_text(wording, "kind", finding->kind);
    json_add_text(wording, "severity", severity_names[finding->severity]);
    json_add_text(wording, "scope", scope_names[finding->scope]);
    json_add_text(wording, "step", findings->step);
    json_add_text(wording, "evidence", finding->evidence);
    json_add_text(wording, "advice", finding->advice ? finding->advice : "");
    const cJSON *detail;
    cJSON_ArrayForEach(detail, finding->details)
        json_set(wording, detail->string, json_copy(detail));
    return wording;
}

/* Takes `wording` over. */
static struct entry *entry_worded(struct findings *findings, cJSON *wording)
{
    const char *evidence = json_text(wording, "evidence", "");
    for (size_t i = findings->settled_count; i < findings->count; i++) {
        struct entry *entry = &findings->entries[i];
        if (streq(json_text(entry->wording, "evidence", ""), evidence) &&
            cJSON_Compare(entry->wording, wording, true)) {
            cJSON_Delete(wording);
            return entry;
        }
    }
    struct entry *entry = ARRAY_PUSH(findings->entries, findings->count);
    entry->wording = wording;
    return entry;
}

void findings_add(struct findings *findings, const struct finding *finding)
{
    struct entry *entry = entry_worded(findings, word_finding(findings, finding));
    if (finding->accused)
        ranks_add_all(&entry->accused, finding->accused);
    if (finding->waiting)
        ranks_add_all(&entry->waiting, finding->waiting);
    ranks_remove_all(&entry->waiting, &entry->accused);
    if (finding->accused && finding->set_aside)
        set_accused_aside(findings, finding);
}

void findings_learn_endpoint(struct findings *findings, int rank, const char *uuid, const char *pci,
                             const char *interface)
{
    if (rank < 0 || (size_t)rank >= findings->world->size)
        return;
    const char *given[] = {uuid, pci, interface};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        if (!given[i] || !*given[i])
            continue;
        free(findings->endpoints[rank].fields[i]);
        findings->endpoints[rank].fields[i] = xstrdup(given[i]);
    }
}

static void add_endpoint(const struct findings *findings, int rank, cJSON *endpoints)
{
    cJSON *endpoint = json_add_object(endpoints, NULL);
    json_add_text(endpoint, "host", world_host_of(findings->world, rank)->name);
    json_add_integer(endpoint, "rank", rank);
    for (size_t i = 0; i < COUNT_OF(endpoint_fields); i++)
        if (findings->endpoints[rank].fields[i])
            json_add_text(endpoint, endpoint_fields[i], findings->endpoints[rank].fields[i]);
}

static cJSON *rank_array(const struct ranks *ranks)
{
    cJSON *array = json_array();
    for (size_t i = 0; i < ranks->count; i++)
        json_add_integer(array, NULL, ranks->at[i]);
    return array;
}

/* Endpoints are looked up only now, because an inventory may arrive after the finding. */
static cJSON *describe_entry(const struct findings *findings, const struct entry *entry)
{
    cJSON *finding = json_copy(entry->wording);
    struct ranks hosts = {0};
    world_hosts_of(findings->world, &entry->accused, &hosts);
    cJSON *names = json_set(finding, "hosts", json_array());
    for (size_t i = 0; i < hosts.count; i++)
        json_add_text(names, NULL, findings->world->hosts[hosts.at[i]].name);
    ranks_free(&hosts);

    json_set(finding, "ranks", rank_array(&entry->accused));
    struct buf waiting = {0};
    ranks_format(&waiting, &entry->waiting);
    json_set(finding, "waiting", cJSON_CreateString(buf_text(&waiting)));
    buf_free(&waiting);

    cJSON *endpoints = json_set(finding, "endpoints", json_array());
    for (size_t i = 0; i < entry->accused.count; i++)
        add_endpoint(findings, entry->accused.at[i], endpoints);
    return finding;
}

static void add_host_list(const struct world *world, const struct ranks *ranks, cJSON *result,
                          const char *key)
{
    struct buf text = {0};
    name_hosts(&text, world, ranks);
    json_add_text(result, key, buf_text(&text));
    buf_free(&text);
}

static bool host_was_tested(const struct findings *findings, const struct world_host *host)
{
    for (size_t i = 0; i < host->ranks.count; i++) {
        char standing = findings->standing[host->ranks.at[i]];
        if (standing == STANDING_UNTRIED || standing == STANDING_SPARED)
            return false;
    }
    return true;
}

void findings_describe(const struct findings *findings, cJSON *result)
{
    const struct world *world = findings->world;
    struct ranks tested = {0}, untested = {0}, excluded = {0};
    cJSON *list = json_add_array(result, "findings");
    for (size_t i = 0; i < findings->count; i++) {
        const struct entry *entry = &findings->entries[i];
        json_add(list, NULL, describe_entry(findings, entry));
        if (severity_of(entry) == SEVERITY_FAIL &&
            streq(json_text(entry->wording, "scope", NULL), scope_names[SCOPE_HOST]))
            ranks_add_all(&excluded, &entry->accused);
    }
    for (const struct world_host *host = world->hosts; host < world->hosts + world->host_count;
         host++)
        ranks_add_all(host_was_tested(findings, host) ? &tested : &untested, &host->ranks);
    add_host_list(world, &tested, result, "tested");
    add_host_list(world, &untested, result, "untested");
    add_host_list(world, &excluded, result, "exclude");
    ranks_free(&tested);
    ranks_free(&untested);
    ranks_free(&excluded);
}

cJSON *findings_save(const struct findings *findings)
{
    cJSON *saved = json_object();
    json_add_text(saved, "standing", findings->standing);
    cJSON *entries = json_add_array(saved, "entries");
    for (size_t i = 0; i < findings->count; i++) {
        cJSON *entry = json_add_object(entries, NULL);
        json_add(entry, "wording", json_copy(findings->entries[i].wording));
        json_add(entry, "accused", rank_array(&findings->entries[i].accused));
        json_add(entry, "waiting", rank_array(&findings->entries[i].waiting));
    }
    cJSON *detours = json_add_array(saved, "detours");
    for (size_t i = 0; i < findings->detour_count; i++) {
        cJSON *detour = json_add_object(detours, NULL);
        json_add_integer(detour, "a", findings->detours[i].a);
        json_add_integer(detour, "b", findings->detours[i].b);
    }
    cJSON *endpoints = json_add_array(saved, "endpoints");
    for (int rank = 0; rank < (int)findings->world->size; rank++)
        add_endpoint(findings, rank, endpoints);
    return saved;
}

static void read_ranks(const struct world *world, const cJSON *array, struct ranks *ranks)
{
    const cJSON *rank;
    cJSON_ArrayForEach(rank, array)
        if (cJSON_IsNumber(rank) && rank->valueint >= 0 && (size_t)rank->valueint < world->size)
            ranks_add(ranks, rank->valueint);
}

void findings_restore(struct findings *findings, const cJSON *saved)
{
    const char *standing = json_text(saved, "standing", "");
    if (strlen(standing) == findings->world->size)
        memcpy(findings->standing, standing, findings->world->size);

    const cJSON *item;
    const cJSON *entries = json_get(saved, "entries");
    cJSON_ArrayForEach(item, entries) {
        if (!cJSON_IsObject(json_get(item, "wording")))
            continue;
        struct entry *entry = ARRAY_PUSH(findings->entries, findings->count);
        entry->wording = json_copy(json_get(item, "wording"));
        read_ranks(findings->world, json_get(item, "accused"), &entry->accused);
        read_ranks(findings->world, json_get(item, "waiting"), &entry->waiting);
    }
    const cJSON *detours = json_get(saved, "detours");
    cJSON_ArrayForEach(item, detours) {
        struct detour detour = {json_int(item, "a", -1), json_int(item, "b", -1)};
        if ((size_t)detour.a < findings->world->host_count &&
            (size_t)detour.b < findings->world->host_count)
            findings_add_detour(findings, detour);
    }
    const cJSON *endpoints = json_get(saved, "endpoints");
    cJSON_ArrayForEach(item, endpoints)
        findings_learn_endpoint(findings, json_int(item, "rank", -1), json_text(item, "uuid", NULL),
                                json_text(item, "pci", NULL), json_text(item, "interface", NULL));
    findings_begin_step(findings, NULL);
}
