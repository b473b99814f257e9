/* A host's workers all see the same GPUs and the same log, and NVML repeats the log's Xids. Every
 * row holds totals, so of two that differ the larger stands, and nothing is counted twice. */
#include "daemon/analysis/gpu_errors.h"

#include <stdlib.h>

enum {
    MOST_GPUS = 64, /* of one host */
    MOST_XIDS = 32, /* of one GPU */
};

bool gpu_errors_takes(const char *table)
{
    static const char *const tables[] = {GPU_STATES_TABLE, XIDS_TABLE, GPU_LOADS_TABLE, NULL};
    return name_index(tables, table) >= 0;
}

static struct gpu_host *host_of(struct gpu_errors *errors, int rank)
{
    int part = errors->cluster->ranks[rank].host;
    struct gpu_host *host = map_get(&errors->hosts, &part, sizeof part);
    if (!host) {
        host = xcalloc(1, sizeof *host);
        host->host = part;
        map_put(&errors->hosts, &part, sizeof part, host);
    }
    return host;
}

/* NULL if the host has too many. */
static struct gpu_record *record_of(struct gpu_errors *errors, int rank, const cJSON *row)
{
    char pci[GPU_ADDRESS_SIZE];
    struct gpu_host *host = host_of(errors, rank);
    gpu_address_parse(json_text(row, "pci", NULL), pci);
    for (size_t i = 0; i < host->count; i++)
        if (streq(host->gpus[i].state.pci, pci))
            return &host->gpus[i];
    if (host->count == MOST_GPUS)
        return NULL;
    struct gpu_record *record = ARRAY_PUSH(host->gpus, host->count);
    memcpy(record->state.pci, pci, sizeof pci);
    return record;
}

static void learn_text(char known[GPU_TEXT_SIZE], const char *text)
{
    if (*text)
        text_copy(known, GPU_TEXT_SIZE, text);
}

static void take_links(struct gpu_record *record, const struct gpu_state *news)
{
    struct gpu_state *state = &record->state;
    state->links_read = true;
    state->nvlinks = news->nvlinks;
    state->nvlinks_up = news->nvlinks_up;
    state->nvswitch |= news->nvswitch;
    state->fabric = news->fabric;
    record->most_nvlinks_up = MAX_OF(record->most_nvlinks_up, news->nvlinks_up);
    record->was_in_fabric |= news->fabric > FABRIC_NONE && news->fabric < FABRIC_REFUSED;
}

static void take_state(struct gpu_record *record, const struct gpu_state *news)
{
    struct gpu_state *state = &record->state;
    learn_text(state->model, news->model);
    learn_text(state->serial, news->serial);
    learn_text(state->machine, news->machine);
    state->unallocated = news->unallocated && (state->unallocated || !state->presence);
    state->presence = MAX_OF(state->presence, news->presence);
    state->mig |= news->mig;
    if (news->recovery > RECOVERY_NONE || state->recovery == RECOVERY_UNKNOWN)
        state->recovery = news->recovery;
    state->has_ecc |= news->has_ecc;
    state->uncorrected_ecc = MAX_OF(state->uncorrected_ecc, news->uncorrected_ecc);
    state->remap_pending |= news->remap_pending;
    state->remap_failed |= news->remap_failed;
    for (int i = 0; i < GPU_COUNTER_COUNT; i++)
        state->rises[i] = MAX_OF(state->rises[i], news->rises[i]);
    state->seconds = MAX_OF(state->seconds, news->seconds);
    state->host_gpus = MAX_OF(state->host_gpus, news->host_gpus);
    state->bus_hidden |= news->bus_hidden;
    if (news->links_read)
        take_links(record, news);
}

/* When there is no room, it takes the place of one of a lesser class. */
static void take_xid(struct gpu_record *record, const struct xid *news)
{
    struct xid *place = NULL;
    for (size_t i = 0; i < record->xid_count; i++) {
        struct xid *known = &record->xids[i];
        if (xid_same(known, news)) {
            known->count = MAX_OF(known->count, news->count);
            if (!*known->text)
                text_copy(known->text, sizeof known->text, news->text);
            return;
        }
        if (xid_spec_of(known)->class < xid_spec_of(news)->class)
            place = known;
    }
    if (record->xid_count < MOST_XIDS)
        place = ARRAY_PUSH(record->xids, record->xid_count);
    if (place)
        *place = *news;
}

