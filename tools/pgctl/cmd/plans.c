#include <unistd.h>

#include "proto/plan/plan.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/table.h"

static int list_plans(struct error *err)
{
    struct grid grid = {0};
    grid_add_column(&grid, "plan", NULL, false);
    grid_add_column(&grid, "description", NULL, false);
    int status = 0;
    for (const struct builtin_plan *builtin = builtin_plans; builtin->name; builtin++) {
        /* From its text, because a file of the same name would come first for plan_load. */
        cJSON *source = json_parse_relaxed(builtin->text, strlen(builtin->text), err);
        if (!source)
            status = error_wrap(err, "plan %s", builtin->name);
        grid_add(&grid, builtin->name);
        grid_add(&grid, json_text(source, "description", ""));
        cJSON_Delete(source);
    }
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    table_draw_facts(&terminal, &grid, 0);
    cli_print(&terminal.text);
    grid_free(&grid);
    return status;
}

static int print_plan(const char *name, struct error *err)
{
    struct plan *plan = plan_load(name, NULL, err);
    if (!plan)
        return -1;
    cJSON *document = plan_to_json(plan);
    cli_print_json(document);
    cJSON_Delete(document);
    plan_destroy(plan);
    return 0;
}

int plans_command(int argc, char **argv)
{
    const struct command_line line = {
        .usage = "pgctl plans [PLAN]",
        .summary =
            "Lists the built-in plans. Given a plan, a probe or a file, checks it and prints "
            "it with every default spelled out, ready to be edited.",
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct error err;
    if ((operands.count ? print_plan(operands.at[0], &err) : list_plans(&err)) < 0)
        status = cli_fail(EXIT_USAGE, &err);
    strings_free(&operands);
    return status;
}
