#include "tools/pgctl/run/run_client.h"

#include "proto/util/clock.h"

#define FIELD(name) .offset = offsetof(struct run_client_options, name)

const struct option_spec run_client_option_specs[] = {
    {"set", .kind = OPTION_TEXTS, FIELD(assignments), .argument = "STEP.PARAM=VALUE",
     .help = "change a step's parameter; STEP.env.NAME=VALUE sets an NCCL variable for the step"},
    {"expect", .kind = OPTION_TEXT, FIELD(expect), .argument = "WHO", .once = true,
     .help = "the workers to wait for: a host list, @FILE, or a number of ranks"},
    {"wait", .kind = OPTION_DURATION, FIELD(wait), .argument = "TIME",
     .help = "how long to wait for workers (default: until no new one has joined for 60s)"},
    {"timeout", .kind = OPTION_DURATION, FIELD(timeout), .argument = "TIME", .positive = true,
     .help =
         "how long a step may make no progress (default: set by how long the work should take)"},
    {"reconnect", .kind = OPTION_DURATION, FIELD(reconnect), .argument = "TIME",
     .help = "how long to wait for a lost daemon to return (default: 2m)"},
    {"baseline", .kind = OPTION_TEXT, FIELD(baseline), .argument = "RUN|DIR",
     .help = "fail if this run is slower than that earlier one"},
    {"topology", .kind = OPTION_TEXT, FIELD(topology), .argument = "FILE", .once = true,
     .help = "the switches, as Slurm or ibnetdiscover lists them; the word none uses no topology"},
    {"allow-busy", .kind = OPTION_FLAG, FIELD(allow_busy),
     .help = "also test GPUs that another job is using"},
    {"strict", .kind = OPTION_FLAG, FIELD(strict),
     .help = "exit with 1 on a warning or a skipped step"},
    {"out", .kind = OPTION_TEXT, FIELD(out), .argument = "DIR",
     .help = "save the result, the report, CSV files and logs there"},
    {"no-save", .kind = OPTION_FLAG, FIELD(no_save),
     .help = "save no files of a run with --local, --hosts or --launcher"},
    {"json", .kind = OPTION_FLAG, FIELD(json), .help = "print the result as JSON"},
    {"quiet", .kind = OPTION_FLAG, FIELD(quiet), .help = "show no progress, and no tables"},
    {"verbose", 'v', OPTION_FLAG, FIELD(verbose),
     .help = "print every table and finding, and log each step"},
    {0},
};

struct run_client_options run_client_options_default(void)
{
    return (struct run_client_options){.wait = LAUNCH_NO_WAIT_GIVEN, .reconnect = SECONDS(120)};
}

void run_client_options_free(struct run_client_options *options)
{
    strings_free(&options->assignments);
    strings_free(&options->launch.variables);
}

struct plan_overrides run_client_overrides(const struct run_client_options *options)
{
    return (struct plan_overrides){options->assignments.at, options->assignments.count,
                                   options->timeout};
}
