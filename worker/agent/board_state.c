#include "worker/agent/board_state.h"

#include <stdlib.h>

#include "proto/plan/collective.h"

static const char *name_at(const char *const *names, uint32_t index)
{
    for (uint32_t i = 0; names[i]; i++)
        if (i == index)
            return names[i];
    return "unknown";
}

static void describe_call(cJSON *out, const struct board_series *series)
{
    json_add_integer(out, "number", (int64_t)series->first);
    json_add_text(out, "op", name_at(collective_op_names, series->call.op));
    json_add_integer(out, "count", (int64_t)series->call.count);
    json_add_text(out, "type", name_at(data_type_names, series->call.type));
}

static void describe_series(cJSON *list, const struct board_series *series, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        cJSON *call = json_add_object(list, NULL);
        describe_call(call, &series[i]);
        json_add_integer(call, "through", (int64_t)series[i].last);
    }
}

static void describe_group(cJSON *out, const struct board_group_snapshot *group)
{
    json_add_text(out, "name", group->name);
    json_add_integer(out, "size", group->size);
    json_add_integer(out, "completed", (int64_t)group->completed);
    if (group->enqueued.last)
        describe_call(json_add_object(out, "enqueued"), &group->enqueued);
    if (group->in_call)
        json_add_flag(out, "in_call", true);
    describe_series(json_add_array(out, "pending"), group->pending, group->pending_count);
    describe_series(json_add_array(out, "finished"), group->finished, group->finished_count);
}

void board_state_describe(const struct board *board, cJSON *state)
{
    struct board_snapshot *snapshot = xcalloc(1, sizeof *snapshot);
    board_read(board, snapshot);
    json_add_text(state, "phase", snapshot->phase);
    json_add_integer(state, "progress", (int64_t)snapshot->progress);
    json_add_integer(state, "done", snapshot->done);
    json_add_integer(state, "total", snapshot->total);
    cJSON *groups = json_add_array(state, "groups");
    for (size_t i = 0; i < snapshot->group_count; i++)
        describe_group(json_add_object(groups, NULL), &snapshot->groups[i]);
    free(snapshot);
}
