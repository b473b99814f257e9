#include "proto/report/describe.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/lookup/last_launch.h"

static int cancel(struct client *client, const char *name, struct error *err)
{
    cJSON *status = client_status(client, name, 0, err);
    if (!status)
        return -1;
    const char *verdict = json_text(status, "verdict", NULL);
    /* By its id, as a later job may take the name meanwhile. */
    const char *run = json_text(status, "run", name), *job = json_text(status, "job", NULL);
    int outcome = client_cancel(client, run, err);
    if (outcome == 0 && verdict)
        log_info("run %s had already ended: %s", run, verdict);
    else if (outcome == 0 && job)
        log_info("stopped watching job %s, run %s; the job itself goes on", job, run);
    else if (outcome == 0)
        log_info("cancelled run %s", run);
    cJSON_Delete(status);
    return outcome;
}

/* A folder of that name may hold an earlier run, so the daemon comes before what was saved. */
static int find_and_cancel(const char *name, const struct client_options *options,
                           struct client *client, struct error *err)
{
    struct run_source source = {0};
    struct error ignored;
    if (!client_server_was_typed(options))
        last_launch_or_run(&source, name, options, client, &ignored);
    bool ready =
        source.client || client->server.port != 0 || client_init(client, options, err) == 0;
    int outcome = ready ? cancel(client, source.client ? source.result.run : name, err) : -1;
    if (outcome < 0 && source.folder && source.result.state == RESULT_DONE &&
        streq(source.result.run, name)) {
        log_info("run %s had already ended: %s", source.result.run,
                 describe_outcome(&source.result));
        outcome = 0;
    }
    run_source_close(&source);
    return outcome;
}

int cancel_command(int argc, char **argv)
{
    struct client_options options = {0};
    const struct command_line line = {
        .usage = "pgctl cancel RUN|JOB|DIR [OPTION]...",
        .summary = "Stops a run. What it has measured is kept, and its workers are free for the "
                   "next run. A watched job keeps running, but is no longer watched.",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
        .min_operands = 1,
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct client client = {0};
    struct error err;
    status = EXIT_PASS;
    if (find_and_cancel(operands.at[0], &options, &client, &err) < 0)
        status = cli_fail(client.failure, &err);
    client_close(&client);
    strings_free(&operands);
    return status;
}
