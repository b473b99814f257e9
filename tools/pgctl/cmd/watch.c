#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/plan/hostlist.h"
#include "proto/plan/topology.h"
#include "proto/util/clock.h"
#include "proto/util/descriptors.h"
#include "proto/util/log.h"
#include "proto/wire/key_file.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/cmd/gate.h"
#include "tools/pgctl/launch/job.h"
#include "tools/pgctl/launch/job_signals.h"
#include "tools/pgctl/output/brief.h"
#include "tools/pgctl/output/job_news.h"
#include "tools/pgctl/run/job_run.h"
#include "tools/pgctl/save/run_folder.h"

static const int64_t STATUS_INTERVAL = SECONDS(1);

struct watch_options {
    struct launch_job job;
    const char *out, *topology, *check;
    bool quiet, verbose;
    struct client_options client;
    struct launch_options launch;
};

#define FIELD(name) .offset = offsetof(struct watch_options, name)
static const struct option_spec specs[] = {
    {"job", .kind = OPTION_TEXT, FIELD(job.name), .argument = "NAME",
     .help = "the job's name (default: Slurm's job id, or the command's name and some digits)"},
    {"hang-after", .kind = OPTION_DURATION, FIELD(job.hang_after), .argument = "TIME",
     .positive = true,
     .help = "how long ranks may wait before it counts as a hang (default: learnt from the job, "
             "and at least 60s)"},
    {"on-hang", .kind = OPTION_TEXT, FIELD(job.on_hang), .argument = "report|stop|gate",
     .choices = (const char *const[]){"report", "stop", "gate", NULL},
     .help =
         "what to do about a hang: report only reports it; stop ends the job; gate ends it, checks "
         "the Slurm job's nodes, and requeues it without those to avoid (default: report)"},
    {"check", .kind = OPTION_TEXT, FIELD(check), .argument = "WORDS", .variable = "PGSTORE_CHECK",
     .takes_flags = true, .once = true,
     .help = "for --on-hang gate, the plan and flags of pgctl gate"},
    {"topology", .kind = OPTION_TEXT, FIELD(topology), .argument = "FILE", .once = true,
     .help = "the switches, for the private daemon"},
    {"out", .kind = OPTION_TEXT, FIELD(out), .argument = "DIR",
     .help = "save the result, the report and CSV files there"},
    {"quiet", .kind = OPTION_FLAG, FIELD(quiet),
     .help = "print only warnings until the job has ended"},
    {"verbose", 'v', OPTION_FLAG, FIELD(verbose), .help = "end with every table and finding"},
    {0},
};

struct watch_client {
    struct watch_options options;
    struct mask mask;
    struct out_dir *out;
    struct launch *launch;
    struct job_run run;
    struct run_source source;
    struct strings gate; /* the arguments of that command, with --on-hang gate */
    bool stopped;
};

/* The daemon reads the file for itself, and again if it is restarted. */
static int check_topology(const struct watch_options *options, struct error *err)
{
    struct stat info;
    if (client_server_was_typed(&options->client))
        return error_set(err, "--topology is for a private daemon; give it to pgstored instead");
    if (stat(options->topology, &info) == 0 && S_ISFIFO(info.st_mode))
        return error_set(err, "--topology must be a file, and %s is a pipe", options->topology);
    struct topology topology;
    int status = topology_load(options->topology, &topology, err);
    topology_free(&topology);
    return status < 0 ? error_wrap(err, "--topology") : 0;
}

static int check_options(const struct watch_options *options, struct error *err)
{
    if (launch_check(&options->launch, &options->client, err) < 0)
        return -1;
    if (!options->launch.hosts && (options->launch.setup || options->launch.variables.count > 0))
        return error_set(err, "--env and --setup are for a job on --hosts; any other has this "
                              "shell's environment, so set that up first");
    if (options->job.name && job_check_name(options->job.name, err) < 0)
        return error_wrap(err, "--job");
    return options->topology ? check_topology(options, err) : 0;
}

