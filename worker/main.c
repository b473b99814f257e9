/* pgworker: an agent, a wrapper, or one of the processes that those start. */
#include <sodium.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/board/job_name.h"
#include "proto/model/job_report.h"
#include "proto/plan/backends.h"
#include "proto/plan/hostlist.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/options.h"
#include "proto/util/processes.h"
#include "worker/agent/agent.h"
#include "worker/backend/backend.h"
#include "worker/inventory/collect.h"
#include "worker/monitor/kernel_log.h"
#include "worker/monitor/monitor.h"
#include "worker/rank/fault.h"
#include "worker/rank/rank.h"
#include "worker/rank/setup.h"
#include "worker/watch/watcher.h"
#include "worker/watch/wrapper.h"

#define ONCE_WAIT SECONDS(600)

struct arguments {
    struct agent_config config;
    struct wrapper_config wrapper;
    const char *server, *on_hang;
    char job[BOARD_NAME_SIZE];
    char hostname[HOST_NAME_SIZE];
};

#define FIELD(name) offsetof(struct arguments, name)

static const struct option_spec joining_options[] = {
    {"server", 0, OPTION_TEXT, FIELD(server), "HOST[:PORT]", "PGSTORE_SERVER",
     .help = "the daemon (default: localhost:29450)"},
    {"key-file", 0, OPTION_TEXT, FIELD(config.key_file), "FILE", "PGSTORE_KEY_FILE",
     .help = "the shared key, or - for one line of standard input"},
    {"pool", 0, OPTION_TEXT, FIELD(config.pool), "NAME", "PGSTORE_POOL",
     .help = "the pool to join (default: default)"},
    {"name", 0, OPTION_TEXT, FIELD(config.name), "NAME",
     .help = "this host's name (default: Slurm's, else the hostname)"},
    {"kernel-log", 0, OPTION_TEXT, FIELD(config.kernel_log), "FILE", "PGSTORE_KERNEL_LOG",
     .help = "where to read the GPUs' Xids, or /dev/null for nowhere (default: /dev/kmsg)"},
    {NULL},
};

static const struct option_spec serving_options[] = {
    {"once", 0, OPTION_FLAG, FIELD(config.once),
     .help = "exit after one run, with that run's exit status"},
    {"wait", 0, OPTION_DURATION, FIELD(config.wait), "TIME",
     .help = "give up after this long without a daemon or, with --once, without a run "
             "(default with --once: 10 min)"},
    {"no-watch", 0, OPTION_FLAG, FIELD(config.no_watch),
     .help = "do not watch the jobs on this host that load the plug-in"},
    {"ranks", 0, OPTION_INT, FIELD(config.ranks), "N", .min = 1, .max = MAX_RANKS_PER_WORKER,
     .help = "how many ranks (default: one for each visible GPU; 1 if a launcher starts several "
             "workers on the host; on cpu, 1 or as many as Slurm gave it GPUs)"},
    {"backend", 0, OPTION_TEXT, FIELD(config.backend), "cuda|cpu", .choices = backend_names,
     .help = "what the ranks run on (default: cuda)"},
    {"share-gpu", 0, OPTION_FLAG, FIELD(config.share_gpu), .help = "let ranks share a GPU"},
    {"nccl", 0, OPTION_TEXT, FIELD(config.nccl), "PATH",
     .help = "the NCCL library (default: the Python or conda environment's, else the system's)"},
    {"inject", 0, OPTION_TEXT, FIELD(config.inject), "FAULT", .once = true,
     .help = "rehearse a fault: corrupt, skip, mismatch, delay, crash, slow-start=TIME, "
             "hang-unless=VARIABLE, wrong-product, always-wrong, bad-word or slow-gpu, with "
             "options as in corrupt:rank=1,every=200"},
    {NULL},
};

static const char *const hang_actions[] = {"report", "stop", NULL};

