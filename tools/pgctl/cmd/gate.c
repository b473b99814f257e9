/* Checks the Slurm job that pgctl runs in, and requeues it if other nodes would do better. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/model/verdict.h"
#include "proto/plan/hostlist.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/cmd/gate.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/launch/child.h"
#include "tools/pgctl/run/recorded_run.h"
#include "tools/pgctl/slurm/command.h"
#include "tools/pgctl/slurm/requeue.h"
#include "tools/pgctl/slurm/srun.h"

static const int64_t SLURM_PATIENCE = SECONDS(120);
/* The allocation stands idle meanwhile, and a private daemon can do the same check. */
static const int64_t RECONNECT = SECONDS(15);

struct gate {
    int requeues;
    struct strings also_avoid; /* a host list for each --avoid */
    bool after_hang;
    struct run_client_options run;

    struct plan *plan;
    struct slurm_job job;
    struct strings nodes; /* that are checked */
    struct strings avoid;
    bool keeps_failure;
};

#define FIELD(name) .offset = offsetof(struct gate, name)
static const struct option_spec specs[] = {
    {"requeues", .kind = OPTION_INT, FIELD(requeues), .argument = "N",
     .variable = "PGSTORE_REQUEUES",
     .help = "do not requeue a job that has been restarted N times already (default: 3)"},
    {"avoid", .kind = OPTION_TEXTS, FIELD(also_avoid), .argument = "HOSTLIST",
     .help = "avoid these nodes, whatever the check finds; may be repeated"},
    {"after-hang", .kind = OPTION_FLAG, FIELD(after_hang),
     .help = "the job's program has hung, so exit with 1 unless the job is requeued"},
    {0},
};

static int check_options(const struct gate *gate, struct error *err)
{
    const struct run_client_options *run = &gate->run;
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    if (run->launch.local || run->launch.hosts)
        return error_set(err,
                         "the gate checks the job's own nodes, and so takes no --local or --hosts");
    if (!getenv("SLURM_JOB_ID"))
        return error_set(err, "the gate is for a batch script or salloc, and SLURM_JOB_ID is not "
                              "set; elsewhere use pgctl run");
    if (tasks && !streq(tasks, "1"))
        return error_set(err, "the gate starts a step of its own, so run it without srun");
    return 0;
}

/* The check is the same without these, so they are no reason to lose a job's place in the queue. */
static void ignore_needless_options(struct run_client_options *run)
{
    if (run->expect)
        log_warn("--expect is ignored, as the gate checks the job's own nodes");
    if (run->launch.launcher && !slurm_after_srun(run->launch.launcher)) {
        log_warn("--launcher is ignored, as the gate's must be srun, with any flags of your own");
        run->launch.launcher = NULL;
    }
}

static bool is_node_of(const struct slurm_job *job, const char *name)
{
    for (size_t i = 0; i < job->component_count; i++)
        if (strings_contain(&job->components[i].nodes, name))
            return true;
    return false;
}

/* Slurm refuses a whole list for one name that it does not know. */
static void avoid_node(struct gate *gate, const char *name)
{
    if (!is_node_of(&gate->job, name))
        log_warn("%s is no node of this job, and cannot be avoided", name);
    else if (!strings_contain(&gate->avoid, name))
        strings_add(&gate->avoid, name);
}

static int list_given_nodes(const struct gate *gate, struct strings *names, struct error *err)
{
    for (size_t i = 0; i < gate->also_avoid.count; i++) {
        struct hostlist hosts = {0};
        if (hostlist_parse(gate->also_avoid.at[i], &hosts, err) < 0)
            return error_wrap(err, "--avoid");
        hostlist_names(&hosts, names);
        hostlist_free(&hosts);
    }
    return 0;
}

/* Gives 0, or an exit status with `err` set. */
static int load_job(struct gate *gate, struct error *err)
{
    const char *id = getenv("SLURM_JOB_ID");
    struct strings given = {0};
    if (list_given_nodes(gate, &given, err) < 0) {
        strings_free(&given);
        return EXIT_USAGE;
    }
    int status = slurm_job_load(id ? id : "", clock_now() + SLURM_PATIENCE, &gate->job, err);
    if (status == 0 && (!gate->job.running || gate->job.components->nodes.count == 0))
        status = error_set(err, "job %s is not running", id);
    for (size_t i = 0; status == 0 && i < given.count; i++)
        avoid_node(gate, given.at[i]);
    strings_free(&given);
    return status < 0 ? EXIT_INCONCLUSIVE : 0;
}

static bool take_result(void *arg, const struct result *result)
{
    struct gate *gate = arg;
    for (size_t i = 0; i < result->avoid.count; i++)
        avoid_node(gate, result->avoid.at[i]);
    return gate->keeps_failure &&
           (result->avoid.count > 0 || verdict_exit_status(result, gate->run.strict) != EXIT_PASS);
}

static int check_nodes(struct gate *gate, char **argv)
{
    struct run_client_options options = gate->run;
    const char *srun = options.launch.launcher ? options.launch.launcher : "srun";
    char *launcher = srun_for_whole_job(&gate->job, srun, &gate->nodes);
    struct buf nodes = {0};
    hostlist_format(&nodes, &gate->nodes);
    if (!options.quiet)
        log_info("checking %s", buf_text(&nodes));
    options.launch.launcher = launcher;
    options.expect = buf_text(&nodes);
    /* The log is the job's, and a pass should take few lines of it. */
    options.quiet |= !options.verbose && !isatty(STDERR_FILENO);
    gate->keeps_failure = !options.no_save;
    options.no_save |= !options.out;
    int status = recorded_run_execute(&options, gate->plan, argv,
                                      &(struct run_client_view){gate, .ended = take_result});
    buf_free(&nodes);
    free(launcher);
    return status;
}

