#include "tools/pgctl/cli.h"
#include "tools/pgctl/commands.h"
#include "tools/pgctl/runner.h"

int run_command(int argc, char **argv)
{
    struct runner_options options = runner_options_default();
    const struct command_line line = {
        .usage = "pgctl run [PLAN] [OPTION]...",
        .summary = "Runs a plan, and gives the verdict. PLAN is a file, a built-in plan or a "
                   "probe; the default is check. The run takes the workers connected to a daemon, "
                   "unless --local, --hosts or --launcher starts both.",
        .groups = (const struct option_group[]){RUNNER_OPTION_GROUPS(&options), {0}},
        .max_operands = 1,
        .epilogue = "Exit status: 0 pass or warn, 1 fail, 2 bad usage or input, 3 inconclusive.",
    };
    struct strings operands = {0};
    int status;
    if (cli_parse_result(&line, argc, argv, &operands, &status)) {
        struct error err;
        struct plan_overrides overrides = runner_overrides(&options);
        struct plan *plan = plan_load(operands.count ? operands.at[0] : "check", &overrides, &err);
        status = plan ? runner_run(&options, plan, argc, argv, NULL)
                      : cli_fail_result(EXIT_USAGE, &err, options.json);
        plan_destroy(plan);
    }
    strings_free(&operands);
    runner_options_free(&options);
    return status;
}