static cJSON *make_request(struct watch_client *self, const char *token, char **argv)
{
    cJSON *request = json_object();
    struct buf command = {0};
    mask_command(&self->mask, "pgctl", argv, &command);
    json_add_text(request, "command", buf_text(&command));
    json_add_text(request, "token", token);
    buf_free(&command);
    return request;
}

static int prepare(struct watch_client *self, char **argv, struct error *err)
{
    /* Enough of a plan to tell which files will be saved. */
    const struct probe_spec probe = {.name = WATCH_STEP};
    struct step step = {WATCH_STEP, &probe};
    const struct plan plan = {.steps = &step, .step_count = 1};
    const struct watch_options *options = &self->options;
    if (check_options(options, err) < 0)
        return -1;
    if (options->out && !(self->out = run_folder_claim(options->out, &plan, true, err)))
        return -1;
    char token[KEY_TEXT_SIZE];
    key_generate_text(token);
    const struct launch_order order = {&options->launch,
                                       &options->client,
                                       .token = token,
                                       .mask = &self->mask,
                                       .topology = options->topology,
                                       .for_job = true,
                                       .quiet = options->quiet};
    self->launch = launch_create(&order, err);
    if (!self->launch)
        return -1;
    return job_run_begin(&self->run, self->launch, &order, options->job.name,
                         options->job.command->at[0], make_request(self, token, argv), err);
}

static void announce(const struct job_run *run)
{
    struct buf command = {0};
    cli_append_follow_command(&command, run->name, &run->flags);
    log_info("watching job %s; to follow it: %s", run->name, buf_text(&command));
    buf_free(&command);
}

/* A run that is done is still polled, since its launcher's end is the only one that counts. */
static void follow(struct watch_client *self)
{
    struct job_news news = {0};
    while (!launch_job_wait(self->launch, clock_now() + STATUS_INTERVAL)) {
        launch_trim_log(self->launch);
        cJSON *document = job_run_poll(&self->run);
        if (document && !self->options.quiet) {
            struct result status = result_from_json(document);
            if (status.state != RESULT_DONE)
                job_news_tell(&news, &status);
            result_free(&status);
        }
        cJSON_Delete(document);
    }
    job_news_free(&news);
}

static void stop_daemon(struct watch_client *self)
{
    enum launch_outcome outcome = self->run.id ? LAUNCH_UNSAVED : LAUNCH_NO_RUN;
    job_run_close(&self->run);
    launch_stop(self->launch, self->source.folder ? LAUNCH_SAVED : outcome);
    self->launch = NULL;
}

/* The job's own status is never replaced by one of ours for trouble in saving. */
static int conclude(struct watch_client *self, bool started, int status)
{
    cJSON *document = job_run_end(&self->run, started, status);
    if (!document)
        return status;
    run_source_take_ended(&self->source, document, &self->run.client);
    struct error err;
    if (run_folder_save(&self->out, self->launch, &self->source, &err) < 0)
        log_error("%s", err.text);
    bool kept = self->run.shared;
    stop_daemon(self);
    if (self->source.folder)
        log_info("saved in %s", self->source.folder);

    const struct result *result = &self->source.result;
    struct terminal terminal = terminal_open(STDERR_FILENO);
    brief_draw(&terminal, &self->source, kept ? &self->options.client : NULL,
               brief_detail_of(self->options.verbose, self->options.quiet));
    fputs(buf_text(&terminal.text), stderr);
    buf_free(&terminal.text);
    /* A launcher may be a script that loses its tasks' statuses. */
    self->stopped = result->watch && result->watch->stopped;
    if (self->gate.count > 0 && result->avoid.count > 0) {
        struct buf hosts = {0};
        hostlist_format(&hosts, &result->avoid);
        strings_addf(&self->gate, "--avoid=%s", buf_text(&hosts));
        buf_free(&hosts);
    }
    return status == 0 && self->stopped ? EXIT_FAIL : status;
}

static int run_job(struct watch_client *self)
{
    if (!self->options.quiet && !self->run.given_up)
        announce(&self->run);
    self->options.job.name = self->run.name;
    int failure = launch_job_start(self->launch, &self->options.job);
    follow(self);
    int status = launch_job_finish(self->launch);
    return conclude(self, failure == 0, failure ? failure : status);
}

