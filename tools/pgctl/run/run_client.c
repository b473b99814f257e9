#include "tools/pgctl/run/run_client.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/model/baseline.h"
#include "proto/model/verdict.h"
#include "proto/plan/expect.h"
#include "proto/plan/topology.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/wire/key_file.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/lookup/private_run.h"
#include "tools/pgctl/output/brief.h"
#include "tools/pgctl/output/progress.h"
#include "tools/pgctl/run/plan_env.h"
#include "tools/pgctl/save/recovery.h"
#include "tools/pgctl/save/run_folder.h"
#include "tools/pgctl/slurm/facts.h"

static const int64_t CANCEL_TIMEOUT = SECONDS(15);
/* The daemon answers the moment the run is done, so this only paces the progress line. */
static const int64_t STATUS_INTERVAL = MILLISECONDS(400);

struct run_client {
    const struct run_client_options *options;
    const struct run_client_view *view;
    cJSON *request;
    struct mask mask;
    struct client client;
    struct launch *launch;
    struct out_dir *out;
    char *run;
    struct run_source source;
    struct progress progress;
    struct error err;
};

static void add_command(struct run_client *self, char **argv)
{
    struct buf command = {0};
    mask_command(&self->mask, "pgctl", argv, &command);
    json_add_text(self->request, "command", buf_text(&command));
    json_add_text(self->request, "mask_key", self->mask.key);
    buf_free(&command);
}

static int add_labels(struct run_client *self)
{
    const struct run_client_options *options = self->options;
    const char *cluster = options->labels.cluster, *note = options->labels.note;
    if (result_check_labels(cluster, note, &self->err) < 0)
        return -1;
    if (!cluster) {
        const char *slurm = getenv("SLURM_CLUSTER_NAME");
        cluster = slurm || launch_wanted(&options->launch) ? slurm : options->client.pool;
    }
    /* A name that nobody typed must not stop the run. */
    if (cluster && strlen(cluster) <= LONGEST_CLUSTER_NAME)
        json_add_text(self->request, "cluster", cluster);
    if (!note)
        return 0;
    struct buf masked = {0};
    mask_output(&self->mask, note, strlen(note), &masked);
    json_add_textf(self->request, "note", "%.*s", LONGEST_NOTE, buf_text(&masked));
    buf_free(&masked);
    return 0;
}

static int add_baseline(struct run_client *self)
{
    struct client client = {0};
    struct run_source source;
    int status = run_source_open_run(&source, self->options->baseline, &self->options->client,
                                     &client, &self->err);
    struct baseline *baseline = NULL;
    if (status != 0 && !strchr(self->options->baseline, '/') &&
        access(self->options->baseline, F_OK) < 0)
        error_wrap(&self->err, "there is no such folder here");
    if (status == 0 && !(baseline = baseline_create(&source.result, &self->err)))
        status = EXIT_USAGE;
    if (status == 0 && self->out && out_dir_holds(self->out, &source)) {
        error_set(&self->err,
                  "that run is saved in %s, and would be replaced by the run that it judges; "
                  "choose another --out",
                  out_dir_path(self->out));
        status = EXIT_USAGE;
    }
    if (status == 0)
        json_add(self->request, "baseline", baseline_to_json(baseline));
    else
        error_wrap(&self->err, "--baseline");
    baseline_destroy(baseline);
    run_source_close(&source);
    client_close(&client);
    return status;
}

/* Slurm's topology has a field of its own, because the daemon's --topology overrides it. */
static int add_topology(struct run_client *self)
{
    const char *given = self->options->topology;
    struct topology topology = {0};
    if (given && topology_load(given, &topology, &self->err) < 0)
        return error_wrap(&self->err, "--topology");
    if (given)
        json_add(self->request, "topology", topology_to_json(&topology));
    else
        slurm_add_topology(&self->options->launch, self->request);
    topology_free(&topology);
    return 0;
}

static int check_saving(const struct run_client_options *options, struct error *err)
{
    if (options->no_save && options->out)
        return error_set(err, "give only one of --out and --no-save");
    if (options->no_save && !launch_wanted(&options->launch))
        return error_set(err, "--no-save is for a run with --local, --hosts or --launcher; any "
                              "other is kept only by the daemon, until `pgctl prune`");
    return 0;
}

