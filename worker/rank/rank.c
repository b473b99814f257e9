#include "worker/rank/rank.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/model/transport.h"
#include "proto/plan/backends.h"
#include "proto/plan/catalog.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/processes.h"
#include "worker/host/affinity.h"
#include "worker/host/attribute.h"
#include "worker/host/launcher.h"
#include "worker/host/settings.h"
#include "worker/probes/probes.h"
#include "worker/rank/heartbeat.h"
#include "worker/rank/injector.h"
#include "worker/rank/setup.h"
#include "worker/rank/transport_row.h"

/* The node's own check is killed 4 s after it has seen a rank. */
#define NODE_CHECK_PATIENCE SECONDS(10)

struct rank_process {
    struct probe_context context; /* first, so that emit can find the rest */
    struct link *agent;
    struct board *board;
    struct setup setup;
    struct injector injector;
    struct address local_address;
    struct backend_config backend_config;
    int device; /* -1 until one is open */
    struct affinity affinity;
    unsigned tasks_begun;
    char *transport_told; /* what its last row of that table was about */
};

/* The allocators abort when memory runs out, which is a limit and no crash. */
static void on_abort(int number)
{
    if (errno == ENOMEM)
        _exit(CHILD_EXIT_LIMIT + ENOMEM);
    raise(number);
}

static int prepare_process(struct rank_process *rank, struct error *err)
{
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = on_abort, .sa_flags = SA_RESETHAND}, NULL);
    rank->board = board_attach(CHILD_BOARD_FD);
    if (!rank->board)
        return error_errno(err, "cannot map the board");
    close(CHILD_BOARD_FD);
    if (heartbeat_start(rank->board, err) < 0)
        return -1;
    /* The backend takes NCCL's log over, and relays what these variables ask for. */
    settings_export("NCCL_DEBUG");
    return rank->setup.inject ? fault_parse(rank->setup.inject, &rank->injector.fault, err) : 0;
}

/* Waits while the agent's outbox is full: the agent ends this process if that goes on too long. */
static void tell_agent(struct rank_process *rank, cJSON *message)
{
    struct error err;
    enum link_result result = LINK_TIMED_OUT;
    link_queue(rank->agent, message);
    cJSON_Delete(message);
    while (result == LINK_TIMED_OUT)
        result = link_flush(rank->agent, clock_now() + SECONDS(60), &err);
    if (result != LINK_OK)
        _exit(EXIT_FAIL);
}

/* NULL once the agent has closed the link. */
static cJSON *next_task(struct rank_process *rank)
{
    struct error err;
    cJSON *task = NULL;
    enum link_result result = LINK_TIMED_OUT;
    while (result == LINK_TIMED_OUT)
        result = link_receive(rank->agent, clock_now() + SECONDS(60), &task, &err);
    return result == LINK_OK ? task : NULL;
}

static void emit(struct probe_context *context, const char *table, cJSON *data)
{
    cJSON *message = json_object();
    json_add_text(message, "type", "row");
    json_add_text(message, "table", table);
    json_add(message, "data", data);
    tell_agent((struct rank_process *)context, message);
}

static void prepare_context(struct rank_process *rank, const cJSON *task)
{
    const struct setup *setup = &rank->setup;
    struct probe_context *context = &rank->context;
    int64_t task_timeout = from_seconds(json_number(task, "timeout", 0));
    int64_t patience = from_seconds(json_number(task, "patience", 0));
    *context = (struct probe_context){
        .params = json_get(task, "params"),
        .rank = json_int(task, "task_rank", 0),
        .size = json_int(task, "size", 1),
        .world_rank = json_int(task, "rank", 0),
        .local_rank = setup->first_local_rank + setup->index,
        .host_index = json_int(task, "host_index", 0),
        .host_count = json_int(task, "host_count", 1),
        .rail = json_int(task, "rail", 0),
        .host = setup->host,
        .mask_key = json_text(task, "mask_key", NULL),
        .shares_gpu = setup->share_gpu,
        .timeout = patience > 0 ? patience : 2 * task_timeout + SECONDS(10),
        .task_timeout = task_timeout,
        .backend_config = &rank->backend_config,
        .board = rank->board,
        .device = setup->first_local_rank + setup->index,
        .emit = emit,
    };
}

static void show_waiting(void *board, bool waiting)
{
    board_set_waiting(board, waiting);
}

