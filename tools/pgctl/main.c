/* pgctl: starts runs, and shows what the daemon knows. */
#include <errno.h>
#include <stdio.h>

#include "proto/util/error.h"
#include "proto/util/log.h"
#include "proto/util/version.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/launch/relay.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"run", run_command, "run a plan of tests, and give the verdict"},
    {"bench", bench_command, "time a collective, with nccl-tests' flags and table"},
    {"watch", watch_command, "run a job, and name the rank behind a hang or a slowdown"},
    {"gate", gate_command, "check a Slurm job's GPUs, and requeue it without bad nodes"},
    {"hook", hook_command, "check a free Slurm node, and drain it if it is faulty"},
    {"status", status_command, "show workers, progress, measurements and findings"},
    {"results", results_command, "print a run's tables"},
    {"report", report_command, "write a run as one HTML page"},
    {"compare", compare_command, "compare a run with an earlier one"},
    {"hosts", hosts_command, "say which hosts are bad now, why, and since when"},
    {"runs", runs_command, "list runs, or the history of a host or GPU"},
    {"cancel", cancel_command, "stop a run"},
    {"recover", recover_command, "save a run that pgctl left unsaved when it died"},
    {"prune", prune_command, "delete old runs"},
    {"store", store_command, "inspect or change the key-value store"},
    {"probes", probes_command, "list the probes, or describe one"},
    {"plans", plans_command, "list the built-in plans, or print one"},
    {"topology", topology_command, "check a topology file, and show its switches"},
    {0},
};

static void print_help(FILE *out)
{
    fputs("Usage: pgctl COMMAND [OPTION]...\n"
          "Tests a cluster's GPUs and collectives, and names the part at fault.\n\nCommands:\n",
          out);
    for (const struct command *command = commands; command->name; command++)
        fprintf(out, "  %-9s %s\n", command->name, command->summary);
    fputs("\n`pgctl COMMAND --help` describes each. To test this machine: pgctl run --local\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    for (const struct command *command = commands; command->name; command++)
        if (streq(argv[0], command->name))
            return command->run(argc, argv);
    struct error err;
    if (argv[0][0] == '-')
        error_set(&err, "the command comes first, as in: pgctl status %s ...", argv[0]);
    else
        error_unknown(&err, "command", argv[0], commands, sizeof *commands);
    return cli_fail(EXIT_USAGE, &err);
}

static int answer(int argc, char **argv)
{
    if (argc == 0) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (argc == 2 && (streq(argv[0], RELAY_FOR_RUN) || streq(argv[0], RELAY_FOR_JOB)))
        return relay_main(streq(argv[0], RELAY_FOR_JOB), argv[1]);
    if (streq(argv[0], "--version")) {
        version_print("pgctl");
        return EXIT_PASS;
    }
    if (!streq(argv[0], "help") && !streq(argv[0], "--help") && !streq(argv[0], "-h"))
        return dispatch(argc, argv);
    if (argc > 1)
        return dispatch(2, (char *[]){argv[1], "--help", NULL});
    print_help(stdout);
    return EXIT_PASS;
}

int main(int argc, char **argv)
{
    log_init("pgctl", false);
    int status = answer(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_error("cannot write to standard output: %s", strerror(errno));
        return status == EXIT_PASS ? EXIT_INCONCLUSIVE : status;
    }
    return status;
}