/* A step's later row covers its earlier ones, and may show that the slowdown was brief. */
static void take_load(struct gpu_record *record, const char *step, const struct gpu_load *load)
{
    if (gpu_load_fault(load)) {
        record->throttled = *load;
        text_replace(&record->throttled_step, step);
    } else if (streq(record->throttled_step, step) && load->samples > record->throttled.samples) {
        record->throttled = (struct gpu_load){0};
    }
}

void gpu_errors_add(struct gpu_errors *errors, const char *step, int rank, const char *table,
                    const cJSON *row)
{
    if (json_get(row, "unwatched")) {
        host_of(errors, rank)->unwatched = json_flag(row, "unwatched");
        return;
    }
    struct gpu_record *record = record_of(errors, rank, row);
    struct xid xid;
    if (!record)
        return;
    errors->changed |= !streq(table, GPU_LOADS_TABLE);
    if (streq(table, GPU_STATES_TABLE)) {
        struct gpu_state state = gpu_state_from_json(row);
        take_state(record, &state);
    } else if (streq(table, GPU_LOADS_TABLE)) {
        struct gpu_load load = gpu_load_from_json(row);
        take_load(record, step, &load);
    } else if (xid_from_json(row, &xid)) {
        take_xid(record, &xid);
    }
}

static void add_record(cJSON *array, int rank, const struct gpu_record *record)
{
    cJSON *json = json_add(array, NULL, gpu_state_to_json(&record->state));
    json_add_integer(json, "rank", rank);
    json_add_integer(json, "most_nvlinks_up", record->most_nvlinks_up);
    json_add_flag(json, "was_in_fabric", record->was_in_fabric);
    cJSON *xids = record->xid_count ? json_add_array(json, "xids") : NULL;
    for (size_t i = 0; i < record->xid_count; i++)
        json_add(xids, NULL, xid_to_json(&record->xids[i]));
    if (record->throttled.samples > 0) {
        gpu_load_to_json(&record->throttled, json_add_object(json, "throttled"));
        json_add_text(json, "step", record->throttled_step);
    }
}

cJSON *gpu_errors_to_json(const struct gpu_errors *errors)
{
    cJSON *array = json_array();
    MAP_FOREACH(entry, &errors->hosts) {
        const struct gpu_host *host = map_value(entry);
        for (size_t i = 0; i < host->count; i++)
            add_record(array, errors->cluster->parts[host->host].ranks.at[0], &host->gpus[i]);
    }
    return array;
}

void gpu_errors_from_json(struct gpu_errors *errors, const cJSON *array)
{
    const cJSON *json, *xid;
    cJSON_ArrayForEach(json, array) {
        int rank = json_int(json, "rank", -1);
        struct gpu_record *record = cluster_has_ranks(errors->cluster, ONE_RANK(rank))
                                        ? record_of(errors, rank, json)
                                        : NULL;
        if (!record)
            continue;
        struct gpu_load load = gpu_load_from_json(json_get(json, "throttled"));
        record->most_nvlinks_up = json_int(json, "most_nvlinks_up", 0);
        record->was_in_fabric = json_flag(json, "was_in_fabric");
        take_load(record, json_text(json, "step", ""), &load);
        gpu_errors_add(errors, "", rank, GPU_STATES_TABLE, json);
        cJSON_ArrayForEach(xid, json_get(json, "xids"))
            gpu_errors_add(errors, "", rank, XIDS_TABLE, xid);
    }
}

static void free_host(void *value)
{
    struct gpu_host *host = value;
    for (size_t i = 0; i < host->count; i++) {
        free(host->gpus[i].xids);
        free(host->gpus[i].throttled_step);
    }
    free(host->gpus);
    free(host);
}

void gpu_errors_free(struct gpu_errors *errors)
{
    map_clear(&errors->hosts, free_host);
}