static const struct option_spec wrapping_options[] = {
    {"job", 0, OPTION_TEXT, FIELD(wrapper.job), "NAME",
     .help = "the job's name, the same on all its hosts (default: by the launcher's variables, "
             "else HOST-PID)"},
    {"hang-after", 0, OPTION_DURATION, FIELD(wrapper.hang_after), "TIME", .positive = true,
     .help = "how long a wait takes to count as a hang (default: learnt, at least 60 s)"},
    {"on-hang", 0, OPTION_TEXT, FIELD(on_hang), "report|stop", .choices = hang_actions,
     .help =
         "stop: once the evidence is stored, end the command and exit with 1 (default: report)"},
    {"quiet", 0, OPTION_FLAG, FIELD(wrapper.quiet), .help = "do not print findings as they come"},
    {NULL},
};

static const struct role {
    const char *argument, *process_name;
    int (*main)(void);
} roles[] = {
    {ROLE_RANK, RANK_PROCESS, rank_main},
    {ROLE_INVENTORY, "pgworker-facts", inventory_main},
    {ROLE_MONITOR, "pgworker-gpus", monitor_main},
    {ROLE_WATCHER, "pgworker-jobs", watcher_main},
};

static int choose_name(struct arguments *arguments, struct error *err)
{
    struct agent_config *config = &arguments->config;
    const char *source = "--name", *slurm_name = getenv("SLURMD_NODENAME");
    if (!config->name && slurm_name && *slurm_name) {
        config->name = slurm_name;
        source = "SLURMD_NODENAME";
    } else if (!config->name) {
        gethostname(arguments->hostname, sizeof arguments->hostname - 1);
        config->name = arguments->hostname;
        source = "the hostname (choose another with --name)";
    }
    return hostlist_check_name(config->name, err) < 0 ? error_wrap(err, "%s", source) : 0;
}

static int check_fault(struct agent_config *config, struct error *err)
{
    struct fault fault;
    if (fault_parse(config->inject, &fault, err) < 0)
        return error_wrap(err, "--inject");
    if (config->ranks && fault.local >= config->ranks)
        return error_set(err, "--inject: local=%d, but this worker's ranks are 0 to %d",
                         fault.local, config->ranks - 1);
    config->inject_runs = fault.runs;
    return 0;
}

static int complete_joining(struct arguments *arguments, struct error *err)
{
    struct agent_config *config = &arguments->config;
    if (address_parse(arguments->server, DEFAULT_PORT, &config->server, err) < 0)
        return error_wrap(err, "--server");
    if (config->server.port == 0)
        return error_set(err, "--server: no daemon listens on port 0");
    if (config->kernel_log && kernel_log_check(config->kernel_log, err) < 0)
        return error_wrap(err, "--kernel-log");
    return choose_name(arguments, err);
}

static int complete_serving(struct agent_config *config, struct error *err)
{
    if (launcher_detect(&config->launcher, err) < 0)
        return -1;
    config->ranks_given = config->ranks > 0;
    if (!config->ranks && config->launcher.local_size > 1)
        config->ranks = 1;
    if (!config->ranks && !backend_on_gpus(config->backend))
        config->ranks = MAX_OF(config->launcher.slurm_gpus, 1);
    config->yields_to_slurm = !config->once && !getenv("SLURM_JOB_ID");
    if (config->once && !config->wait)
        config->wait = ONCE_WAIT;
    return config->inject ? check_fault(config, err) : 0;
}

/* What is odd about the launcher's variables is no reason not to run the command. */
static int complete_wrapping(struct arguments *arguments, struct error *err)
{
    struct wrapper_config *wrapper = &arguments->wrapper;
    if (!*wrapper->command)
        return error_set(err, "a command must follow --");
    wrapper->stops = streq(arguments->on_hang, "stop");
    if (launcher_detect(&arguments->config.launcher, err) < 0)
        arguments->config.launcher = (struct launcher_info){0};
    if (wrapper->job)
        return job_check_name(wrapper->job, err) < 0 ? error_wrap(err, "--job") : 0;
    wrapper->job = arguments->job;
    board_job_name(arguments->job);
    if (job_check_name(wrapper->job, err) < 0)
        snprintf(arguments->job, sizeof arguments->job, "%.50s-%d", arguments->config.name,
                 (int)getpid());
    return 0;
}

