/* A large job's daemon reads tens of thousands of communicators a second. So fields that are 0 are
 * left out, times are whole microseconds, and lists of numbers are flat. */
#include "proto/model/job_report.h"

#include <math.h>
#include <stdlib.h>

enum {
    MARK_FIELDS = 2,
    TRACE_FIELDS = 9,
    MAX_SENTENCE = 1024,
    MAX_SIZE = 1 << 20,
};

const char *const rank_life_names[] = {"running", "stopped", "exited", "killed", NULL};
static const char *const sight_names[] = {"kernels", "calls", "nothing", NULL};

static void add_count(cJSON *json, const char *key, int64_t count)
{
    if (count)
        json_add_integer(json, key, count);
}

static void add_time(cJSON *json, const char *key, int64_t time)
{
    add_count(json, key, time / 1000);
}

static void add_text(cJSON *json, const char *key, const char *text)
{
    if (text && *text)
        json_add_text(json, key, text);
}

static void add_numbers(cJSON *array, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_add_integer(array, NULL, numbers[i]);
}

/* Starts wrap around after some hours, since a GPU's clock is too large for a double. */
static void write_trace(cJSON *json, const struct communicator_use *use)
{
    cJSON *array = json_add_array(json, "trace");
    for (const struct timed_call *at = use->trace; at < use->trace + use->trace_count; at++) {
        const int64_t fields[TRACE_FIELDS] = {
            at->call.number, at->call.op,   at->call.type,
            at->call.count,  at->call.peer, at->start & ((INT64_C(1) << 46) - 1),
            at->duration,    at->delay,     at->replayed};
        add_numbers(array, fields, TRACE_FIELDS);
    }
}

static void write_use(cJSON *json, const struct communicator_use *use)
{
    json_add_text(json, "name", use->name);
    add_count(json, "size", use->size);
    add_count(json, "rank", use->rank);
    add_count(json, "collectives", use->collectives);
    add_count(json, "queued", (int64_t)((uint64_t)use->collectives - (uint64_t)use->started));
    add_count(json, "transfers", use->transfers);
    add_count(json, "peers", use->peers);
    add_count(json, "bytes", use->bytes);
    add_time(json, "busy", use->busy);
    json_add_if_true(json, "closed", use->closed);
    json_add_if_true(json, "uncounted", use->uncounted);
    json_add_if_true(json, "local_waits", use->local_waits);
    cJSON *marks = use->mark_count ? json_add_array(json, "marks") : NULL;
    for (size_t i = 0; i < use->mark_count; i++)
        add_numbers(marks, (int64_t[]){use->marks[i].number, use->marks[i].digest}, MARK_FIELDS);
    if (use->quickest.time)
        add_numbers(json_add_array(json, "quickest"),
                    (int64_t[]){use->quickest.op, use->quickest.bytes, use->quickest.time}, 3);
    if (use->trace_count)
        write_trace(json, use);
}

static void write_rank(cJSON *json, const struct watched_rank *rank)
{
    json_add_text(json, "id", rank->id);
    json_add_integer(json, "pid", rank->pid);
    if (rank->launcher_rank >= 0)
        json_add_integer(json, "rank", rank->launcher_rank);
    add_text(json, "pci", rank->pci);
    add_text(json, "uuid", rank->uuid);
    add_text(json, "sight", rank->sight ? sight_names[rank->sight] : NULL);
    add_text(json, "life", rank->life ? rank_life_names[rank->life] : NULL);
    add_count(json, "exit_status", rank->exit_status);
    add_count(json, "signal", rank->signal);
    add_time(json, "gone_for", rank->gone_for);
    add_time(json, "still_for", rank->still_for);
    json_add_if_true(json, "working", rank->working);
    if (rank->joining.size) {
        cJSON *joining = json_add_object(json, "joining");
        json_add_text(joining, "name", rank->joining.name);
        json_add_integer(joining, "size", rank->joining.size);
        json_add_integer(joining, "rank", rank->joining.rank);
    }
    cJSON *uses = json_add_array(json, "communicators");
    for (size_t i = 0; i < rank->communicator_count; i++)
        write_use(json_add_object(uses, NULL), &rank->communicators[i]);
    if (rank->state)
        json_add(json, "groups", rank_state_groups_to_json(rank->state));
    add_text(json, "process", rank->process);
    add_text(json, "stack", rank->stack);
}

