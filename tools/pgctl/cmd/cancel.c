#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/client.h"
#include "tools/pgctl/cmd/commands.h"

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

int cancel_command(int argc, char **argv)
{
    struct client_options options = {0};
    const struct command_line line = {
        .usage = "pgctl cancel RUN|JOB [OPTION]...",
        .summary = "Stops a run. Its rows are kept, and its workers are free for the next. A "
                   "watched job goes on, unwatched.",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
        .min_operands = 1,
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct client client;
    struct error err;
    status = EXIT_PASS;
    if (client_init(&client, &options, &err) < 0 || cancel(&client, operands.at[0], &err) < 0)
        status = cli_fail(client.failure, &err);
    client_close(&client);
    strings_free(&operands);
    return status;
}
