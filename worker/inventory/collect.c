#include "worker/inventory/collect.h"

#include <sys/utsname.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/backend/backend.h"
#include "worker/host/attribute.h"
#include "worker/host/checksum.h"
#include "worker/host/library.h"
#include "worker/host/nvml.h"
#include "worker/host/settings.h"
#include "worker/rank/setup.h"

struct collector {
    struct link *agent;
    struct setup setup;
    const struct backend *backend;
    struct nccl_settings environment;
    cJSON *fields; /* not yet sent */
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
    settings_free(&settings);
}

static void collect_system(struct collector *collector)
{
    struct utsname system;
    if (uname(&system) == 0)
        json_add_text(collector->fields, "kernel", system.release);
    add_settings(collector, 0); /* in case NCCL never loads */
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

static void collect_devices(struct collector *collector, int count)
{
    cJSON *devices = json_add_array(collector->fields, "devices");
    for (int i = 0; i < collector->setup.ranks; i++) {
        struct device_info info = {0};
        struct error ignored;
        cJSON *device = json_add_object(devices, NULL);
        int ordinal = (collector->setup.first_local_rank + i) % count;
        json_add_integer(device, "ordinal", ordinal);
        if (collector->backend->describe_device(ordinal, &info, &ignored) == 0) {
            add_known(device, "name", info.name);
            add_known(device, "uuid", info.uuid);
            add_known(device, "pci", info.pci);
        }
    }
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
    collect_devices(collector, count);
    json_add_integer(collector->fields, "device_count", count);
    return 0;
}

int inventory_main(void)
{
    struct collector collector = {0};
    struct error err;
    cJSON *setup = setup_receive(&collector.agent, &collector.setup, &err);
    if (!setup) {
        log_error("%s", err.text);
        return EXIT_USAGE;
    }
    collector.fields = json_object();
    collector.environment = settings_from_environment();
    if (collect_all(&collector, &err) < 0) {
        json_add_text(collector.fields, "error", err.text);
        json_add_text(collector.fields, "code", error_code_names[err.code]);
    }
    send_fields(&collector);
    cJSON_Delete(collector.fields);
    settings_free(&collector.environment);
    link_close(collector.agent);
    cJSON_Delete(setup);
    return EXIT_PASS;
}