static void write_host(cJSON *json, const struct job_report *report)
{
    if (report->notices.count)
        json_add_texts(json, "notices", &report->notices);
    cJSON *list = report->xid_count ? json_add_array(json, "xids") : NULL;
    for (size_t i = 0; i < report->xid_count; i++)
        json_add(list, NULL, xid_to_json(&report->xids[i]));
    list = report->counter_count ? json_add_array(json, "counters") : NULL;
    for (size_t i = 0; i < report->counter_count; i++) {
        cJSON *counter = json_add_object(list, NULL);
        json_add_text(counter, "port", report->counters[i].port);
        json_add_text(counter, "counter", report->counters[i].counter);
        json_add_integer(counter, "count", report->counters[i].count);
    }
}

void job_report_to_json(const struct job_report *report, cJSON *message)
{
    json_add_text(message, "job", report->job);
    add_text(message, "user", report->user);
    add_time(message, "clock", report->clock);
    add_text(message, "command", report->command);
    add_time(message, "hang_after", report->hang_after);
    json_add_if_true(message, "stops", report->stops);
    add_count(message, "wrappers", report->wrappers);
    json_add_if_true(message, "signalled", report->signalled);
    json_add_if_true(message, "ended", report->ended);
    if (report->ended && report->exit_status >= 0)
        json_add_integer(message, "exit_status", report->exit_status);
    cJSON *ranks = json_add_array(message, "ranks");
    for (size_t i = 0; i < report->rank_count; i++)
        write_rank(json_add_object(ranks, NULL), &report->ranks[i]);
    write_host(message, report);
}

static int64_t clamp(const cJSON *value, double most)
{
    return cJSON_IsNumber(value) ? (int64_t)fmin(fmax(value->valuedouble, 0), most) : 0;
}

static int64_t to_count(const cJSON *value)
{
    return clamp(value, 1e18);
}

static int to_size(const cJSON *value)
{
    return (int)clamp(value, MAX_SIZE);
}

static int64_t to_time(const cJSON *value)
{
    return clamp(value, 1e14) * 1000;
}

static const cJSON *items_of(const cJSON *array)
{
    return cJSON_IsArray(array) ? array->child : NULL;
}

/* False unless there are that many more. */
static bool next_numbers(const cJSON **item, int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++, *item = (*item)->next) {
        if (!*item)
            return false;
        numbers[i] = clamp(*item, 1e14);
    }
    return true;
}

static int to_index(int64_t number, int last)
{
    return number <= last ? (int)number : UNKNOWN_INDEX;
}

static void read_trace(struct communicator_use *use, const cJSON *item)
{
    int64_t at[TRACE_FIELDS];
    while (use->trace_count < MAX_TRACED_CALLS && next_numbers(&item, at, TRACE_FIELDS)) {
        if (use->trace_count && at[0] <= use->trace[use->trace_count - 1].call.number)
            continue;
        struct call call = {at[0],
                            at[0],
                            to_index(at[1], OP_RECV),
                            to_index(at[2], TYPE_F8E5M2),
                            at[3],
                            to_index(at[4], MAX_SIZE)};
        *ARRAY_PUSH(use->trace, use->trace_count) =
            (struct timed_call){call, at[5], at[6], at[7], at[8] != 0};
    }
}

static void read_marks(struct communicator_use *use, const cJSON *item)
{
    int64_t at[MARK_FIELDS];
    while (use->mark_count < MAX_REPORTED_MARKS && next_numbers(&item, at, MARK_FIELDS))
        use->marks[use->mark_count++] = (struct call_mark){at[0], (uint32_t)at[1]};
}