static int connect_store(struct rank_process *rank, const cJSON *task, struct error *err)
{
    const struct setup *setup = &rank->setup;
    struct probe_context *context = &rank->context;
    board_phase(rank->board, "connecting to the store");
    context->store = store_client_connect(&setup->server, &setup->key, json_text(task, "space", ""),
                                          clock_now() + context->timeout, err);
    if (!context->store)
        return error_wrap(err, "connecting to the store");
    store_client_observe(context->store, show_waiting, rank->board);
    store_client_local_address(context->store, &rank->local_address);
    rank->backend_config = (struct backend_config){setup->nccl, rank->local_address.host};
    return 0;
}

/* The host's other ranks are on its other GPUs, though a launcher may hide those from this one. */
static void choose_cpus(struct rank_process *rank, int device, int count)
{
    struct launcher_info launcher = {0};
    struct strings gpus = {0};
    struct error ignored;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return;
    launcher_detect(&launcher, &ignored);
    int host_ranks = MAX_OF(launcher.local_size, 1) * rank->setup.ranks;
    for (int i = 0; i < MIN_OF(count, MAX_OF(host_ranks, device + 1)); i++) {
        struct device_info info = {0};
        rank->context.backend->describe_device(i, &info, &ignored);
        strings_add(&gpus, info.pci);
    }
    rank->affinity = affinity_choose(&allowed, PCI_DEVICES, &gpus, (size_t)device, host_ranks);
    strings_free(&gpus);
}

/* Its ranks may hold all of a GPU's memory, and would make this one look busy or slow. */
static void await_node_check(struct board *board)
{
    int64_t deadline = clock_now() + NODE_CHECK_PATIENCE;
    if (process_may_descend_from(getpid(), NODE_CHECK_PROCESS))
        return;
    while (process_find(NODE_CHECK_PROCESS, NULL) && clock_now() < deadline) {
        board_phase(board, "waiting for the node's own check to give way");
        clock_sleep(MILLISECONDS(100));
    }
}

/* A launcher that binds one GPU to each task shows it as device 0, whatever the local rank. */
static int open_device(struct rank_process *rank, const struct probe *probe, struct error *err)
{
    const struct backend *backend = rank->context.backend;
    board_phase(rank->board, "loading the %s backend", backend->name);
    if (backend->load(&rank->backend_config, err) < 0)
        return -1;
    int count = backend->device_count(err);
    if (count <= 0)
        return count < 0 ? -1 : error_set(err, "no usable GPU: none is visible");
    int device = probe->on_first_device ? 0 : rank->context.local_rank % count;
    board_phase(rank->board, "opening device %d", device);
    choose_cpus(rank, device, count);
    affinity_narrow(&rank->affinity);
    if (backend->open_device(device, err) < 0)
        return -1;
    rank->device = device;
    return 0;
}

static int prepare_groups(struct rank_process *rank, const struct probe *probe, struct error *err)
{
    struct probe_context *context = &rank->context;
    if (rank->device < 0 && open_device(rank, probe, err) < 0)
        return -1;
    context->device = rank->device;
    context->stream = context->backend->stream_create(false, err);
    if (!context->stream)
        return -1;
    struct pg_config config = {
        .backend = context->backend,
        .device = context->device,
        .store = context->store,
        .board = context->board,
        .rank = context->rank,
        .size = context->size,
        .host = context->host_index,
        .timeout = context->timeout,
    };
    if (rank->setup.inject)
        injector_arm(&rank->injector, probe->name, rank->setup.index, context, &config);
    context->pg = pg_create(&config, err);
    return context->pg ? 0 : -1;
}

/* A step may have thousands of rounds, so a row that would repeat the last is left out. */
static void report_transport(struct rank_process *rank, const cJSON *task, bool partial)
{
    struct probe_context *context = &rank->context;
    struct transport_info used = {0};
    context->backend->describe_transport(&used);
    if (!backend_on_gpus(context->backend->name) || !*used.transport)
        return;
    char *about =
        xasprintf("%s %d %d %d %s %s", json_text(task, "step", ""), json_int(task, "attempt", 0),
                  context->size, context->host_count, used.transport, used.interface);
    if (!streq(about, rank->transport_told)) {
        cJSON *row = transport_row_create(&used);
        if (partial)
            json_add_flag(row, "partial", true);
        emit(context, TRANSPORT_TABLE, row);
    }
    free(rank->transport_told);
    rank->transport_told = about;
}

