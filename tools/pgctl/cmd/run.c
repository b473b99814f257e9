#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/run/run_client.h"

int run_command(int argc, char **argv)
{
    struct run_client_options options = run_client_options_default();
    const struct command_line line = {
        .usage = "pgctl run [PLAN] [OPTION]...",
        .summary = "Runs a plan of tests, and gives the verdict. PLAN is a file, a built-in plan "
                   "or a single probe; the default is check. With --local, --hosts or --launcher, "
                   "pgctl starts the workers and a private daemon itself. Otherwise it uses the "
                   "workers that are connected to a running pgstored.",
        .groups = (const struct option_group[]){RUN_CLIENT_OPTION_GROUPS(&options), {0}},
        .max_operands = 1,
        .epilogue = "Exit status: 0 pass or warn, 1 fail, 2 bad usage or input, 3 inconclusive.",
    };
    struct strings operands = {0};
    int status;
    if (cli_parse_result(&line, argc, argv, &operands, &status)) {
        struct error err;
        struct plan_overrides overrides = run_client_overrides(&options);
        struct plan *plan = plan_load(operands.count ? operands.at[0] : "check", &overrides, &err);
        status = plan ? run_client_execute(&options, plan, argv, NULL)
                      : cli_fail_result(EXIT_USAGE, &err, options.json);
        plan_destroy(plan);
    }
    strings_free(&operands);
    run_client_options_free(&options);
    return status;
}
