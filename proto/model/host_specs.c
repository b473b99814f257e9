/* The entries of a host's workers are merged into one document, which has the form of such an entry
 * itself. Hosts whose documents print alike share a spec. */
#include "proto/model/host_specs.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/util/mask.h"

enum {
    MOST_PARTS = 256, /* of one kind, in one host */
    /* A request has room for half a million. */
    MOST_JSON_VALUES = 150000,
};

const char *const host_version_names[] = {"driver", "NCCL",  "CUDA",
                                          "kernel", "VBIOS", "NIC firmware"};

struct merged_host {
    cJSON *json;
    int ranks;
    struct strings uuids;
};

struct spec_reader {
    struct host_specs specs;
    struct map merged;  /* by host */
    struct map by_text; /* the specs */
    size_t named;       /* by host lists */
};

static void copy_once(cJSON *to, const cJSON *from, const char *key)
{
    if (json_get(from, key) && !json_get(to, key))
        json_add(to, key, json_copy(json_get(from, key)));
}

static cJSON *child_of(cJSON *parent, const char *key, cJSON *(*empty)(void))
{
    return json_get(parent, key) ? json_get(parent, key) : json_add(parent, key, empty());
}

/* Two of them say only which worker it is. */
static void merge_settings(cJSON *to, const cJSON *settings)
{
    const cJSON *setting;
    cJSON_ArrayForEach(setting, settings) {
        const char *name = setting->string;
        if (!name || !cJSON_IsString(setting) || streq(name, "NCCL_HOSTID") ||
            streq(name, "CUDA_VISIBLE_DEVICES") || cJSON_GetArraySize(to) >= MOST_PARTS ||
            json_get(to, name))
            continue;
        char *value = mask_without_hashes(setting->valuestring);
        json_add_text(to, name, value);
        free(value);
    }
}

/* NULL if the list has it already, or it has no address. */
static cJSON *add_gpu(cJSON *gpus, const char *pci)
{
    char address[GPU_ADDRESS_SIZE];
    const cJSON *known;
    if (!gpu_address_parse(pci, address) || cJSON_GetArraySize(gpus) >= MOST_PARTS)
        return NULL;
    cJSON_ArrayForEach(known, gpus)
        if (streq(json_text(known, "pci", NULL), address))
            return NULL;
    cJSON *gpu = json_add_object(gpus, NULL);
    json_add_text(gpu, "pci", address);
    return gpu;
}

/* Earlier releases describe only the ranks' devices. */
static void merge_gpus(struct merged_host *host, const cJSON *worker)
{
    static const char *const fields[] = {"model", "memory", "vbios", "pcie_width", "nvlinks_up"};
    cJSON *gpus = child_of(host->json, "gpus", json_array), *gpu;
    const cJSON *item;
    cJSON_ArrayForEach(item, json_get(worker, "gpus")) {
        gpu = add_gpu(gpus, json_text(item, "pci", NULL));
        for (size_t i = 0; gpu && i < COUNT_OF(fields); i++)
            copy_once(gpu, item, fields[i]);
    }
    cJSON_ArrayForEach(item, json_get(worker, "devices")) {
        const char *uuid = json_text(item, "uuid", NULL), *name = json_text(item, "name", NULL);
        if (uuid && strings_contain(&host->uuids, uuid))
            json_set(host->json, "shares_gpus", cJSON_CreateTrue());
        else if (uuid && host->uuids.count < MOST_PARTS)
            strings_add(&host->uuids, uuid);
        if (uuid && (gpu = add_gpu(gpus, json_text(item, "pci", NULL))))
            json_add_known_text(gpu, "model", name);
    }
}

static void merge_worker(struct spec_reader *reader, const char *name, const cJSON *worker)
{
    static const char *const fields[] = {"kernel",         "driver", "cuda",    "machine",
                                         "installed_gpus", "ports",  "adapters"};
    struct merged_host *host = map_get_text(&reader->merged, name);
    if (!host) {
        host = xcalloc(1, sizeof *host);
        host->json = json_object();
        map_put_text(&reader->merged, name, host);
    }
    host->ranks += cJSON_GetArraySize(json_get(worker, "ranks"));
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        copy_once(host->json, worker, fields[i]);
    copy_once(child_of(host->json, "nccl", json_object), json_get(worker, "nccl"), "version");
    if (json_get(worker, "settings"))
        merge_settings(child_of(host->json, "settings", json_object), json_get(worker, "settings"));
    merge_gpus(host, worker);
}

static const char *known_text(const cJSON *json, const char *key)
{
    const char *text = json_text(json, key, "");
    return *text ? text : NULL;
}

static void add_version(struct host_spec *spec, enum host_version kind, const char *version)
{
    if (version && !strings_contain(&spec->versions[kind], version))
        strings_add(&spec->versions[kind], version);
}

