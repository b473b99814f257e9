#include <sys/utsname.h>

#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/backend/backend.h"
#include "worker/host/attribute.h"
#include "worker/host/checksum.h"
#include "worker/host/library.h"
#include "worker/host/nvml.h"
#include "worker/host/settings.h"
#include "worker/rank/rank.h"
#include "worker/rank/setup.h"

struct survey {
    struct link *agent;
    struct setup setup;
    const struct backend *backend;
    cJSON *fields; /* not yet sent */
};

static void send_fields(struct survey *survey)
{
    struct error ignored;
    link_queue(survey->agent, survey->fields);
    link_flush(survey->agent, clock_now() + SECONDS(60), &ignored);
    cJSON_Delete(survey->fields);
    survey->fields = json_object();
}

static void add_known(cJSON *parent, const char *key, const char *text)
{
    if (*text)
        json_add_text(parent, key, text);
}

/* Before the backend is loaded, which sets variables of its own. */
static void survey_system(struct survey *survey)
{
    struct utsname system;
    if (uname(&system) == 0)
        json_add_text(survey->fields, "kernel", system.release);
    json_add(survey->fields, "settings", settings_collect(NULL));
    send_fields(survey);
}

/* Starting NVML is slow, so it is asked only where sysfs is hidden. */
static void survey_driver(struct survey *survey)
{
    char version[ATTRIBUTE_SIZE];
    struct nvml nvml;
    if (!*attribute_read(version, "/sys/module/nvidia/version") && nvml_open(&nvml)) {
        nvml.driver_version(version, sizeof version);
        nvml.shutdown();
    }
    add_known(survey->fields, "driver", version);
    send_fields(survey);
}

static void survey_library(struct survey *survey)
{
    struct library_info library = {0};
    struct error ignored;
    char checksum[CHECKSUM_TEXT_SIZE];
    survey->backend->describe_library(&library);
    add_known(survey->fields, "cuda", library.runtime_version);
    if (!*library.path && survey->setup.nccl)
        library_identify(survey->setup.nccl, &library, &ignored);
    if (*library.path) {
        cJSON *nccl = json_add_object(survey->fields, "nccl");
        add_known(nccl, "version", library.version);
        json_add_text(nccl, "path", library.path);
        if (checksum_file(library.path, checksum, &ignored) == 0)
            json_add_text(nccl, "sha256", checksum);
    }
    send_fields(survey);
}

static void survey_devices(struct survey *survey, int count)
{
    cJSON *devices = json_add_array(survey->fields, "devices");
    for (int i = 0; i < survey->setup.ranks; i++) {
        struct device_info info = {0};
        struct error ignored;
        cJSON *device = json_add_object(devices, NULL);
        int ordinal = (survey->setup.first_local_rank + i) % count;
        json_add_integer(device, "ordinal", ordinal);
        if (survey->backend->describe_device(ordinal, &info, &ignored) == 0) {
            add_known(device, "name", info.name);
            add_known(device, "uuid", info.uuid);
            add_known(device, "pci", info.pci);
        }
    }
}

static int take_survey(struct survey *survey, struct error *err)
{
    bool only_counting = survey->setup.ranks == 0;
    if (!only_counting)
        survey_system(survey);
    struct backend_config config = {survey->setup.nccl, "127.0.0.1"};
    survey->backend = backend_find(survey->setup.backend, err);
    if (!survey->backend || survey->backend->load(&config, err) < 0)
        return -1;
    if (!only_counting) {
        survey_library(survey);
        survey_driver(survey);
    }
    int count = survey->backend->device_count(err);
    if (count <= 0)
        return count < 0 ? -1 : error_set(err, "no usable GPU: none is visible");
    survey_devices(survey, count);
    json_add_integer(survey->fields, "device_count", count);
    return 0;
}

int survey_main(void)
{
    struct survey survey = {0};
    struct error err;
    cJSON *setup = setup_receive(&survey.agent, &survey.setup, &err);
    if (!setup) {
        log_error("%s", err.text);
        return EXIT_USAGE;
    }
    survey.fields = json_object();
    if (take_survey(&survey, &err) < 0)
        json_add_text(survey.fields, "error", err.text);
    send_fields(&survey);
    cJSON_Delete(survey.fields);
    link_close(survey.agent);
    cJSON_Delete(setup);
    return EXIT_PASS;
}