/* Returns whether the job was requeued. `goes_on` is whether it will start otherwise. */
static bool requeue(const struct gate *gate, bool goes_on)
{
    struct buf names = {0};
    struct error err;
    hostlist_format(&names, &gate->avoid);
    int status = requeue_check(&gate->job, &gate->avoid, gate->requeues, &err);
    if (status == 0) {
        log_info("requeueing without %s", buf_text(&names));
        status = requeue_without(&gate->job, &gate->avoid, &err);
    }
    if (status < 0 && goes_on && !interrupted())
        log_warn("the job starts despite %s: %s", buf_text(&names), err.text);
    else if (status < 0)
        log_warn("the job is not requeued without %s: %s", buf_text(&names), err.text);
    buf_free(&names);
    return status == 0;
}

/* 0 only if the job is to start. */
static int decide(const struct gate *gate, int status)
{
    /* A job that is being ended loses its workers, through no fault of their nodes. */
    bool may_requeue = gate->avoid.count > 0 && !interrupted();
    if (may_requeue && requeue(gate, status == EXIT_PASS && !gate->after_hang))
        return EXIT_FAIL;
    if (interrupted())
        return EXIT_INCONCLUSIVE;
    if (gate->after_hang && gate->avoid.count == 0)
        log_info("no node is to be avoided, so the job is not requeued");
    else if (!gate->after_hang && status != EXIT_PASS)
        log_info("the job is not started");
    return gate->after_hang && status == EXIT_PASS ? EXIT_FAIL : status;
}

/* False when the command is over, having printed its help or an error: return `*status`. */
static bool read_command_line(struct gate *gate, int argc, char **argv, int *status)
{
    *gate = (struct gate){.requeues = 3, .run = run_client_options_default()};
    gate->run.reconnect = RECONNECT;
    const struct command_line line = {
        .usage = "pgctl gate [PLAN] [OPTION]... [-- COMMAND...]",
        .summary =
            "Checks all GPUs of the Slurm job that it runs in. If some nodes should be avoided, it "
            "requeues the job without them. Put `pgctl gate || exit` in a batch script, or give "
            "the job's COMMAND. The default PLAN is check, and --launcher may add flags to srun. "
            "The daemon of --server or PGSTORE_SERVER records the run if it can be reached. "
            "Without --out, only a run that finds something is saved.",
        .groups = (const struct option_group[]){{"The gate", specs, gate},
                                                RUN_CLIENT_OPTION_GROUPS(&gate->run),
                                                {0}},
        .max_operands = 1,
        .epilogue = "Exit status: 0 the job may start, or else COMMAND's; 1 fail, or requeued; 2 "
                    "bad usage or input; 3 inconclusive.",
    };
    struct strings operands = {0};
    if (!cli_parse_result(&line, argc, argv, &operands, status))
        return false;
    struct error err;
    struct plan_overrides overrides = run_client_overrides(&gate->run);
    gate->plan = plan_load(operands.count ? operands.at[0] : "check", &overrides, &err);
    strings_free(&operands);
    ignore_needless_options(&gate->run);
    if (gate->plan && check_options(gate, &err) == 0)
        return true;
    *status = cli_fail_result(EXIT_USAGE, &err, gate->run.json);
    return false;
}

static void gate_free(struct gate *gate)
{
    strings_free(&gate->also_avoid);
    strings_free(&gate->nodes);
    strings_free(&gate->avoid);
    slurm_job_free(&gate->job);
    plan_destroy(gate->plan);
    run_client_options_free(&gate->run);
}

bool gate_takes(const struct strings *arguments)
{
    struct gate gate;
    int status;
    bool takes = read_command_line(&gate, (int)arguments->count, arguments->at, &status);
    gate_free(&gate);
    return takes;
}

/* A run changes how these are handled, and the job's command must not inherit that. */
static const int changed_signals[] = {SIGPIPE, SIGXFSZ, SIGCHLD, SIGINT, SIGTERM};

static int exec_command(char **command, const struct sigaction *first_actions)
{
    fflush(stdout);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    for (size_t i = 0; i < COUNT_OF(changed_signals); i++)
        sigaction(changed_signals[i], &first_actions[i], NULL);
    execvp(command[0], command);
    int cause = errno;
    log_error("cannot run %s: %s", command[0], strerror(cause));
    return cause == ENOENT ? EXIT_NOT_EXECUTED : EXIT_NOT_EXECUTABLE;
}

int gate_command(int argc, char **argv)
{
    struct sigaction first_actions[COUNT_OF(changed_signals)];
    for (size_t i = 0; i < COUNT_OF(changed_signals); i++)
        sigaction(changed_signals[i], NULL, &first_actions[i]);
    int ours = 1;
    while (ours < argc && !streq(argv[ours], "--"))
        ours++;
    /* The job's command is not the run's, and is not recorded with it. */
    char *separator = argv[ours];
    argv[ours] = NULL;
    struct gate gate;
    struct error err;
    int status;
    bool understood = read_command_line(&gate, ours, argv, &status);
    if (understood) {
        status = load_job(&gate, &err);
        status = status == 0 ? decide(&gate, check_nodes(&gate, argv))
                             : cli_fail_result(status, &err, gate.run.json);
    }
    gate_free(&gate);
    argv[ours] = separator;
    bool starts = understood && status == EXIT_PASS && ours + 1 < argc;
    return starts ? exec_command(argv + ours + 1, first_actions) : status;
}
