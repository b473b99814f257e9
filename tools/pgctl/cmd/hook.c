/* Slurm's HealthCheckProgram, epilog and prolog: checks this node while no job has it, and drains
 * it on `exclude`. */
#include <stdlib.h>
#include <unistd.h>

#include "proto/model/fleet_status.h"
#include "proto/model/verdict.h"
#include "proto/plan/backends.h"
#include "proto/plan/host_names.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/run/node_check.h"
#include "tools/pgctl/slurm/node.h"

/* slurmd kills a health check after 60 s. */
static const int64_t DEFAULT_LIMIT = SECONDS(55);
/* Of that, this much is kept for ending the run and for draining. */
static const int64_t TIME_TO_FINISH = SECONDS(15);
/* Before Slurm's timeout, for the alarm's second and the script's call of logger. */
static const int64_t EXIT_MARGIN = SECONDS(4);
static const int64_t SHORTEST_RUN = SECONDS(10);
static const int64_t CONFIG_PATIENCE = SECONDS(2);
static const int64_t SINFO_PATIENCE = SECONDS(5);
static const int64_t PROLOG_PATIENCE = SECONDS(10);
static const int64_t FLEET_PATIENCE = SECONDS(2);
static const int64_t RECONNECT = SECONDS(3);

struct hook {
    int max_drained;
    int64_t limit, began, deadline;
    struct run_client_options run;
    struct node_check check;
    char node[HOST_NAME_SIZE];
};

#define FIELD(name) .offset = offsetof(struct hook, name)
static const struct option_spec specs[] = {
    {"max-drained", .kind = OPTION_INT, FIELD(max_drained), .argument = "N",
     .help = "how many nodes pgstore may have drained at once (default: 5%, rounded up)"},
    {"limit", .kind = OPTION_DURATION, FIELD(limit), .argument = "TIME",
     .help =
         "end within this time; the last 15s are kept for stopping and draining (default: 55s)"},
    {"state", .kind = OPTION_TEXT, FIELD(check.folder), .argument = "DIR",
     .help = "the node's own folder for locks and the last failure (default: "
             "/var/lib/pgstore-hook)"},
    {0},
};

static int check_options(const struct hook *hook, struct error *err)
{
    const struct run_client_options *run = &hook->run;
    if (launch_wanted(&run->launch) || run->expect || run->out || run->no_save || run->allow_busy)
        return error_set(err, "the hook checks the free GPUs of its own node and keeps its own "
                              "files, and so takes no --local, --hosts, --launcher, --expect, "
                              "--allow-busy, --out or --no-save");
    if (hook->limit <= TIME_TO_FINISH)
        return error_set(err, "--limit must be above %.0fs", to_seconds(TIME_TO_FINISH));
    return 0;
}

static bool is_called_as(const char *context)
{
    return streq(getenv("SLURM_SCRIPT_CONTEXT"), context);
}

/* The worker takes its name from SLURMD_NODENAME too. In an epilog, CUDA_VISIBLE_DEVICES has only
 * the ended job's GPUs, and all are to be checked. */
static void learn_place(struct hook *hook)
{
    const char *name = getenv("SLURMD_NODENAME");
    if (name && *name)
        text_copy(hook->node, sizeof hook->node, name);
    else if (gethostname(hook->node, sizeof hook->node - 1) == 0)
        hook->node[strcspn(hook->node, ".")] = '\0';
    setenv("SLURMD_NODENAME", hook->node, 1);
    if (is_called_as("epilog_slurmd")) {
        hook->check.ending_job = getenv("SLURM_JOB_ID");
        unsetenv("CUDA_VISIBLE_DEVICES");
    }
}

static void end_by(struct hook *hook, int64_t deadline)
{
    hook->deadline = deadline;
    /* For what has no deadline of its own, such as a file on a server that is down. */
    alarm((unsigned)MIN_OF(to_seconds(deadline - clock_now()) + 1, INT32_MAX));
}

