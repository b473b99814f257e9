#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/client.h"
#include "tools/pgctl/cmd/commands.h"

struct prune_options {
    int keep;
    int64_t older_than;
    struct client_options client;
};

#define FIELD(name) .offset = offsetof(struct prune_options, name)
static const struct option_spec specs[] = {
    {"keep", .kind = OPTION_INT, FIELD(keep), .argument = "N", .help = "all but the latest N"},
    {"older-than", .kind = OPTION_DURATION, FIELD(older_than), .argument = "TIME",
     .needs_unit = true, .help = "those older than this, with a unit, such as 30d"},
    {0},
};

static void print_removed(const cJSON *reply)
{
    const cJSON *run;
    cJSON_ArrayForEach(run, json_get(reply, "runs"))
        if (cJSON_IsString(run))
            log_info("removed run %s", run->valuestring);
    int removed = json_int(reply, "removed", 0);
    printf("removed %d run%s\n", removed, removed == 1 ? "" : "s");
}

int prune_command(int argc, char **argv)
{
    struct prune_options options = {.keep = -1, .older_than = -1};
    const struct command_line line = {
        .usage = "pgctl prune --keep N | --older-than TIME [OPTION]...",
        .summary = "Deletes finished runs, of every pool, from the daemon's database.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
    };
    int status;
    if (!cli_parse(&line, argc, argv, NULL, &status))
        return status;
    struct error err;
    if ((options.keep < 0) == (options.older_than < 0)) {
        error_set(&err, "give either --keep or --older-than");
        return cli_fail(EXIT_USAGE, &err);
    }
    if (options.client.pool) {
        error_set(&err, "prune deletes the runs of every pool: drop --pool, and PGSTORE_POOL");
        return cli_fail(EXIT_USAGE, &err);
    }
    cJSON *request = json_object();
    json_add_text(request, "type", "prune");
    if (options.keep >= 0)
        json_add_integer(request, "keep", options.keep);
    else
        json_add_number(request, "older_than", to_seconds(options.older_than));
    cJSON *reply = client_ask(&options.client, request, &status);
    if (reply)
        print_removed(reply);
    cJSON_Delete(reply);
    return status;
}