/* This and the stages below give 0, or an exit status with `err` set. */
static int prepare(struct run_client *self, const struct plan *plan, char **argv)
{
    const struct run_client_options *options = self->options;
    if (launch_check(&options->launch, &options->client, &self->err) < 0 ||
        check_saving(options, &self->err) < 0)
        return EXIT_USAGE;
    cJSON *request = self->request = json_object();
    char token[KEY_TEXT_SIZE];
    key_generate_text(token);
    json_add_text(request, "type", "submit");
    json_add_text(request, "token", token);
    if (plan_env_add(json_add(request, "plan", plan_to_json(plan)), &options->launch, &self->err) <
        0)
        return EXIT_USAGE;
    json_add_flag(request, "strict", options->strict);
    json_add_flag(request, "allow_busy", options->allow_busy);
    add_command(self, argv);
    if (options->expect && expect_add(request, options->expect, &self->err) < 0)
        return EXIT_USAGE;
    if (add_labels(self) < 0 || add_topology(self) < 0)
        return EXIT_USAGE;
    slurm_add_job_gpus(&options->launch, request);
    bool launched = launch_wanted(&options->launch);
    if (options->out && !(self->out = run_folder_claim(options->out, plan, launched, &self->err)))
        return EXIT_USAGE;
    if (self->view->check && self->view->check(self->view->arg, &self->err) < 0)
        return EXIT_USAGE;
    return options->baseline ? add_baseline(self) : 0;
}

/* The run is submitted once no further worker can arrive, so a failed ssh costs no waiting. */
static int start_workers(struct run_client *self)
{
    const struct run_client_options *options = self->options;
    struct client *client = &self->client;
    const struct launch_order order = {
        .options = &options->launch,
        .connection = &options->client,
        .wait = options->wait,
        .token = json_text(self->request, "token", NULL),
        .mask = &self->mask,
        .disposable = options->no_save,
        .quiet = options->quiet,
    };
    recovery_save_abandoned();
    self->launch = launch_start(&order, client, &self->err);
    if (!self->launch)
        return client->failure;
    if (!options->quiet && !options->launch.local)
        log_info("starting the workers");
    return launch_gather(self->launch, client, self->request, &self->err) < 0 ? client->failure : 0;
}

static int connect_to_daemon(struct run_client *self)
{
    struct client *client = &self->client;
    if (client_init(client, &self->options->client, &self->err) < 0)
        return client->failure;
    /* No daemon at the start is an error; one that goes away later is waited for. */
    cJSON *status = client_status(client, NULL, 0, &self->err);
    int failure = status ? 0 : client->failure;
    cJSON_Delete(status);
    if (failure == 0)
        plan_env_warn_of_shell(json_get(self->request, "plan"));
    return failure;
}

/* Lets the user's other pgctls find a launched run. */
static void publish(const struct run_client *self)
{
    const struct run_client_options *options = self->options;
    struct strings flags = {0};
    const char *state = launch_state_path(self->launch);
    if (state)
        private_run_publish(self->run, options->out, state, &self->client, launch_key(self->launch),
                            &flags);
    else
        client_add_flags(&options->client, &flags);
    struct buf command = {0};
    cli_append_follow_command(&command, self->run, &flags);
    if (!options->quiet)
        log_info("to follow it from another terminal: %s", buf_text(&command));
    buf_free(&command);
    strings_free(&flags);
}

static int submit(struct run_client *self)
{
    const struct run_client_options *options = self->options;
    struct client *client = &self->client;
    if (!self->launch || client_server_was_typed(&options->client))
        client->patience = options->reconnect;
    if (client->pool)
        json_add_text(self->request, "pool", client->pool);
    if (!self->launch && options->wait != LAUNCH_NO_WAIT_GIVEN)
        json_add_number(self->request, "wait", to_seconds(options->wait));
    cJSON *reply = client_call(client, json_copy(self->request), &self->err);
    if (!reply)
        return client->failure;
    self->run = xstrdup(json_text(reply, "run", ""));
    cJSON_Delete(reply);
    if (!options->quiet)
        log_info("run %s", self->run);
    if (self->launch)
        publish(self);
    return 0;
}

static void show_progress(struct run_client *self, const struct result *status)
{
    const struct run_client_view *view = self->view;
    bool own_view = view->progress && !self->options->json;
    if (own_view) {
        progress_clear(&self->progress);
        view->progress(view->arg, status);
    }
    /* A command's own view stands still during a diagnosis, and would not say why. */
    if (!self->options->quiet && (!own_view || status->progress.diagnosing))
        progress_show(&self->progress, status);
}

/* A refusal means that the run has just ended, and a lost daemon shows at the next request. */
static void cancel(struct run_client *self)
{
    progress_clear(&self->progress);
    log_info("cancelling run %s", self->run);
    client_cancel(&self->client, self->run, &self->err);
}

