/* Gathers what can be known before NCCL starts. It creates no context on the GPU, which may be
 * another job's. */
#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/util/clock.h"
#include "worker/host/gpu.h"
#include "worker/host/launcher.h"
#include "worker/host/library.h"
#include "worker/host/machine.h"
#include "worker/host/network.h"
#include "worker/host/rdma_facts.h"
#include "worker/host/resources.h"
#include "worker/host/settings.h"
#include "worker/probes/preflight_calls.h"
#include "worker/probes/probes.h"

struct preflight {
    struct probe_context *context;
    bool on_gpus;
    bool leads_host;
    struct board_group *barriers;
    uint64_t barrier_count;
    cJSON *rank_row;
    struct mask mask;
    struct nccl_settings settings;
    int nccl_version;   /* or 0 */
    bool loaded;        /* the backend, if the ranks use GPUs */
    struct error limit; /* has ERROR_LIMIT once one has kept it from finding something out */
    struct interface interface; /* NCCL's choice; nameless if it has none */
    struct caller caller;
};

static int64_t deadline(const struct preflight *preflight)
{
    return clock_now() + preflight->context->timeout;
}

/* A limit of this process says nothing about the host, so it fails the rank and is no fact. */
static void note_failure(struct preflight *preflight, const char *field, const struct error *why)
{
    if (why->code == ERROR_LIMIT)
        preflight->limit = *why;
    json_add_text(preflight->rank_row, field, why->text);
    mask_field(&preflight->mask, preflight->rank_row, field);
}

static int check_limit(const struct preflight *preflight, struct error *err)
{
    if (preflight->limit.code != ERROR_LIMIT)
        return 0;
    *err = preflight->limit;
    return -1;
}

/* Barriers go on the board as calls do, so that a rank that a faulty driver holds up is named. */
static void begin_barrier(struct preflight *preflight)
{
    static const struct board_call no_data = {.op = OP_ALL_REDUCE, .type = TYPE_UINT8};
    board_enqueued(preflight->barriers, ++preflight->barrier_count, &no_data);
}

static int end_barrier(struct preflight *preflight, const char *name, struct error *err)
{
    const struct probe_context *context = preflight->context;
    board_phase(context->board, "waiting for the other ranks");
    if (store_client_barrier(context->store, name, context->size, deadline(preflight), err) < 0)
        return -1;
    board_completed(preflight->barriers, preflight->barrier_count);
    return 0;
}

static void describe_rank(struct preflight *preflight)
{
    const struct probe_context *context = preflight->context;
    cJSON *row = preflight->rank_row;
    struct launcher_info launcher;
    struct error ignored;
    json_add_integer(row, "rank", context->world_rank);
    json_add_text(row, "hostname", context->host);
    json_add_integer(row, "local_rank", context->local_rank);
    if (launcher_detect(&launcher, &ignored) == 0 && launcher.name) {
        json_add_text(row, "launcher", launcher.name);
        json_add_integer(row, "launcher_rank", launcher.rank);
    }
    json_add_text(row, "cuda_visible_devices", getenv("CUDA_VISIBLE_DEVICES"));
    machine_describe(row);
    resources_describe(row);
}

/* Returns its version, or 0. Without GPUs, having no NCCL is no fault, unless one was named. */
static int describe_library(struct preflight *preflight)
{
    const struct probe_context *context = preflight->context;
    const char *named = context->backend_config->nccl_path;
    struct library_info library = {0};
    struct error err;
    board_phase(context->board, "loading NCCL");
    int status = preflight->on_gpus ? context->backend->load(context->backend_config, &err)
                                    : library_identify(named, &library, &err);
    if (status < 0) {
        if (preflight->on_gpus || named)
            note_failure(preflight, "load_error", &err);
        return 0;
    }
    preflight->loaded = preflight->on_gpus;
    if (preflight->loaded)
        context->backend->describe_library(&library);
    json_add_text(preflight->rank_row, "nccl_version", library.version);
    json_add_text(preflight->rank_row, "nccl_path", library.path);
    return library.version_code;
}

/* How NCCL reads its files depends on its version. */
static void describe_nccl(struct preflight *preflight)
{
    struct nccl_settings *settings = &preflight->settings;
    cJSON *row = preflight->rank_row;
    *settings = settings_from_environment();
    preflight->nccl_version = describe_library(preflight);
    settings_add_files(settings, preflight->nccl_version);
    json_add(row, "settings", settings_mask_values(settings->values, &preflight->mask));
    json_add(row, "settings_files", json_copy(settings->origins));
    json_add(row, "settings_faults", settings_mask_faults(settings->faults, &preflight->mask));
}

/* Every rank has its own settings, but the ports are the host's. */
static void describe_ports(struct preflight *preflight)
{
    struct probe_context *context = preflight->context;
    struct rdma_ports ports = rdma_list_ports();
    rdma_describe(&ports, preflight->settings.values, preflight->rank_row);
    for (size_t i = 0; preflight->leads_host && i < ports.count; i++) {
        cJSON *row = json_object();
        json_add_text(row, "hostname", context->host);
        rdma_describe_port(&ports.at[i], row);
        context->emit(context, "preflight_ports", row);
    }
    rdma_ports_free(&ports);
}

