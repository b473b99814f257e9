/* pgworker: an agent, or one of the processes that an agent starts. */
#include <sodium.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/plan/backends.h"
#include "proto/plan/hostlist.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/options.h"
#include "worker/agent/agent.h"
#include "worker/backend/backend.h"
#include "worker/inventory/collect.h"
#include "worker/monitor/kernel_log.h"
#include "worker/monitor/monitor.h"
#include "worker/rank/fault.h"
#include "worker/rank/rank.h"
#include "worker/rank/setup.h"

#define ONCE_WAIT SECONDS(600)

struct arguments {
    struct agent_config config;
    const char *server;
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
    {"once", 0, OPTION_FLAG, FIELD(config.once),
     .help = "exit after one run, with that run's exit status"},
    {"wait", 0, OPTION_DURATION, FIELD(config.wait), "TIME",
     .help = "give up after this long without a daemon or, with --once, without a run "
             "(default with --once: 10 min)"},
    {NULL},
};

static const struct option_spec rank_options[] = {
    {"ranks", 0, OPTION_INT, FIELD(config.ranks), "N", .min = 1, .max = MAX_RANKS_PER_WORKER,
     .help = "how many ranks (default: one for each visible GPU; 1 on cpu, or if a launcher starts "
             "several workers on the host)"},
    {"backend", 0, OPTION_TEXT, FIELD(config.backend), "cuda|cpu", .choices = backend_names,
     .help = "what the ranks run on (default: cuda)"},
    {"share-gpu", 0, OPTION_FLAG, FIELD(config.share_gpu), .help = "let ranks share a GPU"},
    {"nccl", 0, OPTION_TEXT, FIELD(config.nccl), "PATH",
     .help = "the NCCL library (default: the Python or conda environment's, else the system's)"},
    {"kernel-log", 0, OPTION_TEXT, FIELD(config.kernel_log), "FILE", "PGSTORE_KERNEL_LOG",
     .help = "where to read the GPUs' Xids, or /dev/null for nowhere (default: /dev/kmsg)"},
    {"inject", 0, OPTION_TEXT, FIELD(config.inject), "FAULT",
     .help = "rehearse a fault: corrupt, skip, mismatch, delay, crash, slow-start=TIME, "
             "hang-unless=VARIABLE, wrong-product, always-wrong, bad-word or slow-gpu, with "
             "options as in corrupt:rank=1,every=200"},
    {NULL},
};

static const struct role {
    const char *argument, *process_name;
    int (*main)(void);
} roles[] = {
    {ROLE_RANK, "pgworker-rank", rank_main},
    {ROLE_INVENTORY, "pgworker-facts", inventory_main},
    {ROLE_MONITOR, "pgworker-gpus", monitor_main},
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

static int complete_config(struct arguments *arguments, struct error *err)
{
    struct agent_config *config = &arguments->config;
    if (address_parse(arguments->server, DEFAULT_PORT, &config->server, err) < 0)
        return error_wrap(err, "--server");
    if (config->server.port == 0)
        return error_set(err, "--server: no daemon listens on port 0");
    if (choose_name(arguments, err) < 0 || launcher_detect(&config->launcher, err) < 0)
        return -1;
    if (!config->ranks && (!backend_on_gpus(config->backend) || config->launcher.local_size > 1))
        config->ranks = 1;
    if (config->kernel_log && kernel_log_check(config->kernel_log, err) < 0)
        return error_wrap(err, "--kernel-log");
    if (config->once && !config->wait)
        config->wait = ONCE_WAIT;
    return config->inject ? check_fault(config, err) : 0;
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

static void print_backends(void)
{
    fputs("backends:", stdout);
    struct error not_built;
    for (const char *const *name = backend_names; *name; name++)
        if (backend_find(*name, &not_built))
            printf(" %s", *name);
    puts("");
}

static int agent_main(int argc, char **argv)
{
    struct arguments arguments = {
        .config = {.pool = "default", .backend = backend_names[0]},
        .server = "localhost",
    };
    const struct option_group groups[] = {
        {"Joining", joining_options, &arguments},
        {"Ranks", rank_options, &arguments},
        {NULL},
    };
    const struct command_line line = {
        .usage = "pgworker [OPTION]...",
        .summary = "Offer this host's GPUs to a pgstored, and run the probes that it assigns.",
        .groups = groups,
        .print_features = print_backends,
    };
    struct error err;
    log_init("pgworker", false);
    enum options_result parsed = options_parse(&line, argc, argv, NULL, &err);
    if (parsed == OPTIONS_ANSWERED)
        return EXIT_PASS;
    if (parsed == OPTIONS_BAD || complete_config(&arguments, &err) < 0) {
        log_error("%s", err.text);
        return EXIT_USAGE;
    }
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
