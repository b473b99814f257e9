/* A new process starts only when the last has gone: a GPU in exclusive mode admits one context,
 * and preflight would take the old one for another job. */
#include "worker/agent/slot.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/board/reader.h"
#include "proto/plan/backends.h"
#include "proto/plan/catalog.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "worker/agent/board_state.h"
#include "worker/agent/child.h"
#include "worker/agent/environment.h"
#include "worker/agent/transcript.h"

#define EXIT_GRACE SECONDS(3)         /* from being asked to exit until being killed */
#define KILL_GRACE SECONDS(5)         /* from then until being given up as stuck in the kernel */
#define STILL_AFTER MILLISECONDS(300) /* without a heartbeat, until the agent looks into it */
#define FROZEN_AFTER SECONDS(4)
#define STARVED_AFTER SECONDS(20) /* the same, for a process that is trying to run */

enum {
    READS_PER_TURN = 4
};

enum stage {
    STAGE_OUTSIDE, /* not in a task */
    STAGE_QUEUED,  /* in one, and waiting for a process */
    STAGE_WORKING,
};

enum process_state {
    PROCESS_NONE,
    PROCESS_RUNNING,
    PROCESS_FROZEN,  /* in a task, and its heartbeat has stood still for too long */
    PROCESS_FAILED,  /* in its last task: good for no other */
    PROCESS_EXITING, /* asked to */
    PROCESS_KILLED,
    PROCESS_DIED, /* gone between tasks, which the next task has yet to report */
};

struct process {
    enum process_state state;
    struct child child;
    struct board *board;
    struct strings environment;
    uint64_t beats;
    int64_t checked_at, still_for;
    int64_t gone_by;    /* while it is exiting or killed */
    struct error death; /* once it has died */
};

struct slot {
    const struct slot_owner *owner;
    int index;
    enum stage stage;
    cJSON *task; /* the last one assigned, as the rank gets it */
    int64_t assigned_at;
    const struct probe_spec *probe;
    struct strings environment; /* that a queued task wants */
    struct transcript transcript;
    struct process process;
};

struct slot *slot_create(const struct slot_owner *owner, int index)
{
    struct slot *slot = xcalloc(1, sizeof *slot);
    slot->owner = owner;
    slot->index = index;
    slot->transcript.stream.mask = owner->mask;
    return slot;
}

static bool is_alive(const struct process *process)
{
    return process->state == PROCESS_RUNNING || process->state == PROCESS_FROZEN;
}

static bool is_ending(const struct process *process)
{
    return process->state == PROCESS_EXITING || process->state == PROCESS_KILLED;
}

static void discard_process(struct slot *slot)
{
    child_discard(&slot->process.child);
    board_detach(slot->process.board);
    strings_free(&slot->process.environment);
    slot->process = (struct process){0};
}

void slot_destroy(struct slot *slot)
{
    if (!slot)
        return;
    slot_stop(slot);
    discard_process(slot);
    strings_free(&slot->environment);
    cJSON_Delete(slot->task);
    free(slot);
}

bool slot_has_process(const struct slot *slot)
{
    return slot->process.child.pid != 0;
}

const cJSON *slot_task(const struct slot *slot)
{
    return slot->stage == STAGE_OUTSIDE ? NULL : slot->task;
}

bool slot_had_task(const struct slot *slot, const char *run, int64_t task)
{
    return streq(json_text(slot->task, "run", NULL), run) &&
           json_integer(slot->task, "task", -1) == task;
}

cJSON *slot_state(const struct slot *slot)
{
    if (slot->stage == STAGE_OUTSIDE)
        return NULL;
    struct rank_state state = {
        .rank = json_int(slot->task, "rank", -1),
        .task = json_int(slot->task, "task", -1),
    };
    if (slot->stage == STAGE_QUEUED) {
        state.activity = ACTIVITY_STARTING;
        state.phase = xstrdup("waiting for a process");
    } else {
        state.pid = slot->process.child.pid;
        state.frozen = slot->process.state == PROCESS_FROZEN;
        board_state_fill(slot->process.board, &state);
        for (size_t i = 0; i < slot->transcript.warning_count && !slot->probe->provokes_errors; i++)
            strings_addf(&state.warnings, "%s", slot->transcript.warnings[i]);
    }
    cJSON *json = rank_state_to_json(&state);
    rank_state_free(&state);
    return json;
}