static void read_quickest(struct communicator_use *use, const cJSON *item)
{
    int64_t at[3];
    if (next_numbers(&item, at, 3) && at[0] <= OP_RECV)
        use->quickest = (struct quickest_call){(int)at[0], at[1], at[2]};
}

/* One pass over the fields, since looking each up would take most of the daemon's time. */
static void read_use(struct communicator_use *use, const cJSON *json)
{
    int64_t queued = 0;
    for (const cJSON *at = cJSON_IsObject(json) ? json->child : NULL; at; at = at->next) {
        const char *key = at->string;
        if (streq(key, "name") && cJSON_IsString(at))
            text_copy(use->name, sizeof use->name, at->valuestring);
        else if (streq(key, "size"))
            use->size = to_size(at);
        else if (streq(key, "rank"))
            use->rank = to_size(at);
        else if (streq(key, "bytes"))
            use->bytes = to_count(at);
        else if (streq(key, "busy"))
            use->busy = to_time(at);
        else if (streq(key, "collectives"))
            use->collectives = clamp(at, 1e14);
        else if (streq(key, "marks"))
            read_marks(use, items_of(at));
        else if (streq(key, "quickest"))
            read_quickest(use, items_of(at));
        else if (streq(key, "queued"))
            queued = clamp(at, 1e14);
        else if (streq(key, "transfers"))
            use->transfers = clamp(at, 1e14);
        else if (streq(key, "peers"))
            use->peers = to_size(at);
        else if (streq(key, "closed"))
            use->closed = cJSON_IsTrue(at);
        else if (streq(key, "uncounted"))
            use->uncounted = cJSON_IsTrue(at);
        else if (streq(key, "local_waits"))
            use->local_waits = cJSON_IsTrue(at);
        else if (streq(key, "trace"))
            read_trace(use, items_of(at));
    }
    use->started = MAX_OF(use->collectives - queued, 0);
}

static void read_standstill(struct watched_rank *rank, const cJSON *json)
{
    const cJSON *joining = json_get(json, "joining"), *groups = json_get(json, "groups");
    text_copy(rank->joining.name, sizeof rank->joining.name, json_text(joining, "name", ""));
    rank->joining.size = to_size(json_get(joining, "size"));
    rank->joining.rank = to_size(json_get(joining, "rank"));
    if (!groups)
        return;
    rank->state = xcalloc(1, sizeof *rank->state);
    rank_state_groups_from_json(rank->state, groups);
    rank->working = json_flag(json, "working");
    rank->process = json_dup_text_cut(json, "process", MAX_SENTENCE);
    rank->stack = json_dup_text_cut(json, "stack", MAX_STACK_BYTES);
}

static void read_rank(struct watched_rank *rank, const cJSON *json)
{
    text_copy(rank->id, sizeof rank->id, json_text(json, "id", ""));
    rank->pid = json_int(json, "pid", 0);
    rank->launcher_rank = json_int(json, "rank", -1);
    if (rank->launcher_rank < 0 || rank->launcher_rank >= MAX_SIZE)
        rank->launcher_rank = -1;
    text_copy(rank->pci, sizeof rank->pci, json_text(json, "pci", ""));
    text_copy(rank->uuid, sizeof rank->uuid, json_text(json, "uuid", ""));
    rank->sight = json_choice(json, "sight", sight_names, SIGHT_KERNELS);
    rank->life = json_choice(json, "life", rank_life_names, LIFE_RUNNING);
    rank->still_for = to_time(json_get(json, "still_for"));
    if (watched_rank_is_gone(rank)) {
        rank->exit_status = (int)clamp(json_get(json, "exit_status"), UINT8_MAX);
        rank->signal = (int)clamp(json_get(json, "signal"), INT8_MAX);
        rank->gone_for = to_time(json_get(json, "gone_for"));
    }
    const cJSON *uses = json_get(json, "communicators"), *item = items_of(uses);
    size_t count = item ? MIN_OF((size_t)cJSON_GetArraySize(uses), MAX_REPORTED_COMMUNICATORS) : 0;
    rank->communicators = count ? xcalloc(count, sizeof *rank->communicators) : NULL;
    for (; item && rank->communicator_count < count; item = item->next)
        read_use(&rank->communicators[rank->communicator_count++], item);
    read_standstill(rank, json);
}