static int follow(struct run_client *self)
{
    int64_t give_up = INT64_MAX;
    while (clock_now() < give_up) {
        if (interrupted() && give_up == INT64_MAX) {
            cancel(self);
            give_up = clock_now() + CANCEL_TIMEOUT;
        }
        if (self->launch)
            launch_trim_log(self->launch);
        cJSON *status = client_status(&self->client, self->run, STATUS_INTERVAL, &self->err);
        if (!status) {
            error_wrap(&self->err, "run %s", self->run);
            return EXIT_INCONCLUSIVE;
        }
        struct result now = result_from_json(status);
        bool done = now.state == RESULT_DONE;
        if (!done)
            show_progress(self, &now);
        result_free(&now);
        if (done) {
            run_source_take_ended(&self->source, status, &self->client);
            return 0;
        }
        cJSON_Delete(status);
    }
    error_set(&self->err, "run %s was cancelled, but has not ended", self->run);
    return EXIT_INCONCLUSIVE;
}

static int print(struct run_client *self)
{
    const struct run_client_view *view = self->view;
    if (view->print || self->options->json)
        cli_warn_of_omissions(&self->source.result);
    if (view->print)
        return view->print(view->arg, &self->source, &self->err);
    if (self->options->json) {
        cli_print_json(self->source.document);
        return 0;
    }
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    const struct run_client_options *options = self->options;
    bool kept = !launch_wanted(&options->launch) || client_server_was_typed(&options->client);
    brief_draw(&terminal, &self->source, kept ? &options->client : NULL,
               brief_detail_of(options->verbose, options->quiet));
    cli_print(&terminal.text);
    return 0;
}

static void stop_workers(struct run_client *self)
{
    if (!self->launch)
        return;
    client_close(&self->client);
    enum launch_outcome outcome = self->run ? LAUNCH_UNSAVED : LAUNCH_NO_RUN;
    bool finished = self->source.folder || (self->options->no_save && self->source.document);
    if (finished && launch_state_path(self->launch))
        private_run_await_readers(launch_state_path(self->launch));
    launch_stop(self->launch, finished ? LAUNCH_SAVED : outcome);
    private_run_forget_ended();
    self->launch = NULL;
    self->client.pool = NULL;
}

/* A verdict that could not be delivered whole does not count as a pass: a script would go on to
 * read --out, and find an earlier run there. */
static int conclude(struct run_client *self)
{
    int status = verdict_exit_status(&self->source.result, self->options->strict);
    int undelivered = status == EXIT_PASS ? EXIT_INCONCLUSIVE : status;
    const char *out = self->options->out;
    bool wanted = self->view->ended && self->view->ended(self->view->arg, &self->source.result);
    if ((!self->options->no_save || wanted) &&
        run_folder_save(&self->out, self->launch, &self->source, &self->err) < 0)
        status = cli_fail(undelivered, &self->err);
    else if (out && !streq(self->source.folder, out))
        status = undelivered;
    /* Printing can wait on a pager for ever, and should not keep processes waiting with it.
     * A command's own view may need rows, though, which only the daemon has of an unsaved run. */
    if (self->source.folder || (self->options->no_save && !self->view->print))
        stop_workers(self);
    /* A command's own table may be half printed, and a brief verdict has a last line of its own. */
    bool folder_last = self->view->print || self->options->json || self->options->verbose;
    if (self->source.folder && !folder_last)
        log_info("saved in %s", self->source.folder);
    if (print(self) < 0)
        status = cli_fail(undelivered, &self->err);
    if (self->source.folder && folder_last)
        log_info("saved in %s", self->source.folder);
    return status;
}

static int execute(struct run_client *self)
{
    interrupt_catch();
    /* Whoever reads our output may go away; the run must still be cancelled or saved. */
    signal(SIGPIPE, SIG_IGN);
    /* A limit on file size is a full disk, and must not end pgctl. */
    signal(SIGXFSZ, SIG_IGN);
    int status =
        launch_wanted(&self->options->launch) ? start_workers(self) : connect_to_daemon(self);
    if (status == 0)
        status = submit(self);
    if (status == 0)
        status = follow(self);
    progress_finish(&self->progress);
    return status;
}

int run_client_execute(const struct run_client_options *options, const struct plan *plan,
                       char **argv, const struct run_client_view *view)
{
    static const struct run_client_view plain_view;
    struct run_client self = {
        .options = options,
        .view = view ? view : &plain_view,
        .progress.each_step = options->verbose,
    };
    mask_init(&self.mask, NULL);
    key_add_to_mask(options->client.key_file, &self.mask);
    int status = prepare(&self, plan, argv);
    bool begun = status == 0;
    if (begun)
        status = execute(&self);
    if (status == 0)
        status = conclude(&self);
    else if (begun && self.view->unfinished)
        *self.view->unfinished = self.err;
    else
        cli_fail_result(status, &self.err, options->json);

    stop_workers(&self);
    client_close(&self.client);
    out_dir_close(self.out);
    run_source_close(&self.source);
    cJSON_Delete(self.request);
    mask_free(&self.mask);
    free(self.run);
    return status;
}
