#include "proto/model/rank_state.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "proto/util/clock.h"

enum {
    MAX_GROUPS = 256,
    MAX_CALLS = 64, /* in each list of a group */
};

static const double LONGEST_SECONDS = 1e6;

static const char *const activity_names[] = {"unknown", "starting", "connecting",
                                             "waiting", "working",  NULL};

static const char *name_or_unknown(const char *const *names, int index)
{
    for (int i = 0; names[i]; i++)
        if (i == index)
            return names[i];
    return "unknown";
}

static void write_call(cJSON *json, const struct call *call)
{
    json_add_integer(json, "number", call->number);
    json_add_text(json, "op", name_or_unknown(collective_op_names, call->op));
    json_add_integer(json, "count", call->count);
    json_add_text(json, "type", name_or_unknown(data_type_names, call->type));
    if (call->peer)
        json_add_integer(json, "peer", call->peer);
    json_add_if_true(json, "queued", call->queued);
}

static void write_calls(cJSON *array, const struct call *calls, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        cJSON *json = json_add_object(array, NULL);
        write_call(json, &calls[i]);
        json_add_integer(json, "through", calls[i].through);
    }
}

static void write_job_fields(cJSON *json, const struct group_state *group)
{
    if (group->rank)
        json_add_integer(json, "rank", group->rank);
    if (group->queued)
        json_add_integer(json, "queued", group->queued);
    json_add_if_true(json, "in_transfer", group->in_transfer);
    json_add_if_true(json, "more_peers", group->more_peers);
    cJSON *peers = group->peer_count ? json_add_array(json, "peers") : NULL;
    for (size_t i = 0; i < group->peer_count; i++) {
        json_add_integer(peers, NULL, group->peers[i].peer);
        json_add_integer(peers, NULL, group->peers[i].sends);
        json_add_integer(peers, NULL, group->peers[i].receives);
    }
}

static void write_group(cJSON *json, const struct group_state *group)
{
    json_add_text(json, "name", group->name);
    json_add_integer(json, "size", group->size);
    json_add_integer(json, "completed", group->completed);
    if (group->enqueued.number)
        write_call(json_add_object(json, "enqueued"), &group->enqueued);
    json_add_if_true(json, "in_call", group->in_call);
    write_calls(json_add_array(json, "pending"), group->pending, group->pending_count);
    write_calls(json_add_array(json, "finished"), group->finished, group->finished_count);
    write_job_fields(json, group);
}

cJSON *rank_state_groups_to_json(const struct rank_state *state)
{
    cJSON *groups = json_array();
    for (size_t i = 0; i < state->group_count; i++)
        write_group(json_add_object(groups, NULL), &state->groups[i]);
    return groups;
}

static void write_measurements(cJSON *json, const struct rank_state *state)
{
    if (state->traffic)
        json_add_integer(json, "traffic", state->traffic);
    json_add_if_true(json, "retransmitted", state->retransmitted);
    if (state->setup_time)
        json_add_number(json, "setup_time", to_seconds(state->setup_time));
    if (state->call_time) {
        json_add_number(json, "call_time", to_seconds(state->call_time));
        json_add_integer(json, "call_bytes", state->call_bytes);
    }
}

cJSON *rank_state_to_json(const struct rank_state *state)
{
    cJSON *json = json_object();
    json_add_integer(json, "rank", state->rank);
    json_add_integer(json, "task", state->task);
    json_add_text(json, "activity", activity_names[state->activity]);
    json_add_text(json, "phase", state->phase ? state->phase : "");
    if (!state->pid)
        return json;
    json_add_integer(json, "pid", state->pid);
    json_add_flag(json, "frozen", state->frozen);
    json_add_flag(json, "beating", state->beating);
    json_add_flag(json, "connected", state->connected);
    json_add_integer(json, "progress", state->progress);
    json_add_integer(json, "done", state->done);
    json_add_integer(json, "total", state->total);
    write_measurements(json, state);
    if (state->warnings.count > 0)
        json_add_texts(json, "warnings", &state->warnings);
    json_add(json, "groups", rank_state_groups_to_json(state));
    return json;
}

static int64_t to_count(double number)
{
    return (int64_t)fmin(fmax(number, 0), 1e17);
}

static int64_t read_count(const cJSON *json, const char *key, int64_t fallback)
{
    return to_count(json_number(json, key, (double)fallback));
}

static int64_t read_time(const cJSON *json, const char *key)
{
    return from_seconds(fmin(fmax(json_number(json, key, 0), 0), LONGEST_SECONDS));
}

static struct call read_call(const cJSON *json)
{
    int64_t number = read_count(json, "number", 0);
    return (struct call){
        .number = number,
        .through = MAX_OF(read_count(json, "through", number), number),
        .op = json_choice(json, "op", collective_op_names, UNKNOWN_INDEX),
        .type = json_choice(json, "type", data_type_names, UNKNOWN_INDEX),
        .count = read_count(json, "count", 1),
        .peer = json_int(json, "peer", 0),
        .queued = json_flag(json, "queued"),
    };
}

static const cJSON *first_item(const cJSON *json, const char *key)
{
    const cJSON *array = json_get(json, key);
    return cJSON_IsArray(array) ? array->child : NULL;
}

