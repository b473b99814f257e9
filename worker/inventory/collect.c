#include "worker/inventory/collect.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "proto/plan/backends.h"
#include "proto/util/clock.h"
#include "worker/backend/backend.h"
#include "worker/host/attribute.h"
#include "worker/host/checksum.h"
#include "worker/host/gpu.h"
#include "worker/host/library.h"
#include "worker/host/settings.h"
#include "worker/inventory/gpu_links.h"
#include "worker/inventory/hardware.h"
#include "worker/inventory/nics.h"
#include "worker/rank/setup.h"

struct collector {
    struct link *agent;
    struct setup setup;
    const struct backend *backend;
    struct nccl_settings environment;
    cJSON *settings; /* those, and the ones from NCCL's files */
    cJSON *fields;   /* not yet sent */
};

static void send_fields(struct collector *collector)
{
    struct error ignored;
    link_queue(collector->agent, collector->fields);
    link_flush(collector->agent, clock_now() + SECONDS(60), &ignored);
    cJSON_Delete(collector->fields);
    collector->fields = json_object();
}

static void add_known(cJSON *parent, const char *key, const char *text)
{
    if (*text)
        json_add_text(parent, key, text);
}

/* The agent masks them. */
static void add_settings(struct collector *collector, int nccl_version)
{
    struct nccl_settings settings = {json_copy(collector->environment.values), json_object(),
                                     json_array()};
    settings_add_files(&settings, nccl_version);
    json_add(collector->fields, "settings", json_copy(settings.values));
    cJSON_Delete(collector->settings);
    collector->settings = json_copy(settings.values);
    settings_free(&settings);
}

static void collect_system(struct collector *collector)
{
    char serial[ATTRIBUTE_SIZE];
    if (*attribute_read(serial, "/sys/class/dmi/id/product_serial"))
        json_add_text(collector->fields, "machine_serial", serial);
    struct utsname system;
    if (uname(&system) == 0)
        json_add_text(collector->fields, "kernel", system.release);
    add_settings(collector, 0); /* in case NCCL never loads */
    send_fields(collector);
    if (collector->setup.first_local_rank == 0)
        hardware_describe_host(collector->settings, collector->fields);
    send_fields(collector);
}

/* Starting NVML is slow, so it is asked only where sysfs is hidden. */
static void collect_driver(struct collector *collector)
{
    char version[ATTRIBUTE_SIZE];
    struct nvml nvml;
    if (!*attribute_read(version, "/sys/module/nvidia/version") && nvml_open(&nvml)) {
        nvml.driver_version(version, sizeof version);
        nvml.shutdown();
    }
    add_known(collector->fields, "driver", version);
    send_fields(collector);
}

static void collect_library(struct collector *collector)
{
    struct library_info library = {0};
    struct error ignored;
    char checksum[CHECKSUM_TEXT_SIZE];
    collector->backend->describe_library(&library);
    add_known(collector->fields, "cuda", library.runtime_version);
    if (!*library.path && collector->setup.nccl)
        library_identify(collector->setup.nccl, &library, &ignored);
    if (*library.path) {
        add_settings(collector, library.version_code);
        cJSON *nccl = json_add_object(collector->fields, "nccl");
        add_known(nccl, "version", library.version);
        json_add_text(nccl, "path", library.path);
        if (checksum_file(library.path, checksum, &ignored) == 0)
            json_add_text(nccl, "sha256", checksum);
    }
    send_fields(collector);
}

static void add_devices(struct collector *collector, const struct device_info *devices)
{
    cJSON *list = json_add_array(collector->fields, "devices");
    for (const struct device_info *info = devices; info < devices + collector->setup.ranks;
         info++) {
        cJSON *device = json_add_object(list, NULL);
        json_add_integer(device, "ordinal", info->ordinal);
        add_known(device, "name", info->name);
        add_known(device, "uuid", info->uuid);
        add_known(device, "pci", info->pci);
    }
}

static void add_serial(const struct nvml *nvml, const struct device_info *gpu, cJSON *entry)
{
    struct nvml_device *device;
    char serial[NVML_TEXT_SIZE] = "";
    if (gpu_find(nvml, gpu, &device) == NVML_OK &&
        nvml->serial(device, serial, sizeof serial) == NVML_OK)
        add_known(entry, "serial", serial);
}