/* Slurm drains a node whose prolog or epilog outlasts its timeout, whatever our cap. */
static int find_slurms_deadline(const struct hook *hook, const char *script, int64_t *deadline,
                                struct error *err)
{
    int64_t timeout;
    if (slurm_script_timeout(script, clock_now() + CONFIG_PATIENCE, &timeout, err) < 0)
        return error_wrap(err, "Slurm's %sTimeout is unknown", script);
    *deadline = hook->began + timeout - EXIT_MARGIN;
    return 0;
}

static int fit_into_epilog(struct hook *hook, struct error *err)
{
    int64_t deadline = hook->deadline;
    if (is_called_as("epilog_slurmd") && find_slurms_deadline(hook, "Epilog", &deadline, err) < 0)
        return -1;
    if (deadline >= hook->deadline)
        return 0;
    int64_t needed = SHORTEST_RUN + TIME_TO_FINISH;
    if (deadline - hook->began < needed)
        return error_set(err,
                         "Slurm's timeout for an epilog is below the %.0f s that a check needs",
                         to_seconds(needed + EXIT_MARGIN));
    end_by(hook, deadline);
    return 0;
}

/* The controller is asked only if there is a check to wait for. */
static int stop_other_check(struct hook *hook, struct error *err)
{
    int64_t deadline = 0;
    if (node_check_stop_other(&hook->check, 0, err) == 0)
        return 0;
    if (find_slurms_deadline(hook, "Prolog", &deadline, err) < 0)
        return error_wrap(err, "the job does not wait for the check that runs here");
    return node_check_stop_other(&hook->check, MIN_OF(deadline, hook->began + PROLOG_PATIENCE),
                                 err);
}

/* A job may hold the node and have no process on it, which only the controller knows. */
static int check_node_is_free(const struct hook *hook, struct error *err)
{
    struct slurm_node node;
    if (slurm_node_load(hook->node, clock_now() + SINFO_PATIENCE, &node, err) < 0)
        return -1;
    if (node.allocated)
        return error_set(err, "a job holds the node");
    if (node.out_of_service)
        return error_set(err, "the node is out of service");
    const char *backend = hook->run.launch.backend;
    bool needs_gpus = backend_on_gpus(backend ? backend : backend_names[0]);
    if (needs_gpus && !node.has_gpus && access("/dev/nvidiactl", F_OK) < 0)
        return error_set(err, "the node has no GPUs");
    return 0;
}

static void log_verdict(const struct hook *hook)
{
    const struct result *result = &hook->check.result;
    const struct finding *worst = NULL;
    const char *reason =
        hook->check.overdue && result->reason ? hook->check.overdue : result->reason;
    struct buf line = {0};
    for (size_t i = 0; i < result->findings.count; i++)
        if (result->findings.at[i].severity > (worst ? worst->severity : SEVERITY_NOTE))
            worst = &result->findings.at[i];
    buf_printf(&line, "%s in run %s", verdict_names[result->verdict], result->run);
    if (reason)
        buf_printf(&line, ": %s", reason);
    if (worst && worst->evidence)
        buf_printf(&line, "; %s: %s", finding_kind_name(worst), worst->evidence);
    log_info("%s: %s", hook->node, buf_text(&line));
    buf_free(&line);
}

static void drain(const struct hook *hook, const struct finding *finding, bool drill)
{
    char reason[DRAIN_REASON_SIZE];
    struct error err;
    drain_reason(finding, reason);
    if (drill)
        log_info("%s is not drained, as this was a drill; %s", hook->node, reason);
    else if (slurm_node_drain(hook->node, reason, hook->max_drained, hook->deadline, &err) < 0)
        log_warn("%s is not drained, as %s; %s", hook->node, err.text, reason);
    else
        log_warn("%s is drained; %s", hook->node, reason);
}