static size_t read_calls(const cJSON *item, struct call **calls)
{
    size_t count = 0;
    for (; item && count < MAX_CALLS; item = item->next) {
        struct call call = read_call(item);
        if (call.number > 0)
            *ARRAY_PUSH(*calls, count) = call;
    }
    return count;
}

static void read_peers(struct group_state *group, const cJSON *item)
{
    for (; item && item->next && item->next->next && group->peer_count < MAX_CALLS;
         item = item->next->next->next)
        *ARRAY_PUSH(group->peers, group->peer_count) =
            (struct peer_calls){item->valueint, to_count(item->next->valuedouble),
                                to_count(item->next->next->valuedouble)};
}

static void read_group(struct group_state *group, const cJSON *json)
{
    group->name = xstrdup(json_text(json, "name", ""));
    group->size = json_int(json, "size", 0);
    group->completed = read_count(json, "completed", 0);
    group->enqueued = read_call(json_get(json, "enqueued"));
    group->in_call = json_flag(json, "in_call");
    group->pending_count = read_calls(first_item(json, "pending"), &group->pending);
    group->finished_count = read_calls(first_item(json, "finished"), &group->finished);
    group->rank = json_int(json, "rank", 0);
    group->queued = read_count(json, "queued", 0);
    group->in_transfer = json_flag(json, "in_transfer");
    group->more_peers = json_flag(json, "more_peers");
    read_peers(group, first_item(json, "peers"));
}

void rank_state_groups_from_json(struct rank_state *state, const cJSON *array)
{
    for (const cJSON *item = cJSON_IsArray(array) ? array->child : NULL;
         item && state->group_count < MAX_GROUPS; item = item->next)
        read_group(ARRAY_PUSH(state->groups, state->group_count), item);
}

static void read_warnings(struct strings *warnings, const cJSON *json)
{
    for (const cJSON *item = first_item(json, "warnings"); item && warnings->count < MAX_WARNINGS;
         item = item->next)
        if (cJSON_IsString(item) && *item->valuestring &&
            !strings_contain(warnings, item->valuestring))
            strings_add(warnings, item->valuestring);
}

struct rank_state rank_state_from_json(const cJSON *json)
{
    struct rank_state state = {
        .rank = json_int(json, "rank", -1),
        .task = json_int(json, "task", -1),
        .pid = json_int(json, "pid", 0),
        .frozen = json_flag(json, "frozen"),
        .beating = json_flag(json, "beating"),
        .activity = json_choice(json, "activity", activity_names, ACTIVITY_UNKNOWN),
        .phase = json_dup_text(json, "phase"),
        .progress = read_count(json, "progress", 0),
        .done = read_count(json, "done", 0),
        .total = read_count(json, "total", 0),
        .traffic = read_count(json, "traffic", 0),
        .retransmitted = json_flag(json, "retransmitted"),
        .connected = json_flag(json, "connected"),
        .setup_time = read_time(json, "setup_time"),
        .call_time = read_time(json, "call_time"),
        .call_bytes = read_count(json, "call_bytes", 0),
    };
    read_warnings(&state.warnings, json);
    rank_state_groups_from_json(&state, json_get(json, "groups"));
    return state;
}

void rank_state_free(struct rank_state *state)
{
    for (size_t i = 0; i < state->group_count; i++) {
        free(state->groups[i].name);
        free(state->groups[i].pending);
        free(state->groups[i].finished);
        free(state->groups[i].peers);
    }
    free(state->groups);
    free(state->phase);
    strings_free(&state->warnings);
    *state = (struct rank_state){0};
}

bool rank_state_is_setting_up(const struct rank_state *state)
{
    return state->activity == ACTIVITY_STARTING || state->activity == ACTIVITY_CONNECTING;
}

const struct group_state *rank_state_group(const struct rank_state *state, const char *name)
{
    for (size_t i = 0; i < state->group_count; i++)
        if (streq(state->groups[i].name, name))
            return &state->groups[i];
    return NULL;
}

const struct call *rank_state_pending(const struct rank_state *state)
{
    for (size_t i = 0; i < state->group_count; i++)
        if (state->groups[i].pending_count > 0)
            return state->groups[i].pending;
    return NULL;
}

static const struct call *find_among(const struct call *calls, size_t count, int64_t number)
{
    for (size_t i = 0; i < count; i++)
        if (calls[i].number <= number && number <= calls[i].through && !call_is_transfer(&calls[i]))
            return &calls[i];
    return NULL;
}

const struct call *group_state_find(const struct group_state *group, int64_t number)
{
    const struct call *call = find_among(group->pending, group->pending_count, number);
    if (!call)
        call = find_among(group->finished, group->finished_count, number);
    return call ? call : find_among(&group->enqueued, 1, number);
}

const char *call_name(const struct call *call)
{
    return call->count == 0 ? "barrier" : name_or_unknown(collective_op_names, call->op);
}

void call_describe(struct buf *out, const struct call *call)
{
    buf_printf(out, "%s of %" PRId64 " %s", call_name(call), call->count,
               name_or_unknown(data_type_names, call->type));
    if (call->peer && !call_is_transfer(call))
        buf_printf(out, " with root %d", call->peer);
}

double call_bytes(const struct call *call)
{
    return (double)call->count * (call->type < 0 ? 1 : (double)data_type_size(call->type));
}