static void read_texts(struct strings *texts, const cJSON *array)
{
    const cJSON *item;
    cJSON_ArrayForEach(item, array)
        if (cJSON_IsString(item) && texts->count < MOST_PARTS)
            strings_add(texts, item->valuestring);
}

static void read_gpus(struct host_spec *spec)
{
    const cJSON *item, *installed = json_get(spec->json, "installed_gpus");
    cJSON_ArrayForEach(item, json_get(spec->json, "gpus")) {
        if (spec->gpu_count == MOST_PARTS)
            break;
        struct gpu_spec *gpu = ARRAY_PUSH(spec->gpus, spec->gpu_count);
        *gpu = (struct gpu_spec){
            .model = known_text(item, "model"),
            .memory = json_number(item, "memory", 0),
            .pcie_width = json_int(item, "pcie_width", 0),
            .nvlinks_up = json_int(item, "nvlinks_up", -1),
        };
        gpu_address_parse(json_text(item, "pci", NULL), gpu->pci);
        add_version(spec, VERSION_VBIOS, known_text(item, "vbios"));
        spec->model = spec->model ? spec->model : gpu->model;
    }
    if (!streq(known_text(installed, "model"), spec->model))
        return;
    spec->installed_gpus = MAX_OF(0, MIN_OF(json_int(installed, "count", 0), MOST_PARTS));
    read_texts(&spec->gpu_addresses, json_get(installed, "addresses"));
}

/* "8 x 400 Gb/s, 1 x 100 Gb/s" */
static void read_rates(struct host_spec *spec, const char *text)
{
    for (char *end; text && *text; text = strchr(text + 1, ',')) {
        long count = strtol(text + (*text == ','), &end, 10);
        double rate = starts_with(end, " x ") ? strtod(end + strlen(" x "), &end) : 0;
        while (rate > 0 && count-- > 0 && spec->port_count < MOST_PARTS)
            *ARRAY_PUSH(spec->ports, spec->port_count) =
                (struct port_spec){.up = true, .rate = rate};
    }
}

static void read_ports(struct host_spec *spec)
{
    const cJSON *item, *ports = json_get(spec->json, "ports");
    spec->adapters_listed = cJSON_IsArray(json_get(spec->json, "adapters"));
    read_texts(&spec->adapters, json_get(spec->json, "adapters"));
    spec->ports_listed = cJSON_IsArray(ports);
    if (!spec->ports_listed) {
        read_rates(spec, known_text(spec->json, "port_rates"));
        return;
    }
    cJSON_ArrayForEach(item, ports) {
        if (spec->port_count == MOST_PARTS)
            break;
        *ARRAY_PUSH(spec->ports, spec->port_count) = (struct port_spec){
            .name = json_text(item, "port", "?"),
            .pci = known_text(item, "pci"),
            .state = known_text(item, "state"),
            .link_layer = known_text(item, "link_layer"),
            .up = json_flag(item, "up"),
            .left_out = json_flag(item, "left_out"),
            .virtual = json_flag(item, "virtual"),
            .rate = json_number(item, "rate", 0),
            .pcie_width = json_number(item, "pcie_width", 0),
            .pcie_speed = json_number(item, "pcie_speed", 0),
        };
        add_version(spec, VERSION_NIC_FIRMWARE, known_text(item, "firmware"));
    }
}

/* Takes the document over. */
static struct host_spec *spec_for(struct spec_reader *reader, cJSON *json)
{
    struct buf text = {0};
    json_print(&text, json);
    struct host_spec *spec = map_get(&reader->by_text, text.data, text.length);
    if (spec) {
        cJSON_Delete(json);
        buf_free(&text);
        return spec;
    }
    spec = *ARRAY_PUSH(reader->specs.at, reader->specs.count) = xcalloc(1, sizeof *spec);
    map_put(&reader->by_text, text.data, text.length, spec);
    buf_free(&text);
    *spec = (struct host_spec){
        .json = json,
        .ranks = json_int(json, "rank_count", 0),
        .shares_gpus = json_flag(json, "shares_gpus"),
        .machine = known_text(json, "machine"),
        .settings = json_get(json, "settings"),
    };
    add_version(spec, VERSION_DRIVER, known_text(json, "driver"));
    add_version(spec, VERSION_NCCL, known_text(json_get(json, "nccl"), "version"));
    add_version(spec, VERSION_CUDA, known_text(json, "cuda"));
    add_version(spec, VERSION_KERNEL, known_text(json, "kernel"));
    read_gpus(spec);
    read_ports(spec);
    for (enum host_version kind = 0; kind < VERSION_COUNT; kind++)
        strings_sort(&spec->versions[kind]);
    return spec;
}

static void add_host(struct host_specs *specs, struct host_spec *spec, const char *host)
{
    if (map_get_text(&specs->by_host, host))
        return;
    map_put_text(&specs->by_host, host, spec);
    strings_add(&spec->hosts, host);
}