cJSON *slot_begin_report(const cJSON *task, const char *type)
{
    cJSON *message = json_object();
    json_add_text(message, "type", type);
    json_add_text(message, "run", json_text(task, "run", ""));
    json_add_integer(message, "task", json_integer(task, "task", -1));
    json_add_integer(message, "rank", json_integer(task, "rank", -1));
    return message;
}

static void report_row(struct slot *slot, const char *table, cJSON *data)
{
    cJSON *message = slot_begin_report(slot->task, "row");
    json_add_text(message, "table", table);
    mask_field(slot->owner->mask, data, "message"); /* a probe's quotation of NCCL */
    json_add(message, "data", data ? data : json_object());
    slot->owner->report(slot->owner->arg, message);
}

/* Outside a task no row can carry the lines, so they go to the worker's own log. */
static void deliver_lines(struct slot *slot, struct buf *lines)
{
    if (lines->length && slot->stage == STAGE_WORKING) {
        cJSON *data = json_object();
        json_add_text(data, "text", lines->data);
        report_row(slot, "log", data);
    } else {
        for (char *rest = lines->data, *line; (line = strsep(&rest, "\n"));)
            if (*line)
                log_info("local rank %d: %s", slot->index, line);
    }
    buf_free(lines);
}

static void relay_output(struct slot *slot)
{
    struct buf bytes = {0}, lines = {0};
    for (int i = 0; i < READS_PER_TURN && child_read_output(&slot->process.child, &bytes); i++)
        continue;
    transcript_feed(&slot->transcript, bytes.data, bytes.length, &lines);
    deliver_lines(slot, &lines);
    buf_free(&bytes);
}

static void finish_output(struct slot *slot)
{
    struct buf lines = {0};
    relay_output(slot);
    transcript_finish(&slot->transcript, &lines);
    deliver_lines(slot, &lines);
}

/* `why` may be NULL for a success. */
static void end_task(struct slot *slot, const char *status, const struct error *why)
{
    bool failed = !streq(status, "ok") && !streq(status, "skipped");
    finish_output(slot);
    cJSON *message = slot_begin_report(slot->task, "end");
    json_add_text(message, "status", status);
    if (why)
        json_add_text(message, "reason", why->text);
    mask_field(slot->owner->mask, message, "reason");
    if (failed)
        json_add_text(message, "code", error_code_names[why ? why->code : ERROR_OTHER]);
    json_add(message, "state", slot_state(slot));
    if (failed)
        log_warn("rank %d: %s", json_int(slot->task, "rank", -1),
                 json_text(message, "reason", status));
    if (is_alive(&slot->process))
        slot->process.state = failed ? PROCESS_FAILED : PROCESS_RUNNING;
    slot->stage = STAGE_OUTSIDE;
    slot->owner->report(slot->owner->arg, message);
}

/* A process that has failed has nothing left to put in order. */
static void end_process(struct process *process, bool by_force)
{
    by_force |= process->state == PROCESS_FAILED;
    if (!process->child.pid || process->state == PROCESS_KILLED ||
        (process->state == PROCESS_EXITING && !by_force))
        return;
    if (by_force)
        child_kill(&process->child);
    child_hang_up(&process->child);
    process->state = by_force ? PROCESS_KILLED : PROCESS_EXITING;
    process->gone_by = clock_now() + (by_force ? KILL_GRACE : EXIT_GRACE);
}

/* False if there was no message. */
static bool relay_message(struct slot *slot)
{
    cJSON *message = child_receive(&slot->process.child);
    const char *type = slot->stage == STAGE_WORKING ? json_text(message, "type", NULL) : NULL;
    if (streq(type, "row")) {
        report_row(slot, json_text(message, "table", ""),
                   cJSON_DetachItemFromObjectCaseSensitive(message, "data"));
    } else if (streq(type, "end")) {
        const char *reason = json_text(message, "reason", NULL);
        int code = name_index(error_code_names, json_text(message, "code", NULL));
        struct error why;
        error_coded(&why, MAX_OF(code, ERROR_OTHER), "%s", reason ? reason : "");
        end_task(slot, json_text(message, "status", "error"), reason ? &why : NULL);
        if (slot->probe->own_processes && is_alive(&slot->process))
            end_process(&slot->process, false);
    }
    cJSON_Delete(message);
    return message != NULL;
}

