#include "tools/pgctl/save/prune.h"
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
    {"keep", .kind = OPTION_INT, FIELD(keep), .argument = "N",
     .help = "delete all but the latest N runs"},
    {"older-than", .kind = OPTION_DURATION, FIELD(older_than), .argument = "TIME",
     .needs_unit = true, .help = "delete the runs older than this; give a unit, as in 30d"},
    {0},
};

static void print_removed(const struct strings *runs, int removed)
{
    for (size_t i = 0; i < runs->count; i++)
        log_info("removed run %s", runs->at[i]);
    printf("removed %d run%s\n", removed, removed == 1 ? "" : "s");
}

static int prune_database(const struct prune_options *options)
{
    cJSON *request = json_object();
    json_add_text(request, "type", "prune");
    if (options->keep >= 0)
        json_add_integer(request, "keep", options->keep);
    else
        json_add_number(request, "older_than", to_seconds(options->older_than));
    int status;
    cJSON *reply = client_ask(&options->client, request, &status);
    struct strings runs = {0};
    json_texts(reply, "runs", &runs);
    if (reply)
        print_removed(&runs, json_int(reply, "removed", 0));
    strings_free(&runs);
    cJSON_Delete(reply);
    return status;
}

static int prune_saved(const struct prune_options *options, const char *folder)
{
    const struct prune_rule rule = {options->keep, options->older_than};
    struct strings runs = {0};
    struct error err;
    int failed = prune_folder(folder, &rule, &runs, &err);
    if (failed < 0)
        return cli_fail(EXIT_USAGE, &err);
    print_removed(&runs, (int)runs.count);
    strings_free(&runs);
    return failed > 0 ? EXIT_INCONCLUSIVE : EXIT_PASS;
}

static int check_options(const struct prune_options *options, const char *folder, struct error *err)
{
    const struct client_options *client = &options->client;
    if ((options->keep < 0) == (options->older_than < 0))
        return error_set(err, "give either --keep or --older-than");
    if (folder && (client_server_was_typed(client) || client_pool_was_typed(client)))
        return error_set(err, "a folder is pruned whole, and without a daemon: drop --server and "
                              "--pool");
    if (!folder && client->pool)
        return error_set(err,
                         "prune deletes the runs of every pool: drop --pool, and PGSTORE_POOL");
    return 0;
}

int prune_command(int argc, char **argv)
{
    struct prune_options options = {.keep = -1, .older_than = -1};
    const struct command_line line = {
        .usage = "pgctl prune [DIR] --keep N | --older-than TIME [OPTION]...",
        .summary = "Deletes finished runs of every pool from the daemon's database. With DIR, a "
                   "folder of saved runs such as pgstore-results, it deletes them from there "
                   "instead, and keeps any file that you added or changed.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    const char *folder = cli_operand(&operands, 0);
    struct error err;
    if (check_options(&options, folder, &err) < 0)
        status = cli_fail(EXIT_USAGE, &err);
    else
        status = folder ? prune_saved(&options, folder) : prune_database(&options);
    strings_free(&operands);
    return status;
}
