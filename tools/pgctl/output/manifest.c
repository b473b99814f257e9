#include "tools/pgctl/output/manifest.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/report/describe.h"
#include "proto/report/injections.h"

static void append_line(struct buf *out, const char *prefix, const char *name, const char *value)
{
    char *line = xasprintf("%s%s=%s", prefix, name, value);
    text_append_printable(out, line, strlen(line));
    buf_puts(out, "\n");
    free(line);
}

static void append_text(struct buf *out, const char *name, const char *text)
{
    if (text)
        append_line(out, "", name, text);
}

static void append_hosts(struct buf *out, const char *name, const struct strings *hosts)
{
    struct buf text = {0};
    hostlist_format(&text, hosts);
    append_text(out, name, buf_text(&text));
    buf_free(&text);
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

static void append_injected(struct buf *out, const struct result *result)
{
    struct injections injections = injections_list(result);
    for (size_t i = 0; i < injections.count; i++) {
        const struct injection *injection = &injections.at[i];
        for (size_t j = 0; j < injection->hosts.count; j++)
            append_line(out, "injected.", injection->hosts.at[j], injection->fault);
        if (injection->hosts.count == 0)
            append_text(out, "injected", injection->fault);
    }
    injections_free(&injections);
}

static void append_steps(struct buf *out, const struct result *result)
{
    const cJSON *planned = cJSON_GetArrayItem(json_get(result->plan, "steps"), 0);
    RESULT_FOREACH_STEP(step, result) {
        append_section(out, "step", known_or(step->name, "?"));
        append_text(out, "outcome", describe_step_outcome(step));
        append_text(out, "probe", step->probe);
        append_text(out, "reason", step->reason);
        buf_printf(out, "rows=%lld\n", (long long)step->rows);
        if (step->sensitivity > 0)
            buf_printf(out, "sensitivity=%.3g\n", step->sensitivity);
        append_fields(out, planned, (const char *const[]){"clean_env", NULL});
        append_members(out, "plan_env.", json_get(result->plan, "env"));
        append_members(out, "env.", json_get(planned, "env"));
        planned = planned ? planned->next : NULL;
    }
}

static void append_worker(struct buf *out, const cJSON *worker)
{
    append_section(out, "host", json_text(worker, "host", "?"));
    struct ranks ranks = {0};
    ranks_from_json(&ranks, json_get(worker, "ranks"));
    buf_puts(out, "ranks=");
    ranks_format(out, &ranks);
    buf_puts(out, "\n");
    ranks_free(&ranks);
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

static void append_job(struct buf *out, const struct job_figures *watch)
{
    append_text(out, "user", watch->user);
    if (watch->exit_status >= 0)
        buf_printf(out, "exit_status=%d\n", watch->exit_status);
    buf_printf(out, "hang_after=%g\n", watch->hang_after);
}

void manifest_render(struct buf *out, const struct result *result)
{
    append_text(out, "run", result->run);
    append_text(out, "job", result->job);
    if (result->verdict != VERDICT_NONE)
        append_text(out, "verdict", verdict_names[result->verdict]);
    append_text(out, "reason", result->reason);
    append_text(out, "started", result->started);
    append_text(out, "ended", result->ended);
    append_text(out, "backend", result->backend);
    buf_printf(out, "world_size=%d\n", result->world_size);
    append_hosts(out, "tested", &result->tested);
    append_hosts(out, "untested", &result->untested);
    append_hosts(out, "exclude", &result->exclude);
    append_hosts(out, "avoid", &result->avoid);
    append_text(out, "command", result->command);
    append_value(out, "", "plan", json_get(result->plan, "name"));
    append_text(out, "pgstore_version", result->version);
    append_injected(out, result);
    if (result->watch)
        append_job(out, result->watch);
    if (!result->job)
        append_steps(out, result);
    const cJSON *worker;
    cJSON_ArrayForEach(worker, result->inventory)
        append_worker(out, worker);
}
