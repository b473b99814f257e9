#include <signal.h>

#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/save/recovery.h"

static const struct option_spec specs[] = {
    {"out", .kind = OPTION_TEXT, .argument = "DIR",
     .help = "where to save it (default: " RESULTS_FOLDER "/RUN)"},
    {0},
};

static int recover(const char *state, const char *out_path)
{
    struct error err;
    if (!state && out_path) {
        error_set(&err, "--out takes one run: name its STATE");
        return cli_fail(EXIT_USAGE, &err);
    }
    if (!state)
        return recovery_save_abandoned() == 0 ? EXIT_PASS : EXIT_INCONCLUSIVE;
    struct out_dir *out = out_path ? out_dir_open(out_path, &err) : NULL;
    int status = out_path && !out ? EXIT_USAGE : recovery_save(state, out, &err);
    out_dir_close(out);
    return status == 0 ? EXIT_PASS : cli_fail(status, &err);
}

int recover_command(int argc, char **argv)
{
    const char *out = NULL;
    const struct command_line line = {
        .usage = "pgctl recover [STATE] [OPTION]...",
        .summary = "Saves a run with --local, --hosts or --launcher whose pgctl died or could not "
                   "save it. STATE is the folder that its private daemon left behind, which is "
                   "then removed. The default is every such folder in TMPDIR.",
        .groups = (const struct option_group[]){{NULL, specs, &out}, {0}},
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    /* Whoever read the output of the pgctl that died may be gone too. */
    signal(SIGPIPE, SIG_IGN);
    if (cli_parse(&line, argc, argv, &operands, &status))
        status = recover(cli_operand(&operands, 0), out);
    strings_free(&operands);
    return status;
}
