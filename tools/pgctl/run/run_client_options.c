#include "tools/pgctl/run/run_client.h"

#include "proto/util/clock.h"

#define FIELD(name) .offset = offsetof(struct run_client_options, name)

const struct option_spec run_client_option_specs[] = {
    {"set", .kind = OPTION_TEXTS, FIELD(assignments), .argument = "STEP.PARAM=VALUE",
     .help = "change a parameter, or with STEP.env.NAME=VALUE, an NCCL variable"},
    {"expect", .kind = OPTION_TEXT, FIELD(expect), .argument = "WHO", .once = true,
     .help = "a host list, @FILE, or a count of ranks to wait for"},
    {"wait", .kind = OPTION_DURATION, FIELD(wait), .argument = "TIME",
     .help = "how long to wait for workers (default: until none has come for 60s)"},
    {"timeout", .kind = OPTION_DURATION, FIELD(timeout), .argument = "TIME", .positive = true,
     .help = "the longest wait without progress (default: derived for each)"},
    {"reconnect", .kind = OPTION_DURATION, FIELD(reconnect), .argument = "TIME",
     .help = "how long to wait for a lost daemon to return (default: 2m)"},
    {"baseline", .kind = OPTION_TEXT, FIELD(baseline), .argument = "RUN|DIR",
     .help = "fail if slower than that run"},
    {"topology", .kind = OPTION_TEXT, FIELD(topology), .argument = "FILE", .once = true,
     .help = "the switches, as Slurm or ibnetdiscover lists them, or none"},
    {"allow-busy", .kind = OPTION_FLAG, FIELD(allow_busy),
     .help = "also test GPUs that another job is using"},
    {"strict", .kind = OPTION_FLAG, FIELD(strict), .help = "exit with 1 on a warning or a skip"},
    {"out", .kind = OPTION_TEXT, FIELD(out), .argument = "DIR",
     .help = "save the result, the report, CSV files and logs there"},
    {"no-save", .kind = OPTION_FLAG, FIELD(no_save), .help = "leave no files of a launched run"},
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