/* What it sent before it died comes first, and may well be its "end". */
static void report_death(struct slot *slot)
{
    struct error how;
    while (relay_message(slot))
        continue;
    child_explain_end(&slot->process.child, &how);
    if (slot->stage == STAGE_WORKING)
        end_task(slot, "died", &how);
}

static void forget_death(struct slot *slot)
{
    if (slot->process.state == PROCESS_DIED)
        discard_process(slot);
}

void slot_stop(struct slot *slot)
{
    /* A death that made the peers fail, and so caused this order, must not pass for our doing. */
    if (slot->stage == STAGE_WORKING && child_inspect(&slot->process.child) == CHILD_DYING)
        report_death(slot);
    child_kill(&slot->process.child);
    while (relay_message(slot))
        continue;
    finish_output(slot);
    slot->stage = STAGE_OUTSIDE;
    forget_death(slot);
    end_process(&slot->process, true);
}

void slot_release(struct slot *slot)
{
    forget_death(slot);
    if (slot->stage == STAGE_OUTSIDE)
        end_process(&slot->process, false);
    else
        slot_stop(slot);
}

static int choose_environment(struct slot *slot, struct error *err)
{
    const struct setup *setup = &slot->owner->setup;
    bool share_gpu = setup->share_gpu && backend_on_gpus(setup->backend);
    char *host_id = xasprintf("pgstore-%s-%d", slot->owner->worker_id, slot->index);
    struct env_request request = {
        .variables = json_get(slot->task, "env"),
        .clean = json_flag(slot->task, "clean_env"),
        .share_gpu = share_gpu,
        .host_id = share_gpu && !slot->probe->true_host_id ? host_id : NULL,
    };
    strings_free(&slot->environment);
    int status = environment_build(&request, &slot->environment, err);
    free(host_id);
    return status;
}

/* A probe without a device gets a process that has no context, and no variable set by a library. */
static bool process_suits(const struct slot *slot)
{
    return is_alive(&slot->process) && !json_flag(slot->task, "fresh") &&
           !slot->probe->own_processes && !slot->probe->without_device &&
           environment_equal(&slot->process.environment, &slot->environment);
}

void slot_assign(struct slot *slot, const cJSON *task, const cJSON *place)
{
    static const char *const own_fields[] = {"rank", "task_rank", "rail"};
    if (slot->stage != STAGE_OUTSIDE)
        slot_stop(slot);
    cJSON_Delete(slot->task);
    slot->task = json_copy(task);
    cJSON_DeleteItemFromObjectCaseSensitive(slot->task, "ranks");
    for (size_t i = 0; i < COUNT_OF(own_fields); i++)
        json_set(slot->task, own_fields[i], cJSON_CreateNumber(json_int(place, own_fields[i], 0)));
    slot->stage = STAGE_QUEUED;
    slot->assigned_at = clock_now();

    struct error err;
    const char *probe = json_text(task, "probe", "");
    slot->probe = catalog_find(probe);
    if (!slot->probe)
        error_set(&err, "pgworker %s has no probe \"%s\"", PGSTORE_VERSION, probe);
    if (!slot->probe || choose_environment(slot, &err) < 0)
        end_task(slot, "error", &err);
    else if (!process_suits(slot))
        end_process(&slot->process, false);
}

static int start_process(struct slot *slot, struct error *err)
{
    struct process *process = &slot->process;
    struct setup setup = slot->owner->setup;
    int board_fd;
    setup.index = slot->index;
    process->board = board_create(&board_fd);
    if (!process->board)
        return error_errno(err, "cannot create the board");
    int status = child_start(&process->child, ROLE_RANK, &setup, &slot->environment, board_fd, err);
    close(board_fd);
    process->state = PROCESS_RUNNING;
    process->environment = slot->environment;
    slot->environment = (struct strings){0};
    if (status < 0)
        discard_process(slot);
    return status;
}

