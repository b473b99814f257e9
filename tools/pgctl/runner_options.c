#include "tools/pgctl/runner.h"

#include "proto/util/clock.h"

#define FIELD(name) .offset = offsetof(struct runner_options, name)

const struct option_spec runner_option_specs[] = {
    {"set", .kind = OPTION_TEXTS, FIELD(assignments), .argument = "STEP.PARAM=VALUE",
     .help = "change a parameter, or with STEP.env.NAME=VALUE, an NCCL variable"},
    {"expect", .kind = OPTION_TEXT, FIELD(expect), .argument = "WHO",
     .help = "a host list, @FILE, or a count of ranks to wait for"},
    {"wait", .kind = OPTION_DURATION, FIELD(wait), .argument = "TIME",
     .help = "how long to wait for workers (default: 60s)"},
    {"timeout", .kind = OPTION_DURATION, FIELD(timeout), .argument = "TIME",
     .help = "how long a task may go without progress"},
    {"reconnect", .kind = OPTION_DURATION, FIELD(reconnect), .argument = "TIME",
     .help = "how long to wait for a lost daemon to return (default: 2m)"},
    {"baseline", .kind = OPTION_TEXT, FIELD(baseline), .argument = "RUN|DIR",
     .help = "fail if slower than that run"},
    {"allow-busy", .kind = OPTION_FLAG, FIELD(allow_busy),
     .help = "also test GPUs that another job is using"},
    {"strict", .kind = OPTION_FLAG, FIELD(strict), .help = "exit with 1 on a warning or a skip"},
    {"out", .kind = OPTION_TEXT, FIELD(out), .argument = "DIR",
     .help = "save the result, the report, CSV files and logs there"},
    {"json", .kind = OPTION_FLAG, FIELD(json), .help = "print the result as JSON"},
    {"quiet", .kind = OPTION_FLAG, FIELD(quiet), .help = "show no progress"},
    {0},
};

struct runner_options runner_options_default(void)
{
    return (struct runner_options){.wait = SECONDS(60), .reconnect = SECONDS(120)};
}

void runner_options_free(struct runner_options *options)
{
    strings_free(&options->assignments);
}

struct plan_overrides runner_overrides(const struct runner_options *options)
{
    return (struct plan_overrides){options->assignments.at, options->assignments.count,
                                   options->timeout};
}
