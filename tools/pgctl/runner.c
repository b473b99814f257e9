#include "tools/pgctl/runner.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/plan/hostlist.h"
#include "proto/report/compare.h"
#include "proto/report/result.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "proto/util/units.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/folder.h"
#include "tools/pgctl/interrupt.h"
#include "tools/pgctl/render/progress.h"
#include "tools/pgctl/render/summary.h"

static const int64_t CANCEL_TIMEOUT = SECONDS(15);
/* The daemon answers the moment the run is done, so this only paces the progress line. */
static const int64_t STATUS_INTERVAL = MILLISECONDS(400);

struct runner {
    const struct runner_options *options;
    const struct runner_view *view;
    int64_t wait;
    cJSON *request;
    struct client client;
    struct launch *launch;
    char *run;
    struct record record;
    struct progress progress;
    struct error err;
};

static void add_command(cJSON *request, int argc, char **argv)
{
    struct buf command = {0};
    buf_puts(&command, "pgctl");
    for (int i = 0; i < argc; i++) {
        buf_puts(&command, " ");
        text_append_shell_word(&command, argv[i]);
    }
    json_add_text(request, "command", buf_text(&command));
    buf_free(&command);
}

static int add_expectation(cJSON *request, const char *who, struct error *err)
{
    if (!who[strspn(who, "+-0123456789")]) {
        int64_t ranks;
        if (units_parse_integer(who, 1, INT32_MAX, &ranks, err) < 0)
            return -1;
        json_add_integer(request, "expect", ranks);
        return 0;
    }
    struct hostlist hosts = {0};
    int status = hostlist_load(who, &hosts, err);
    cJSON *names = json_add_array(request, "expect");
    for (size_t i = 0; i < hosts.count; i++)
        json_add_text(names, NULL, hosts.at[i].name);
    hostlist_free(&hosts);
    return status;
}

static int add_baseline(struct runner *runner)
{
    struct client client = {0};
    struct record record;
    int status = record_open_run(&record, runner->options->baseline, &runner->options->client,
                                 &client, &runner->err);
    if (status == 0)
        json_add(runner->request, "baseline", compare_make_baseline(record.result));
    else
        error_wrap(&runner->err, "--baseline");
    record_close(&record);
    client_close(&client);
    return status;
}

/* This and the stages below give 0, or an exit status with `err` set. */
static int prepare(struct runner *runner, const struct plan *plan, int argc, char **argv)
{
    const struct runner_options *options = runner->options;
    if (launch_check(&options->launch, &options->client, &runner->err) < 0)
        return EXIT_USAGE;
    cJSON *request = runner->request = json_object();
    char token[KEY_TEXT_SIZE];
    key_generate_text(token);
    json_add_text(request, "type", "submit");
    json_add_text(request, "token", token);
    json_add(request, "plan", plan_to_json(plan));
    json_add_flag(request, "strict", options->strict);
    json_add_flag(request, "allow_busy", options->allow_busy);
    add_command(request, argc, argv);
    if (options->expect && add_expectation(request, options->expect, &runner->err) < 0) {
        error_wrap(&runner->err, "--expect");
        return EXIT_USAGE;
    }
    int status = options->baseline ? add_baseline(runner) : 0;
    if (status != 0)
        return status;
    if (options->out && folder_prepare(options->out, &runner->err) < 0) {
        error_wrap(&runner->err, "--out");
        return EXIT_USAGE;
    }
    return 0;
}

/* The run is submitted once nobody more can be hoped for, so a failed ssh costs no waiting. */
static int start_workers(struct runner *runner)
{
    const struct runner_options *options = runner->options;
    struct client *client = &runner->client;
    int64_t deadline = clock_now() + runner->wait;
    runner->launch =
        launch_start(&options->launch, &options->client, runner->wait, client, &runner->err);
    if (!runner->launch)
        return client->failure;
    if (!options->quiet && !options->launch.local)
        log_info("starting the workers");
    cJSON *expect =
        launch_gather(runner->launch, client, deadline, options->expect != NULL, &runner->err);
    if (!expect)
        return client->failure;
    json_add_number(runner->request, "waited", to_seconds(runner->wait - (deadline - clock_now())));
    runner->wait = options->expect ? MAX_OF(deadline - clock_now(), 0) : 0;
    if (options->expect)
        cJSON_Delete(expect);
    else
        json_add(runner->request, "expect", expect);
    return 0;
}

static int connect_to_daemon(struct runner *runner)
{
    struct client *client = &runner->client;
    if (client_init(client, &runner->options->client, &runner->err) < 0)
        return client->failure;
    /* No daemon at the start is an error; one that goes away later is waited for. */
    cJSON *status = client_status(client, NULL, 0, &runner->err);
    int failure = status ? 0 : client->failure;
    cJSON_Delete(status);
    return failure;
}