static int execute(struct watch_client *self, char **argv)
{
    struct launch_options *launch = &self->options.launch;
    launch->local |= !launch_wanted(launch);
    descriptors_reserve_standard();
    job_signals_catch(argv);
    mask_init(&self->mask, NULL);
    key_add_to_mask(self->options.client.key_file, &self->mask);

    struct error err;
    int status = prepare(self, argv, &err) < 0 ? cli_fail(EXIT_USAGE, &err) : run_job(self);
    job_signals_end();
    stop_daemon(self);
    out_dir_close(self->out);
    run_source_close(&self->source);
    mask_free(&self->mask);
    return status;
}

/* The gate has the watch's daemon, but not its launcher, which has the shape of the user's job. */
static void list_gate_arguments(const struct watch_options *options, struct strings *arguments)
{
    char *words = xstrdup(options->check ? options->check : "");
    for (char *at = words; (at = strpbrk(at, "\t\r\n"));)
        *at = ' ';
    strings_add(arguments, "gate");
    strings_add(arguments, "--after-hang");
    if (client_server_was_typed(&options->client))
        strings_addf(arguments, "--server=%s", options->client.server);
    if (options->client.key_file)
        strings_addf(arguments, "--key-file=%s", options->client.key_file);
    if (options->launch.listen)
        strings_addf(arguments, "--listen=%s", options->launch.listen);
    text_split_shell_words(words, arguments);
    free(words);
}

/* A mistake in the gate's flags shows before the job starts, and not when it hangs. */
static int execute_then_gate(struct watch_client *self, char **argv)
{
    self->options.job.on_hang = "stop";
    list_gate_arguments(&self->options, &self->gate);
    int status = gate_takes(&self->gate) ? execute(self, argv) : EXIT_USAGE;
    /* After SIGTERM or the like, somebody wants the job to end. */
    int signalled = self->stopped ? job_signals_hold() : 0;
    if (self->stopped && (!signalled || signalled == SIGUSR1 || signalled == SIGUSR2)) {
        job_signals_restore();
        gate_command((int)self->gate.count, self->gate.at);
    }
    strings_free(&self->gate);
    return status;
}

int watch_command(int argc, char **argv)
{
    struct strings command = {0};
    struct watch_client self = {.options.job.command = &command};
    const struct command_line line = {
        .usage = "pgctl watch [OPTION]... -- COMMAND...",
        .summary = "Runs a job that uses NCCL, unmodified, and names the rank behind a hang or a "
                   "slowdown while it happens. That takes NCCL 2.28; with 2.26 or 2.27, only some "
                   "hangs are seen. COMMAND runs on this machine, on each of --hosts, or as each "
                   "task of --launcher. A private daemon is started unless --server is given. "
                   "Without a daemon the job runs all the same.",
        .groups =
            (const struct option_group[]){
                {"The job", specs, &self.options},
                {"Where it runs", launch_option_specs, &self.options.launch},
                {"With --hosts", launch_setting_option_specs, &self.options.launch},
                {"The daemon", client_option_specs, &self.options.client},
                {0}},
        .epilogue = "Exit status: the job's; not 0 after --on-hang stop; 2 bad usage or input.",
    };
    /* Only what follows -- is the command, so that none of its flags is taken for ours. */
    int ours = 1;
    while (ours < argc && !streq(argv[ours], "--"))
        ours++;
    int status;
    if (!cli_parse(&line, ours, argv, NULL, &status)) {
        strings_free(&self.options.launch.variables);
        return status;
    }
    for (int i = ours + 1; i < argc; i++)
        strings_add(&command, argv[i]);
    if (command.count > 0) {
        bool gates = streq(self.options.job.on_hang, "gate");
        status = gates ? execute_then_gate(&self, argv) : execute(&self, argv);
    } else {
        log_error("the command is missing; usage: %s", line.usage);
        status = EXIT_USAGE;
    }
    strings_free(&self.options.launch.variables);
    strings_free(&command);
    return status;
}