static void read_host(struct job_report *report, const cJSON *json)
{
    const cJSON *item = items_of(json_get(json, "notices"));
    for (; item && report->notices.count < MAX_JOB_NOTICES; item = item->next)
        if (cJSON_IsString(item))
            strings_addf(&report->notices, "%.*s", MAX_SENTENCE, item->valuestring);
    struct xid xid;
    item = items_of(json_get(json, "xids"));
    for (; item && report->xid_count < MAX_JOB_XIDS; item = item->next)
        if (xid_from_json(item, &xid))
            *ARRAY_PUSH(report->xids, report->xid_count) = xid;
    item = items_of(json_get(json, "counters"));
    for (; item && report->counter_count < MAX_JOB_COUNTERS; item = item->next) {
        struct job_counter *counter = ARRAY_PUSH(report->counters, report->counter_count);
        text_copy(counter->port, sizeof counter->port, json_text(item, "port", ""));
        text_copy(counter->counter, sizeof counter->counter, json_text(item, "counter", ""));
        counter->count = to_count(json_get(item, "count"));
    }
}

struct job_report job_report_from_json(const cJSON *json)
{
    int exit_status = json_int(json, "exit_status", -1);
    struct job_report report = {
        .clock = to_time(json_get(json, "clock")),
        .command = json_dup_text_cut(json, "command", MAX_STACK_BYTES),
        .hang_after = to_time(json_get(json, "hang_after")),
        .stops = json_flag(json, "stops"),
        .wrappers = to_size(json_get(json, "wrappers")),
        .signalled = json_flag(json, "signalled"),
        .ended = json_flag(json, "ended"),
        .exit_status = MAX_OF(exit_status, -1),
    };
    text_copy(report.job, sizeof report.job, json_text(json, "job", ""));
    text_copy(report.user, sizeof report.user, json_text(json, "user", ""));
    const cJSON *item = items_of(json_get(json, "ranks"));
    for (; item && report.rank_count < MAX_REPORTED_RANKS; item = item->next)
        read_rank(ARRAY_PUSH(report.ranks, report.rank_count), item);
    read_host(&report, json);
    return report;
}

void watched_rank_free(struct watched_rank *rank)
{
    for (size_t i = 0; i < rank->communicator_count; i++)
        free(rank->communicators[i].trace);
    free(rank->communicators);
    if (rank->state)
        rank_state_free(rank->state);
    free(rank->state);
    free(rank->process);
    free(rank->stack);
    *rank = (struct watched_rank){0};
}

void job_report_free(struct job_report *report)
{
    for (size_t i = 0; i < report->rank_count; i++)
        watched_rank_free(&report->ranks[i]);
    free(report->ranks);
    free(report->command);
    strings_free(&report->notices);
    free(report->xids);
    free(report->counters);
    *report = (struct job_report){0};
}

int job_check_name(const char *name, struct error *err)
{
    size_t length = strlen(name);
    if (length == 0 || length > MAX_JOB_NAME)
        return error_set(err, "a job's name must have 1 to %d bytes", MAX_JOB_NAME);
    if (*name == '-' || *name == '.' || *name == ' ' || name[length - 1] == ' ' ||
        strchr(name, '/'))
        return error_set(err,
                         "a job's name may not start with a dash or a dot, start or end with a "
                         "space, or hold a slash");
    for (size_t at = 0, step; at < length; at += step) {
        step = text_character_length(name + at, length - at);
        if (step == 0 || text_control_code(name + at, length - at))
            return error_set(err, "a job's name must be printable text");
    }
    return 0;
}