/* For a fault that no node shows alone, such as a slow link that a job's gate has proved. */
static void drain_for_earlier_failure(const struct hook *hook)
{
    struct client client;
    struct error ignored;
    if (!hook->run.client.server || !*hook->run.client.server ||
        client_init(&client, &hook->run.client, &ignored) < 0)
        return;
    client.deadline = clock_now() + FLEET_PATIENCE;
    cJSON *request = client_request(&client, "hosts");
    json_add_text(request, "host", hook->node);
    cJSON *reply = client_call(&client, request, &ignored);
    struct fleet_status fleet = fleet_status_from_json(reply);
    if (fleet.host_count == 1 && fleet.hosts->state == HOST_FAILED && fleet.hosts->faults.count > 0)
        drain(hook, &fleet.hosts->faults.at->finding, false);
    fleet_status_free(&fleet);
    cJSON_Delete(reply);
    client_close(&client);
}

static void act_on_result(const struct hook *hook)
{
    const struct result *result = &hook->check.result;
    if (hook->run.baseline && !result->baseline && !result->reason)
        log_warn("%s was checked without the baseline %s, which could not be read", hook->node,
                 hook->run.baseline);
    const struct finding *proof = verdict_find_exclusion(result, hook->node);
    if (proof) {
        drain(hook, proof, result->injected_count > 0);
        return;
    }
    log_verdict(hook);
    if (result->injected_count == 0)
        drain_for_earlier_failure(hook);
}

static int check_node(struct hook *hook, const struct plan *plan, char **argv)
{
    struct node_check *check = &hook->check;
    struct error err;
    if (node_check_claim(check, &err) < 0 || fit_into_epilog(hook, &err) < 0 ||
        check_node_is_free(hook, &err) < 0 ||
        node_check_run(check, &hook->run, plan, argv, hook->deadline - TIME_TO_FINISH, &err) < 0) {
        log_info("%s is not checked: %s", hook->node, err.text);
        return EXIT_INCONCLUSIVE;
    }
    act_on_result(hook);
    return verdict_exit_status(&check->result, hook->run.strict);
}

static int serve(struct hook *hook, const struct plan *plan, char **argv)
{
    struct error err;
    int status = EXIT_PASS;
    learn_place(hook);
    if (node_check_open(&hook->check, &err) < 0)
        status = cli_fail(EXIT_USAGE, &err);
    else if (!is_called_as("prolog_slurmd"))
        status = check_node(hook, plan, argv);
    else if (stop_other_check(hook, &err) < 0)
        status = cli_fail(EXIT_INCONCLUSIVE, &err);
    node_check_close(&hook->check);
    return status;
}

static int execute(struct hook *hook, const char *plan_name, char **argv)
{
    struct error err;
    if (check_options(hook, &err) < 0)
        return cli_fail(EXIT_USAGE, &err);
    hook->began = clock_now();
    end_by(hook, hook->began + hook->limit);
    struct plan_overrides overrides = run_client_overrides(&hook->run);
    struct plan *plan = plan_load(plan_name, &overrides, &err);
    int status = plan ? serve(hook, plan, argv) : cli_fail(EXIT_USAGE, &err);
    plan_destroy(plan);
    return status;
}

int hook_command(int argc, char **argv)
{
    struct hook hook = {DRAIN_CAP_BY_SIZE, DEFAULT_LIMIT, .run = run_client_options_default(),
                        .check.folder = "/var/lib/pgstore-hook"};
    hook.run.reconnect = RECONNECT;
    const struct command_line line = {
        .usage = "pgctl hook [PLAN] [OPTION]...",
        .summary = "Checks this Slurm node if no job is using it, and drains it if it is proved "
                   "faulty. The default PLAN is node. As a prolog, it only stops a check that is "
                   "running. Configure Slurm to run the script pgstore-hook, which calls this "
                   "command and never fails.",
        .groups = (const struct option_group[]){{"The hook", specs, &hook},
                                                RUN_CLIENT_OPTION_GROUPS(&hook.run),
                                                {0}},
        .max_operands = 1,
        .epilogue = "Exit status: 0 pass or warn, 1 fail, 2 bad usage or input, 3 not checked or "
                    "inconclusive.",
    };
    struct strings operands = {0};
    int status;
    if (cli_parse(&line, argc, argv, &operands, &status))
        status = execute(&hook, operands.count ? operands.at[0] : "node", argv);
    strings_free(&operands);
    run_client_options_free(&hook.run);
    return status;
}
