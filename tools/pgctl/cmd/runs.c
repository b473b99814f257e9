#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/client.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/lookup/history.h"
#include "tools/pgctl/output/table.h"

struct runs_options {
    struct history_filter filter;
    const char *hosts;
    bool json;
    struct client_options client;
};

#define FIELD(name) .offset = offsetof(struct runs_options, name)
static const struct option_spec specs[] = {
    {"host", .kind = OPTION_TEXT, FIELD(hosts), .argument = "HOSTLIST", .once = true,
     .help = "list only the runs that included these hosts, and the findings about them"},
    {"gpu", .kind = OPTION_TEXT, FIELD(filter.gpu), .argument = "UUID", .once = true,
     .help = "the same for a GPU"},
    {"limit", .kind = OPTION_INT, FIELD(filter.limit), .argument = "N", .min = 1,
     .help = "list at most N runs (default: 20)"},
    {"json", .kind = OPTION_FLAG, FIELD(json), .help = "print them as JSON"},
    {0},
};

static void add_run(struct grid *grid, const cJSON *summary)
{
    struct result result = result_from_json(summary);
    const char *run = known_or(result.run, "?"), *folder = json_text(summary, "folder", "");
    grid_add(grid, run);
    grid_add(grid, streq(result.pool, "default") ? "" : known_or(result.pool, ""));
    grid_add(grid, known_or(result.job, json_text(summary, "plan", "")));
    struct buf verdict = {0};
    buf_printf(&verdict, "%s%s", describe_outcome(&result),
               json_flag(summary, "drill") ? " (drill)" : "");
    grid_take(grid, &verdict);
    grid_add(grid, known_or(result.backend, ""));
    grid_add_count(grid, result.world_size);
    grid_add(grid, strstr(folder, run) ? "" : folder);
    struct buf findings = {0};
    describe_findings(&findings, &result.findings);
    grid_take(grid, &findings);
    result_free(&result);
}

static void print_runs(const cJSON *runs)
{
    static const char *const columns[] = {"run",     "pool",  "plan",   "verdict",
                                          "backend", "ranks", "folder", "findings"};
    struct grid grid = {0};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        grid_add_column(&grid, columns[i], NULL, streq(columns[i], "ranks"));
    const cJSON *summary;
    cJSON_ArrayForEach(summary, runs) {
        add_run(&grid, summary);
        if (json_text(summary, "job", NULL))
            grid.columns[2].name = "plan or job";
    }
    grid_drop_empty_columns(&grid);
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    table_draw(&terminal, &grid, GRID_WHOLE);
    cli_print(&terminal.text);
    grid_free(&grid);
}

static cJSON *ask_for_page(const struct runs_options *options, int limit, const cJSON *before,
                           int *status)
{
    cJSON *request = json_object();
    json_add_text(request, "type", "runs");
    json_add_integer(request, "limit", limit);
    if (before)
        json_add(request, "before", json_copy(before));
    struct strings hosts = {0};
    hostlist_names(&options->filter.hosts, &hosts);
    if (hosts.count > 0)
        hostlist_to_json(request, "host", &hosts);
    strings_free(&hosts);
    if (options->filter.gpu)
        json_add_text(request, "gpu", options->filter.gpu);
    return client_ask(&options->client, request, status);
}

/* These two print their own errors. */
static cJSON *ask_daemon(const struct runs_options *options, int *status)
{
    cJSON *reply = ask_for_page(options, options->filter.limit, NULL, status);
    while (json_get(reply, "next")) {
        cJSON *earlier = reply, *runs = cJSON_DetachItemFromObjectCaseSensitive(earlier, "runs");
        reply = ask_for_page(options, options->filter.limit - cJSON_GetArraySize(runs),
                             json_get(earlier, "next"), status);
        for (cJSON *run; (run = cJSON_DetachItemFromArray(json_get(reply, "runs"), 0));)
            json_add(runs, NULL, run);
        if (reply)
            json_set(reply, "runs", runs);
        else
            cJSON_Delete(runs);
        cJSON_Delete(earlier);
    }
    /* The daemon hands out summaries as they were stored, some from before `avoid`. */
    cJSON *summary;
    cJSON_ArrayForEach(summary, json_get(reply, "runs"))
        if (cJSON_IsObject(summary) && !json_get(summary, "avoid"))
            json_add_text(summary, "avoid", json_text(summary, "exclude", ""));
    return reply;
}

static cJSON *read_folder(const struct runs_options *options, const char *folder, int *status)
{
    struct error err;
    struct history_filter filter = options->filter;
    filter.pool = options->client.pool;
    cJSON *reply = history_read(folder, &filter, &err);
    *status = reply ? EXIT_PASS : cli_fail(EXIT_USAGE, &err);
    return reply;
}

static void print_reply(const cJSON *reply, const struct runs_options *options)
{
    const cJSON *runs = json_get(reply, "runs");
    const char *near = json_text(reply, "near", NULL);
    if (options->json)
        cli_print_json(runs);
    else if (cJSON_GetArraySize(runs) > 0)
        print_runs(runs);
    if (near)
        log_info("no run found, but there are runs with %s", near);
    else if (!options->json && cJSON_GetArraySize(runs) == 0)
        log_info("no run found");
    if (cJSON_GetArraySize(runs) == options->filter.limit)
        log_info("these are the latest %d; --limit lists more, if there are any",
                 options->filter.limit);
}

static int list_runs(struct runs_options *options, const char *folder)
{
    struct error err;
    if (options->hosts &&
        hostlist_load(options->hosts, HOSTLIST_ANY_SLOTS, &options->filter.hosts, &err) < 0) {
        error_wrap(&err, "--host");
        return cli_fail(EXIT_USAGE, &err);
    }
    int status;
    cJSON *reply = folder ? read_folder(options, folder, &status) : ask_daemon(options, &status);
    if (json_get(reply, "runs"))
        print_reply(reply, options);
    cJSON_Delete(reply);
    hostlist_free(&options->filter.hosts);
    return status;
}

int runs_command(int argc, char **argv)
{
    struct runs_options options = {.filter.limit = 20};
    const struct command_line line = {
        .usage = "pgctl runs [DIR] [OPTION]...",
        .summary = "Lists runs, newest first: the daemon's, or those saved in the folders under "
                   "DIR, such as pgstore-results.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    status = list_runs(&options, operands.count ? operands.at[0] : NULL);
    strings_free(&operands);
    return status;
}
