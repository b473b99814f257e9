/* pgctl bench: one collective, asked for and printed as nccl-tests does it. */
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/bench_json.h"
#include "tools/pgctl/output/summary.h"
#include "tools/pgctl/output/vary_table.h"
#include "tools/pgctl/run/bench_flags.h"
#include "tools/pgctl/run/run_client.h"

struct bench_view {
    struct run_client_options options;
    struct bench_flags flags;
    const char *json_path;
    int64_t timeout; /* -1 unless given */
    struct bench_table table;
    char **argv;
};

static const struct option_spec own_specs[] = {
    {"vary", 0, OPTION_TEXTS, offsetof(struct bench_view, flags.vary), "NAME=A,B",
     .help =
         "compare these values of an NCCL variable with its default, at 1K to 32M unless -b or -e "
         "is given; repeat it to try combinations; write a value that holds commas as [LL,Simple]"},
    {"timeout", 'T', OPTION_DURATION, offsetof(struct bench_view, timeout), "TIME",
     .help = "as --timeout below; 0 means the default, and does not turn it off"},
    {"output_file", 'J', OPTION_TEXT, offsetof(struct bench_view, json_path), "FILE",
     .help = "also write nccl-tests' JSON, with the results of each rank and each group"},
    {0},
};

static void print_progress(void *arg, const struct result *status)
{
    struct bench_view *bench = arg;
    struct buf text = {0};
    bench_table_update(&bench->table, status, &text);
    cli_print(&text);
}

/* On standard error, where the programs that read the table do not look. */
static void explain(const struct result *result)
{
    summary_log_findings(&result->findings);

    bool step_explains = result->step_count > 0 && result->steps[0].reason;
    const char *reason = step_explains ? result->steps[0].reason : result->reason;
    if (result->verdict != VERDICT_PASS)
        log_info("verdict: %s%s%s", describe_outcome(result), reason ? ": " : "",
                 known_or(reason, ""));
}

static int print_end(void *arg, const struct run_source *source, struct error *err)
{
    struct bench_view *bench = arg;
    struct buf text = {0};
    bench_table_update(&bench->table, &source->result, &text);
    bench_table_finish(&bench->table, &source->result, &text);
    if (bench->options.json) {
        buf_free(&text);
        cli_print_json(source->document);
    } else {
        cli_print(&text);
        explain(&source->result);
    }
    if (!bench->json_path)
        return 0;
    return bench_json_write(bench->json_path, &bench->table, source, err);
}

static int print_comparison(void *arg, const struct run_source *source, struct error *err)
{
    const struct bench_view *bench = arg;
    if (bench->options.json) {
        cli_print_json(source->document);
        return 0;
    }
    explain(&source->result);
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    RESULT_FOREACH_STEP(step, &source->result) {
        vary_draw_tables(&terminal, step);
        vary_draw_outcome(&terminal, step);
    }
    cli_print(&terminal.text);
    return 0;
}

static int check_comparison(void *arg, struct error *err)
{
    const struct bench_view *bench = arg;
    if (bench->json_path)
        return error_set(err, "-J does not go with --vary; use --json or --out");
    if (bench->options.baseline)
        return error_set(err, "--baseline does not go with --vary, which has its own default");
    return 0;
}

static int check_json_path(void *arg, struct error *err)
{
    const struct bench_view *bench = arg;
    if (bench->json_path && bench_json_check(bench->json_path, err) < 0)
        return error_wrap(err, "-J");
    return 0;
}

static struct plan *make_plan(const struct bench_view *bench, const char *collective,
                              struct error *err)
{
    struct plan_overrides overrides = run_client_overrides(&bench->options);
    struct plan *plan = bench_flags_plan(&bench->flags, collective, err);
    return plan ? plan_override(plan, &overrides, err) : NULL;
}

static int run(struct bench_view *bench, const char *collective)
{
    /* It is nccl-tests' default, which scripts spell out, so it is not refused. */
    if (bench->timeout == 0)
        log_warn(
            "a timeout of 0 does not turn it off: each wait has its own deadline, as without -T");
    bench->options.timeout = MAX_OF(bench->timeout, 0);
    struct error err;
    struct plan *plan = make_plan(bench, collective, &err);
    if (!plan)
        return cli_fail_result(EXIT_USAGE, &err, bench->options.json);
    struct run_client_view view = {bench, print_progress, print_end, check_json_path};
    if (bench->flags.vary.count > 0)
        view = (struct run_client_view){bench, NULL, print_comparison, check_comparison};
    else
        bench_table_init(&bench->table, plan->steps[0].params);
    int status = run_client_execute(&bench->options, plan, bench->argv, &view);
    plan_destroy(plan);
    return status;
}

int bench_command(int argc, char **argv)
{
    struct bench_view bench = {
        .options = run_client_options_default(), .timeout = -1, .argv = argv};
    bench_flags_init(&bench.flags);
    const struct option_group groups[] = {
        {"The benchmark", bench.flags.specs, &bench.flags},
        {"The benchmark", own_specs, &bench},
        RUN_CLIENT_OPTION_GROUPS(&bench.options),
        {0},
    };
    const struct command_line line = {
        .usage = "pgctl bench COLLECTIVE [OPTION]...",
        .summary = "Times and verifies one collective, with the flags and the output of "
                   "nccl-tests. COLLECTIVE is all_reduce, all_gather, reduce_scatter, broadcast, "
                   "reduce, alltoall, sendrecv, gather or scatter.",
        .groups = groups,
        .min_operands = 1,
        .max_operands = 1,
        .epilogue = "Example: pgctl bench all_reduce -b 8 -e 8G -f 2 --hosts 'gpu[01-04]'",
    };
    struct strings operands = {0};
    int status;
    if (cli_parse_result(&line, argc, argv, &operands, &status))
        status = run(&bench, operands.at[0]);
    strings_free(&operands);
    strings_free(&bench.flags.vary);
    run_client_options_free(&bench.options);
    return status;
}