static enum probe_result run_on_device(struct rank_process *rank, const struct probe *probe,
                                       const cJSON *task, struct error *err)
{
    struct probe_context *context = &rank->context;
    if (prepare_groups(rank, probe, err) < 0)
        return PROBE_FAILED;
    board_set_activity(rank->board, BOARD_WORKING);
    board_phase(rank->board, "%s", probe->name);
    context->backend->forget_transport();
    context->backend->range_push(json_text(task, "step", probe->name));
    enum probe_result result = probe->run(context, err);
    context->backend->range_pop();
    report_transport(rank, task, result == PROBE_FAILED);
    if (result == PROBE_FAILED)
        return result;

    struct error shutdown;
    board_phase(rank->board, "shutting the groups down");
    if (pg_destroy(context->pg, &shutdown) < 0)
        return error_coded(err, shutdown.code, "shutting the groups down: %s", shutdown.text);
    context->backend->stream_destroy(context->stream);
    return result;
}

static enum probe_result run_task(struct rank_process *rank, const cJSON *task, struct error *err)
{
    const char *name = json_text(task, "probe", ""), *step = json_text(task, "step", name);
    const struct probe *probe = probe_find(name);
    const struct probe_spec *spec = catalog_find(name);
    if (!probe || !spec)
        return error_set(err, "pgworker %s has no probe \"%s\"", PGSTORE_VERSION, name);
    prepare_context(rank, task);

    /* Not for every round: a step may have thousands. */
    struct probe_context *context = &rank->context;
    if (rank->tasks_begun++ == 0 || json_int(task, "round", 0) == 0)
        log_info("step %s: rank %d, local rank %d of %s, pid %d, %s backend", step,
                 context->world_rank, context->local_rank, context->host, (int)getpid(),
                 rank->setup.backend);
    if (rank->tasks_begun == 1)
        await_node_check(rank->board);
    if (connect_store(rank, task, err) < 0)
        return PROBE_FAILED;
    context->backend = backend_find(rank->setup.backend, err);
    if (!context->backend)
        return PROBE_FAILED;
    /* Such a probe reports the CPUs that the launcher gave. */
    if (spec->without_device)
        affinity_restore(&rank->affinity);
    else
        affinity_narrow(&rank->affinity);
    enum probe_result result =
        spec->without_device ? probe->run(context, err) : run_on_device(rank, probe, task, err);
    if (result != PROBE_FAILED) {
        store_client_close(context->store);
        board_set_activity(rank->board, BOARD_WORKING);
        board_phase(rank->board, "finished");
    }
    return result;
}

static void report_end(struct rank_process *rank, enum probe_result result, const struct error *err)
{
    cJSON *message = json_object();
    json_add_text(message, "type", "end");
    json_add_text(message, "status",
                  result == PROBE_DONE      ? "ok"
                  : result == PROBE_SKIPPED ? "skipped"
                                            : "error");
    if (result != PROBE_DONE)
        json_add_text(message, "reason", err->text);
    if (result == PROBE_FAILED) {
        json_add_text(message, "code", error_code_names[err->code]);
        log_error("%s", err->text);
    }
    fflush(stdout);
    tell_agent(rank, message);
}

/* A process that is `unusable` gives that as the end of its first task. */
static void serve(struct rank_process *rank, const struct error *unusable)
{
    for (cJSON *task; (task = next_task(rank)); cJSON_Delete(task)) {
        struct error err = unusable ? *unusable : (struct error){""};
        enum probe_result result = unusable ? PROBE_FAILED : run_task(rank, task, &err);
        report_end(rank, result, &err);
        if (result == PROBE_FAILED) {
            /* Leaving now would break the peers' connections, and bury this error under theirs.
             * Nor can exit handlers be trusted to return. */
            next_task(rank);
            _exit(EXIT_PASS);
        }
    }
}

int rank_main(void)
{
    struct rank_process rank = {.device = -1};
    struct error err;
    setvbuf(stdout, NULL, _IOLBF, 0);
    cJSON *setup = setup_receive(&rank.agent, &rank.setup);
    if (!setup)
        return EXIT_USAGE;
    serve(&rank, prepare_process(&rank, &err) < 0 ? &err : NULL);
    link_close(rank.agent);
    free(rank.transport_told);
    cJSON_Delete(setup);
    return EXIT_PASS;
}