static int submit(struct runner *runner)
{
    const struct runner_options *options = runner->options;
    struct client *client = &runner->client;
    if (!runner->launch || client_server_was_typed(&options->client))
        client->patience = options->reconnect;
    if (client->pool)
        json_add_text(runner->request, "pool", client->pool);
    json_add_number(runner->request, "wait", to_seconds(runner->wait));
    cJSON *reply = client_call(client, json_copy(runner->request), &runner->err);
    if (!reply)
        return client->failure;
    runner->run = xstrdup(json_text(reply, "run", ""));
    cJSON_Delete(reply);
    if (!options->quiet)
        log_info("run %s", runner->run);
    return 0;
}

static void show_progress(struct runner *runner, const cJSON *status)
{
    const struct runner_view *view = runner->view;
    if (view->progress && !runner->options->json)
        view->progress(view->arg, status);
    else if (!runner->options->quiet)
        progress_show(&runner->progress, status);
}

/* A refusal means that the run has just ended, and a lost daemon shows at the next request. */
static void cancel(struct runner *runner)
{
    progress_clear(&runner->progress);
    log_info("cancelling run %s", runner->run);
    cJSON *request = client_request(&runner->client, "cancel");
    json_add_text(request, "run", runner->run);
    cJSON_Delete(client_call(&runner->client, request, &runner->err));
}

static int follow(struct runner *runner)
{
    int64_t give_up = INT64_MAX;
    while (clock_now() < give_up) {
        if (interrupted() && give_up == INT64_MAX) {
            cancel(runner);
            give_up = clock_now() + CANCEL_TIMEOUT;
        }
        cJSON *status = client_status(&runner->client, runner->run, STATUS_INTERVAL, &runner->err);
        if (!status) {
            error_wrap(&runner->err, "run %s", runner->run);
            return EXIT_INCONCLUSIVE;
        }
        if (streq(json_text(status, "state", NULL), "done")) {
            if (runner->launch)
                launch_amend(runner->launch, status);
            cJSON_DeleteItemFromObjectCaseSensitive(status, "workers");
            runner->record = (struct record){.result = status, .client = &runner->client};
            return 0;
        }
        show_progress(runner, status);
        cJSON_Delete(status);
    }
    error_set(&runner->err, "run %s was cancelled, but has not ended", runner->run);
    return EXIT_INCONCLUSIVE;
}

/* From then on the record is the folder, and needs no daemon. */
static int save(struct runner *runner)
{
    const char *out = runner->options->out;
    if (!out && !runner->launch)
        return 0;
    char *folder = out ? xstrdup(out) : folder_choose(runner->run);
    struct buf log = {0};
    if (runner->launch)
        launch_read_log(runner->launch, &log);
    int status =
        folder_save(folder, &runner->record, runner->launch ? buf_text(&log) : NULL, &runner->err);
    buf_free(&log);
    if (status < 0) {
        free(folder);
        return error_wrap(&runner->err, "the results are not saved");
    }
    runner->record.folder = folder;
    return 0;
}

static int print(struct runner *runner)
{
    const struct runner_view *view = runner->view;
    if (view->print)
        return view->print(view->arg, &runner->record, &runner->err);
    if (runner->options->json) {
        cli_print_json(runner->record.result);
        return 0;
    }
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    summary_draw(&terminal, runner->record.result, SUMMARY_VERDICT_LAST);
    cli_print(&terminal.text);
    return 0;
}

static void stop_workers(struct runner *runner)
{
    if (!runner->launch)
        return;
    client_close(&runner->client);
    launch_stop(runner->launch, runner->record.result != NULL);
    runner->launch = NULL;
    runner->client.pool = NULL;
}

/* A verdict that could not be delivered whole does not count as a pass. */
static int conclude(struct runner *runner)
{
    int status = result_exit_status(runner->record.result, runner->options->strict);
    int undelivered = status == EXIT_PASS ? EXIT_INCONCLUSIVE : status;
    if (save(runner) < 0)
        status = cli_fail(undelivered, &runner->err);
    /* Printing can wait on a pager for ever, and should not keep processes waiting with it. */
    if (runner->record.folder)
        stop_workers(runner);
    if (print(runner) < 0)
        status = cli_fail(undelivered, &runner->err);
    if (runner->record.folder)
        log_info("saved in %s", runner->record.folder);
    return status;
}

static int execute(struct runner *runner)
{
    interrupt_catch();
    /* Whoever reads our output may go away; the run must still be cancelled or saved. */
    signal(SIGPIPE, SIG_IGN);
    int status =
        launch_wanted(&runner->options->launch) ? start_workers(runner) : connect_to_daemon(runner);
    if (status == 0)
        status = submit(runner);
    if (status == 0)
        status = follow(runner);
    progress_clear(&runner->progress);
    return status;
}

int runner_run(const struct runner_options *options, const struct plan *plan, int argc, char **argv,
               const struct runner_view *view)
{
    static const struct runner_view plain_view;
    struct runner runner = {
        .options = options,
        .view = view ? view : &plain_view,
        .wait = options->wait,
    };
    int status = prepare(&runner, plan, argc, argv);
    if (status == 0)
        status = execute(&runner);
    status = status == 0 ? conclude(&runner) : cli_fail_result(status, &runner.err, options->json);

    stop_workers(&runner);
    client_close(&runner.client);
    record_close(&runner.record);
    cJSON_Delete(runner.request);
    free(runner.run);
    return status;
}
