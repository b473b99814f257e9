#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/plan/hostlist.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/client.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/fleet.h"

struct hosts_options {
    const char *clear, *forget, *list;
    bool json, verbose;
    struct client_options client;
};

#define FIELD(name) .offset = offsetof(struct hosts_options, name)
static const struct option_spec specs[] = {
    {"verbose", 'v', OPTION_FLAG, FIELD(verbose), .help = "print a row for each host"},
    {"json", .kind = OPTION_FLAG, FIELD(json), .help = "print them as JSON"},
    {"list", .kind = OPTION_TEXT, FIELD(list), .argument = "healthy|unknown|suspect|failed",
     .choices = host_state_names, .once = true,
     .help = "print only a host list of those in this state"},
    {"clear", .kind = OPTION_TEXT, FIELD(clear), .argument = "REASON",
     .help = "mark the faults of these hosts, or of a named switch, as fixed"},
    {"forget", .kind = OPTION_TEXT, FIELD(forget), .argument = "REASON",
     .help = "take these hosts off the list, until a run includes them again"},
    {0},
};

static cJSON *request_about(const char *type, const struct hostlist *hosts)
{
    cJSON *request = json_object();
    json_add_text(request, "type", type);
    struct strings names = {0};
    hostlist_names(hosts, &names);
    if (names.count > 0)
        hostlist_to_json(request, "host", &names);
    strings_free(&names);
    return request;
}

static int clear(const struct hosts_options *options, const struct hostlist *hosts)
{
    cJSON *request = request_about("clear", hosts);
    const struct passwd *account = getpwuid(getuid());
    json_add_known_text(request, "user",
                        getenv("SUDO_USER") ? getenv("SUDO_USER")
                        : account           ? account->pw_name
                                            : NULL);
    json_add_text(request, "reason", options->forget ? options->forget : options->clear);
    json_add_flag(request, "forget", options->forget);
    int status;
    cJSON *reply = client_ask(&options->client, request, &status);
    const char *cleared = json_text(reply, "cleared", "");
    if (*cleared)
        log_info("%s %s", options->forget ? "removed" : "cleared", cleared);
    else if (reply)
        log_info("nothing stood against them");
    cJSON_Delete(reply);
    return status;
}

static void print_fleet(const struct hosts_options *options, const struct fleet_status *fleet,
                        bool named)
{
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    if (options->list)
        fleet_draw_list(&terminal, fleet, name_index(host_state_names, options->list));
    else if (fleet->host_count == 0)
        log_info("no run on this daemon has tested a host yet; drills do not count, and a launched "
                 "run only with --server");
    else if (options->verbose)
        fleet_draw_table(&terminal, fleet);
    else if (named && fleet->host_count <= MOST_DETAILED_HOSTS)
        fleet_draw_details(&terminal, fleet);
    else
        fleet_draw_summary(&terminal, fleet);
    cli_print(&terminal.text);
}

static int show(const struct hosts_options *options, const struct hostlist *hosts)
{
    int status;
    cJSON *reply = client_ask(&options->client, request_about("hosts", hosts), &status);
    if (!reply)
        return status;
    cJSON_DeleteItemFromObjectCaseSensitive(reply, "type");
    if (options->json) {
        cli_print_json(reply);
    } else {
        struct fleet_status fleet = fleet_status_from_json(reply);
        print_fleet(options, &fleet, hosts->count > 0);
        fleet_status_free(&fleet);
    }
    if (json_text(reply, "near", NULL))
        log_info("the fleet has %s", json_text(reply, "near", NULL));
    cJSON_Delete(reply);
    return status;
}

static int answer(const struct hosts_options *options, const char *names)
{
    struct error err;
    struct hostlist hosts = {0};
    bool changes = options->clear || options->forget;
    int status = names ? hostlist_load(names, HOSTLIST_ANY_SLOTS, &hosts, &err) : 0;
    if (options->clear && options->forget)
        status = error_set(&err, "give --clear or --forget, not both");
    else if (options->list && options->json)
        status = error_set(&err, "give --list or --json, not both");
    else if (changes && !names)
        status = error_set(&err, "name the hosts, as in: pgctl hosts gpu03 --%s 'GPU replaced'",
                           options->clear ? "clear" : "forget");
    if (status < 0)
        status = cli_fail(EXIT_USAGE, &err);
    else if (changes)
        status = clear(options, &hosts);
    if (status == EXIT_PASS && (!changes || options->json))
        status = show(options, &hosts);
    hostlist_free(&hosts);
    return status;
}

int hosts_command(int argc, char **argv)
{
    struct hosts_options options = {0};
    const struct command_line line = {
        .usage = "pgctl hosts [HOSTLIST]... [OPTION]...",
        .summary = "Says which hosts are bad now, why, since when, and when each was last tested, "
                   "from all of the daemon's runs. If you name up to 8 hosts, it also shows how "
                   "the speeds of their GPUs and network have changed.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .max_operands = HOSTLIST_MAX_HOSTS,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct buf names = {0};
    for (size_t i = 0; i < operands.count; i++)
        buf_printf(&names, "%s%s", i ? "," : "", operands.at[i]);
    status = answer(&options, operands.count ? buf_text(&names) : NULL);
    buf_free(&names);
    strings_free(&operands);
    return status;
}
