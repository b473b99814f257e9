#include <unistd.h>

#include "proto/plan/plan.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/table.h"

enum {
    LINE_ROOM = 76
};

static int list_plans(struct error *err)
{
    struct grid grid = {0};
    grid_begin_facts(&grid);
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

static void append_member(struct buf *out, const cJSON *member)
{
    cJSON *name = cJSON_CreateStringReference(member->string);
    json_print(out, name);
    cJSON_Delete(name);
    buf_puts(out, ": ");
    if (!streq(member->string, "steps"))
        json_print(out, member);
}

static void append_steps(struct buf *out, const cJSON *steps)
{
    buf_puts(out, "[\n");
    const cJSON *step, *member;
    cJSON_ArrayForEach(step, steps) {
        size_t line_start = out->length;
        buf_puts(out, "    {");
        cJSON_ArrayForEach(member, step) {
            struct buf text = {0};
            append_member(&text, member);
            if (member != step->child && out->length - line_start + text.length > LINE_ROOM) {
                line_start = out->length + 2;
                buf_puts(out, ",\n     ");
            } else if (member != step->child) {
                buf_puts(out, ", ");
            }
            buf_puts(out, buf_text(&text));
            buf_free(&text);
        }
        buf_puts(out, step->next ? "},\n" : "}\n");
    }
    buf_puts(out, "  ]");
}

/* Only what its author wrote, but as strict JSON, which any tool reads. */
static int print_as_written(const char *name, struct error *err)
{
    struct buf text = {0};
    bool found = plan_find_text(name, &text, err) == 0;
    cJSON *source = found ? json_parse_relaxed(buf_text(&text), text.length, err) : NULL;
    struct plan *plan = source ? plan_parse(buf_text(&text), err) : NULL;
    buf_free(&text);
    if (!plan) {
        cJSON_Delete(source);
        return found ? error_wrap(err, "%s", name) : -1;
    }
    plan_destroy(plan);
    buf_puts(&text, "{\n");
    const cJSON *member;
    cJSON_ArrayForEach(member, source) {
        buf_puts(&text, "  ");
        append_member(&text, member);
        if (streq(member->string, "steps"))
            append_steps(&text, member);
        buf_puts(&text, member->next ? ",\n" : "\n");
    }
    buf_puts(&text, "}\n");
    cli_print(&text);
    cJSON_Delete(source);
    return 0;
}

static int print_with_defaults(const char *name, struct error *err)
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
    static const struct option_spec specs[] = {
        {"defaults", .kind = OPTION_FLAG,
         .help = "include every parameter, with its default value"},
        {0},
    };
    bool defaults = false;
    const struct command_line line = {
        .usage = "pgctl plans [PLAN] [OPTION]...",
        .summary =
            "Lists the built-in plans. Given a plan, a probe or a file, checks it and prints "
            "it, ready to be edited.",
        .groups = (const struct option_group[]){{NULL, specs, &defaults}, {0}},
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct error err;
    int (*print)(const char *, struct error *) = defaults ? print_with_defaults : print_as_written;
    if ((operands.count ? print(operands.at[0], &err) : list_plans(&err)) < 0)
        status = cli_fail(EXIT_USAGE, &err);
    strings_free(&operands);
    return status;
}