/* Without GPUs of their own, the ranks have the wiring of those that they would get. */
static void add_wiring(struct collector *collector, const struct nvml *nvml,
                       const struct device_info *devices)
{
    bool on_gpus = backend_on_gpus(collector->setup.backend);
    struct pci_tree tree = pci_tree_load();
    struct nics nics = nics_list(&tree, collector->settings, NICS_ALLOWED);
    struct nics built = nics_list(&tree, collector->settings, NICS_BUILT);
    cJSON *device = json_get(collector->fields, "devices")->child;
    for (int i = 0; i < collector->setup.ranks; i++, device = device->next) {
        struct device_info gpu = devices[i];
        struct wiring wiring = {0};
        if (!on_gpus && !gpu_predict(nvml, collector->setup.first_local_rank + i, &gpu))
            break;
        if (!on_gpus) {
            add_known(device, "pci", gpu.pci);
            wiring.model = xstrdup(gpu.name);
        }
        pci_tree_describe_gpu(&tree, gpu.pci, &wiring);
        nics_describe_nearest(&nics, gpu.pci, &wiring);
        nics_describe_built(&built, gpu.pci, &wiring);
        if (nvml) {
            add_serial(nvml, &gpu, device);
            gpu_links_describe(nvml, &tree, &gpu, collector->settings, &wiring);
        }
        json_add(device, "wiring", wiring_to_json(&wiring));
        wiring_free(&wiring);
    }
    nics_free(&nics);
    nics_free(&built);
    pci_tree_free(&tree);
}

/* They are sent twice, first without their wiring, in case NVML hangs. */
static void collect_devices(struct collector *collector, int count)
{
    const struct setup *setup = &collector->setup;
    struct device_info *devices = xcalloc((size_t)setup->ranks, sizeof *devices);
    for (int i = 0; i < setup->ranks; i++) {
        struct error ignored;
        int ordinal = (setup->first_local_rank + i) % count;
        if (collector->backend->describe_device(ordinal, &devices[i], &ignored) < 0)
            devices[i] = (struct device_info){.ordinal = ordinal};
    }
    add_devices(collector, devices);
    send_fields(collector);

    struct nvml library;
    const struct nvml *nvml = nvml_open(&library) ? &library : NULL;
    if (nvml || backend_on_gpus(setup->backend)) {
        add_devices(collector, devices);
        add_wiring(collector, nvml, devices);
    }
    if (nvml) {
        cJSON *own = json_copy(json_get(collector->fields, "devices"));
        send_fields(collector);
        hardware_describe_gpus(nvml, setup, own, collector->fields);
        cJSON_Delete(own);
        nvml->shutdown();
    }
    free(devices);
}

static int collect_all(struct collector *collector, struct error *err)
{
    bool only_counting = collector->setup.ranks == 0;
    if (!only_counting)
        collect_system(collector);
    struct backend_config config = {collector->setup.nccl, "127.0.0.1"};
    collector->backend = backend_find(collector->setup.backend, err);
    if (!collector->backend || collector->backend->load(&config, err) < 0)
        return -1;
    if (!only_counting) {
        collect_library(collector);
        collect_driver(collector);
    }
    int count = collector->backend->device_count(err);
    if (count <= 0)
        return count < 0 ? -1 : error_set(err, "no usable GPU: none is visible");
    if (!only_counting)
        collect_devices(collector, count);
    json_add_integer(collector->fields, "device_count", count);
    return 0;
}

int inventory_main(void)
{
    struct collector collector = {0};
    struct error err;
    cJSON *setup = setup_receive(&collector.agent, &collector.setup);
    if (!setup)
        return EXIT_USAGE;
    collector.fields = json_object();
    collector.environment = settings_from_environment();
    if (collect_all(&collector, &err) < 0) {
        json_add_text(collector.fields, "error", err.text);
        json_add_text(collector.fields, "code", error_code_names[err.code]);
    }
    send_fields(&collector);
    cJSON_Delete(collector.fields);
    cJSON_Delete(collector.settings);
    settings_free(&collector.environment);
    link_close(collector.agent);
    cJSON_Delete(setup);
    return EXIT_PASS;
}