static void read_entry(void *arg, const cJSON *entry)
{
    struct spec_reader *reader = arg;
    const char *host = json_text(entry, "host", NULL);
    if (host) {
        merge_worker(reader, host, entry);
        return;
    }
    /* A few bytes can name very many hosts, so repeats count too. */
    struct strings hosts = {0};
    if (reader->named >= HOSTLIST_MAX_HOSTS || !json_text(entry, "hosts", NULL))
        return;
    hostlist_from_json(entry, "hosts", &hosts);
    reader->named += hosts.count;
    cJSON *json = json_copy(entry);
    cJSON_DeleteItemFromObjectCaseSensitive(json, "hosts");
    struct host_spec *spec = spec_for(reader, json);
    for (size_t i = 0; i < hosts.count; i++)
        add_host(&reader->specs, spec, hosts.at[i]);
    strings_free(&hosts);
}

/* All that earlier releases kept of the ports is in preflight's figures. */
static void read_summary(void *arg, const cJSON *figure)
{
    struct spec_reader *reader = arg;
    struct strings hosts = {0};
    if (!streq(json_text(figure, "property", NULL), PROPERTY_RDMA_PORTS) ||
        reader->named >= HOSTLIST_MAX_HOSTS)
        return;
    hostlist_from_json(figure, "hosts", &hosts);
    reader->named += hosts.count;
    for (size_t i = 0; i < hosts.count; i++) {
        const struct merged_host *host = map_get_text(&reader->merged, hosts.at[i]);
        if (host && !json_get(host->json, "ports") && !json_get(host->json, "port_rates"))
            json_add_text(host->json, "port_rates", json_text(figure, "value", NULL));
    }
    strings_free(&hosts);
}

static int commonest_first(const void *left, const void *right)
{
    const struct strings *a = &(*(struct host_spec *const *)left)->hosts;
    const struct strings *b = &(*(struct host_spec *const *)right)->hosts;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return a->count ? text_compare_natural(a->at[0], b->at[0]) : 0;
}

struct host_specs host_specs_of(const struct result *result)
{
    struct spec_reader reader = {0};
    json_visit_items(result->inventory, read_entry, &reader);
    RESULT_FOREACH_STEP(step, result) {
        const struct probe_spec *probe = step->probe ? catalog_find(step->probe) : NULL;
        if (probe && probe->without_device)
            json_visit_items(step->figures, read_summary, &reader);
    }
    MAP_FOREACH(entry, &reader.merged) {
        struct merged_host *host = map_value(entry);
        json_add_integer(host->json, "rank_count", host->ranks);
        add_host(&reader.specs, spec_for(&reader, host->json), map_key(entry, NULL));
        strings_free(&host->uuids);
    }
    map_clear(&reader.merged, free);
    map_clear(&reader.by_text, NULL);
    if (reader.specs.at)
        qsort((void *)reader.specs.at, reader.specs.count, sizeof *reader.specs.at,
              commonest_first);
    return reader.specs;
}

cJSON *host_specs_to_json(const struct host_specs *specs)
{
    cJSON *inventory = json_array();
    for (size_t i = 0, bytes = 0; i < specs->count; i++) {
        bytes += json_size(specs->at[i]->json);
        if (bytes > MOST_JSON_VALUES * sizeof(cJSON))
            break;
        cJSON *entry = json_add(inventory, NULL, json_copy(specs->at[i]->json));
        hostlist_to_json(entry, "hosts", &specs->at[i]->hosts);
    }
    return inventory;
}

void host_specs_free(struct host_specs *specs)
{
    for (size_t i = 0; i < specs->count; i++) {
        struct host_spec *spec = specs->at[i];
        for (enum host_version kind = 0; kind < VERSION_COUNT; kind++)
            strings_free(&spec->versions[kind]);
        strings_free(&spec->hosts);
        strings_free(&spec->gpu_addresses);
        strings_free(&spec->adapters);
        cJSON_Delete(spec->json);
        free(spec->gpus);
        free(spec->ports);
        free(spec);
    }
    free((void *)specs->at);
    map_clear(&specs->by_host, NULL);
    *specs = (struct host_specs){0};
}

double host_spec_port_rate(const struct host_spec *spec)
{
    double rate = 0;
    for (size_t i = 0; i < spec->port_count; i++)
        rate += spec->ports[i].up ? spec->ports[i].rate : 0;
    return rate;
}

bool host_spec_version_changed(const struct host_spec *before, const struct host_spec *after,
                               enum host_version kind)
{
    const struct strings *old = &before->versions[kind], *new = &after->versions[kind];
    for (size_t i = 0; old->count > 0 && i < new->count; i++)
        if (!strings_contain(old, new->at[i]))
            return true;
    return false;
}
