#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/client.h"
#include "tools/pgctl/commands.h"

int cancel_command(int argc, char **argv)
{
    struct client_options options = {0};
    const struct command_line line = {
        .usage = "pgctl cancel RUN [OPTION]...",
        .summary = "Stops a run. Its rows are kept, and its workers are free for the next.",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
        .min_operands = 1,
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    cJSON *request = json_object();
    json_add_text(request, "type", "cancel");
    json_add_text(request, "run", operands.at[0]);
    cJSON *reply = client_ask(&options, request, &status);
    if (reply)
        log_info("cancelled run %s", json_text(reply, "run", operands.at[0]));
    cJSON_Delete(reply);
    strings_free(&operands);
    return status;
}