static void start_task(struct slot *slot)
{
    struct process *process = &slot->process;
    struct error err;
    if (!slot_has_process(slot) && start_process(slot, &err) < 0) {
        end_task(slot, "error", &err);
        return;
    }
    finish_output(slot);
    slot->transcript.warning_count = 0;
    board_reset(process->board, slot->assigned_at);
    board_phase(process->board, "starting");
    process->checked_at = clock_now();
    process->still_for = 0;
    assert(process->state == PROCESS_RUNNING);
    slot->stage = STAGE_WORKING;
    child_send(&process->child, slot->task);
}

/* Only time in which the agent itself ran counts, so that a paused machine accuses no rank. A rank
 * that waits for a processor, or is still being loaded, is slow rather than frozen. */
static void check_heartbeat(struct slot *slot)
{
    struct process *process = &slot->process;
    int64_t now = clock_now();
    uint64_t beats = board_beats(process->board);
    process->still_for += MIN_OF(now - process->checked_at, MILLISECONDS(500));
    process->checked_at = now;
    if (beats != process->beats) {
        process->beats = beats;
        process->still_for = 0;
        process->state = PROCESS_RUNNING;
    }
    if (process->child.link && process->still_for < STILL_AFTER)
        return;
    enum child_activity activity = child_inspect(&process->child);
    bool trying = activity == CHILD_RUNNABLE || (activity != CHILD_STOPPED && !beats);
    if (activity == CHILD_DYING)
        report_death(slot);
    else if (process->still_for >= (trying ? STARVED_AFTER : FROZEN_AFTER))
        process->state = PROCESS_FROZEN;
}

static void on_process_exit(struct slot *slot)
{
    struct process *process = &slot->process;
    struct error how;
    bool idle = slot->stage != STAGE_WORKING && process->state == PROCESS_RUNNING;
    bool exiting = process->state == PROCESS_EXITING, clean = process->child.status == 0;
    child_explain_end(&process->child, &how);
    report_death(slot);
    finish_output(slot);
    discard_process(slot);
    if (!clean && (idle || exiting))
        log_warn("local rank %d %s outside a task", slot->index, how.text);
    if (!clean && idle) {
        process->state = PROCESS_DIED;
        error_coded(&process->death, how.code, "%s before this task", how.text);
    }
}

static void escalate_kill(struct slot *slot)
{
    if (slot->process.state == PROCESS_EXITING) {
        end_process(&slot->process, true);
        return;
    }
    log_warn("process %d does not die: it may be stuck in the GPU's driver",
             (int)slot->process.child.pid);
    finish_output(slot);
    discard_process(slot);
}

static void poll_process(struct slot *slot)
{
    struct process *process = &slot->process;
    relay_output(slot);
    while (!outbox_is_full(slot->owner->outbox) && relay_message(slot))
        continue;
    if (child_reap(&process->child))
        on_process_exit(slot);
    else if (slot->stage == STAGE_WORKING)
        check_heartbeat(slot);
    else if (is_ending(process) && clock_now() >= process->gone_by)
        escalate_kill(slot);
}

bool slot_poll(struct slot *slot)
{
    bool was_frozen = slot->process.state == PROCESS_FROZEN;
    if (slot_has_process(slot))
        poll_process(slot);
    if (slot->stage == STAGE_QUEUED && slot->process.state == PROCESS_DIED) {
        end_task(slot, "died", &slot->process.death);
        discard_process(slot);
    } else if (slot->stage == STAGE_QUEUED && !is_ending(&slot->process)) {
        start_task(slot);
    }
    return slot->process.state == PROCESS_FROZEN && !was_frozen;
}

void slot_watch(const struct slot *slot, struct pollset *pollset)
{
    const struct child *child = &slot->process.child;
    if (!outbox_is_full(slot->owner->outbox))
        pollset_add_link(pollset, child->link);
    if (child->pid && child->output >= 0)
        pollset_add(pollset, child->output, POLLIN);
}
