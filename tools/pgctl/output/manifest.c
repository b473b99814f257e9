#include "tools/pgctl/output/manifest.h"

#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/grid.h"

static void append_line(struct buf *out, const char *prefix, const char *name, const char *value)
{
    char *line = xasprintf("%s%s=%s", prefix, name, value);
    text_append_printable(out, line, strlen(line));
    buf_puts(out, "\n");
    free(line);
}

static void append_value(struct buf *out, const char *prefix, const char *name, const cJSON *value)
{
    if (!value || cJSON_IsNull(value))
        return;
    struct buf text = {0};
    if (cJSON_IsString(value))
        buf_puts(&text, value->valuestring);
    else
        json_print(&text, value);
    append_line(out, prefix, name, buf_text(&text));
    buf_free(&text);
}

static void append_members(struct buf *out, const char *prefix, const cJSON *object)
{
    const cJSON *member;
    cJSON_ArrayForEach(member, object)
        if (member->string)
            append_value(out, prefix, member->string, member);
}

static void append_fields(struct buf *out, const cJSON *object, const char *const *names)
{
    for (; *names; names++)
        append_value(out, "", *names, json_get(object, *names));
}

static void append_section(struct buf *out, const char *kind, const char *name)
{
    buf_printf(out, "\n[%s ", kind);
    text_append_printable(out, name, strlen(name));
    buf_puts(out, "]\n");
}

static void append_steps(struct buf *out, const cJSON *result)
{
    const cJSON *planned = cJSON_GetArrayItem(json_get(json_get(result, "plan"), "steps"), 0);
    const cJSON *step;
    cJSON_ArrayForEach(step, json_get(result, "steps")) {
        append_section(out, "step", json_text(step, "name", "?"));
        append_line(out, "", "outcome", describe_outcome(step));
        append_fields(out, step, (const char *const[]){"probe", "reason", "rows", NULL});
        append_fields(out, planned, (const char *const[]){"clean_env", NULL});
        append_members(out, "env.", json_get(planned, "env"));
        planned = planned ? planned->next : NULL;
    }
}

static void append_worker(struct buf *out, const cJSON *worker)
{
    append_section(out, "host", json_text(worker, "host", "?"));
    struct buf ranks = {0};
    describe_ranks(&ranks, json_get(worker, "ranks"));
    append_line(out, "", "ranks", buf_text(&ranks));
    buf_free(&ranks);
    append_fields(out, worker, (const char *const[]){"kernel", "driver", "cuda", NULL});
    append_members(out, "nccl.", json_get(worker, "nccl"));
    append_members(out, "env.", json_get(worker, "settings"));
    int index = 0;
    const cJSON *device;
    cJSON_ArrayForEach(device, json_get(worker, "devices")) {
        char *prefix = xasprintf("device%d.", index++);
        append_members(out, prefix, device);
        free(prefix);
    }
}

void manifest_render(struct buf *out, const cJSON *result)
{
    append_fields(out, result,
                  (const char *const[]){"run", "verdict", "reason", "started", "ended", "backend",
                                        "world_size", "tested", "untested", "exclude", "command",
                                        NULL});
    append_value(out, "", "plan", json_get(json_get(result, "plan"), "name"));
    append_value(out, "", "pgstore_version", json_get(result, "version"));
    const cJSON *item;
    cJSON_ArrayForEach(item, json_get(result, "injected"))
        append_value(out, "injected.", json_text(item, "host", "?"), json_get(item, "fault"));
    append_steps(out, result);
    cJSON_ArrayForEach(item, json_get(result, "inventory"))
        append_worker(out, item);
}