/* A cpu run that keeps to loopback is not to open a port to the outside. */
static void choose_interface(struct preflight *preflight)
{
    const char *selection = json_text(preflight->settings.values, "NCCL_SOCKET_IFNAME", NULL);
    const char *family = json_text(preflight->settings.values, "NCCL_SOCKET_FAMILY", NULL);
    struct interface *chosen = &preflight->interface, to_daemon = {0};
    cJSON *row = preflight->rank_row;
    struct error err;
    if (family) /* it may come from a file, which NCCL too would copy into the environment */
        setenv("NCCL_SOCKET_FAMILY", family, 0);
    bool known = interface_of_address(preflight->context->backend_config->local_address, &to_daemon,
                                      &err) == 0;
    bool on_loopback = known && streq(network_address_scope(&to_daemon.socket_address), "loopback");
    if (known && !on_loopback)
        json_add_text(row, "daemon_interface", to_daemon.name);
    network_describe_interfaces(row);

    if (!preflight->on_gpus && !selection && on_loopback) {
        *chosen = to_daemon;
    } else if (interface_select_as(preflight->nccl_version, selection, chosen, &err) < 0) {
        *chosen = (struct interface){0};
        note_failure(preflight, "interface_error", &err);
        return;
    }
    network_describe_choice(chosen, row);
}

static int elect_host_leader(struct preflight *preflight, struct error *err)
{
    int64_t arrivals;
    char *key = xasprintf("preflight/leader/%d", preflight->context->host_index);
    int status =
        store_client_add(preflight->context->store, key, 1, &arrivals, deadline(preflight), err);
    preflight->leads_host = status == 0 && arrivals == 1;
    free(key);
    return status;
}

/* After this, no process of an earlier step is left on any GPU to be taken for another job. */
static int reach_peers(struct preflight *preflight, struct error *err)
{
    const struct probe_context *context = preflight->context;
    struct caller *caller = &preflight->caller;
    board_phase(context->board, "waiting for the other hosts' addresses");
    begin_barrier(preflight);
    if (elect_host_leader(preflight, err) < 0 ||
        (preflight->leads_host && context->host_count > 1 && caller_call_peers(caller, err) < 0))
        return -1;
    if (caller->cannot_listen.text[0])
        note_failure(preflight, "interface_error", &caller->cannot_listen);
    if (end_barrier(preflight, "preflight/called", err) < 0)
        return -1;
    return caller_call_others_alone(caller, err);
}

static bool find_real_gpu(struct preflight *preflight, struct device_info *gpu)
{
    const struct probe_context *context = preflight->context;
    const struct backend *backend = context->backend;
    struct error err = {"no usable GPU: none is visible"};
    if (!preflight->loaded)
        return false;
    int count = backend->device_count(&err);
    if (count > 0 && backend->describe_device(context->local_rank % count, gpu, &err) == 0)
        return true;
    note_failure(preflight, "gpu_error", &err);
    return false;
}

static void report_gpu(struct preflight *preflight, const struct nvml *nvml,
                       const struct device_info *gpu)
{
    struct probe_context *context = preflight->context;
    cJSON *row = json_object();
    json_add_integer(row, "rank", context->world_rank);
    json_add_text(row, "hostname", context->host);
    json_add_integer(row, "ordinal", gpu->ordinal);
    json_add_text(row, "name", gpu->name);
    json_add_text(row, "uuid", gpu->uuid);
    json_add_text(row, "pci", gpu->pci);
    struct gpu_state state = {0};
    struct gpu_load load = {0};
    if (nvml)
        gpu_describe_health(nvml, gpu, &state, &load, row);
    context->emit(context, "preflight_gpus", row);
    /* These are judged with what the agent's monitor sees, and stand even if that is dead. */
    if (gpu_state_is_faulty(&state))
        context->emit(context, GPU_STATES_TABLE, gpu_state_to_json(&state));
    if (gpu_load_fault(&load))
        context->emit(context, GPU_LOADS_TABLE, gpu_state_load_row(&state, &load));
}

static int inspect_devices(struct preflight *preflight, struct error *err)
{
    struct nvml library;
    struct device_info gpu = {0};
    board_set_activity(preflight->context->board, BOARD_STARTING);
    board_phase(preflight->context->board, "asking the driver about the GPU");
    const struct nvml *nvml = nvml_open(&library) ? &library : NULL;
    if (nvml)
        gpu_describe_host(nvml, preflight->rank_row);
    board_phase(preflight->context->board, "looking for the GPU");
    if (preflight->on_gpus ? find_real_gpu(preflight, &gpu)
                           : nvml && gpu_predict(nvml, preflight->context->local_rank, &gpu))
        report_gpu(preflight, nvml, &gpu);
    if (nvml)
        nvml->shutdown();
    board_set_activity(preflight->context->board, BOARD_WORKING);
    return check_limit(preflight, err);
}

static enum probe_result preflight_run(struct probe_context *context, struct error *err)
{
    struct preflight preflight = {
        .context = context,
        .on_gpus = backend_on_gpus(context->backend->name),
        .barriers = board_open_group(context->board, "preflight", context->size),
        .rank_row = json_object(),
    };
    preflight.caller = (struct caller){context, &preflight.interface, &preflight.settings, -1};
    mask_init(&preflight.mask, context->mask_key);
    describe_rank(&preflight);
    describe_nccl(&preflight);
    choose_interface(&preflight);
    network_describe_own_name(context->host, preflight.rank_row);
    board_set_activity(context->board, BOARD_WORKING);
    bool failed = check_limit(&preflight, err) < 0 || reach_peers(&preflight, err) < 0 ||
                  inspect_devices(&preflight, err) < 0;
    if (!failed)
        describe_ports(&preflight);
    settings_free(&preflight.settings);
    mask_free(&preflight.mask);
    if (failed) {
        cJSON_Delete(preflight.rank_row);
    } else {
        context->emit(context, "preflight_ranks", preflight.rank_row);
        begin_barrier(&preflight);
        failed = end_barrier(&preflight, "preflight/done", err) < 0;
    }
    caller_close(&preflight.caller);
    return failed ? PROBE_FAILED : PROBE_DONE;
}

const struct probe preflight_probe = {.name = "preflight", .run = preflight_run};