static int refuse_options(const struct option_spec *specs, char *const *argv, int argc,
                          const char *why, struct error *err)
{
    for (const struct option_spec *spec = specs; spec->name; spec++)
        for (int i = 1; i < argc; i++)
            if (starts_with(argv[i], "--") && starts_with(argv[i] + 2, spec->name))
                return error_set(err, "--%s %s", spec->name, why);
    return 0;
}

/* `argc` counts the arguments before any command. */
static int complete(struct arguments *arguments, int argc, char *const *argv, struct error *err)
{
    bool wraps = arguments->wrapper.command != NULL;
    if (refuse_options(wraps ? serving_options : wrapping_options, argv, argc,
                       wraps ? "is for a worker that serves runs, and not for one with a command"
                             : "needs a command to watch: pgworker [OPTION]... -- COMMAND...",
                       err) < 0 ||
        complete_joining(arguments, err) < 0)
        return -1;
    return wraps ? complete_wrapping(arguments, err) : complete_serving(&arguments->config, err);
}

static void announce(const struct agent_config *config)
{
    const struct launcher_info *launcher = &config->launcher;
    if (launcher->name && launcher->size)
        log_info("using %s's variables: worker %d of %d, and %d of %d on this host", launcher->name,
                 launcher->rank, launcher->size, launcher->local_rank, launcher->local_size);
    else if (launcher->name)
        log_info("using %s's variables: worker %d", launcher->name, launcher->rank);
    if (config->inject)
        log_warn("rehearsing a fault: %s", config->inject);
}

static int agent_main(int argc, char **argv)
{
    struct arguments arguments = {
        .config = {.pool = "default", .backend = backend_names[0]},
        .server = "localhost",
    };
    const struct option_group groups[] = {
        {"Joining", joining_options, &arguments},
        {"Serving runs", serving_options, &arguments},
        {"Watching a command", wrapping_options, &arguments},
        {NULL},
    };
    const struct command_line line = {
        .usage = "pgworker [OPTION]... [-- COMMAND...]",
        .summary =
            "Offer this host's GPUs to a pgstored, and run the probes that it assigns. With a "
            "command, run that instead, and have its NCCL calls watched.",
        .groups = groups,
    };
    struct error err;
    log_init("pgworker", false);
    int options = 1;
    while (options < argc && !streq(argv[options], "--"))
        options++;
    arguments.wrapper =
        (struct wrapper_config){&arguments.config, .arguments = argv,
                                .command = options < argc ? argv + options + 1 : NULL};
    enum options_result parsed = options_parse(&line, options, argv, NULL, &err);
    if (parsed == OPTIONS_ANSWERED)
        return EXIT_PASS;
    if (parsed == OPTIONS_BAD || complete(&arguments, options, argv, &err) < 0) {
        log_error("%s", err.text);
        return EXIT_USAGE;
    }
    if (arguments.wrapper.command)
        return wrapper_run(&arguments.wrapper);
    log_init("pgworker", true);
    announce(&arguments.config);
    return agent_run(&arguments.config, !backend_find(arguments.config.backend, &err));
}

int main(int argc, char **argv)
{
    if (sodium_init() < 0)
        return EXIT_FAIL;
    for (const struct role *role = roles; argc == 2 && role < roles + COUNT_OF(roles); role++)
        if (streq(argv[1], role->argument)) {
            prctl(PR_SET_NAME, role->process_name);
            log_init(role->process_name, true);
            return role->main();
        }
    return agent_main(argc, argv);
}
