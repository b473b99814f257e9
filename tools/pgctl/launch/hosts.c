/* --hosts: a worker on each host, over ssh.
 *
 * pdsh passes nothing to a remote command's standard input, which is where the key must go. So its
 * exec module runs a relay (relay.h) once for each host; without pdsh, we do. The relay's input is
 * a lifeline: when that ends, the host ends its worker. */
#include <stdlib.h>

#include "proto/plan/launch_status.h"
#include "tools/pgctl/launch/relay.h"
#include "tools/pgctl/launch/remote.h"

/* Hosts that are started with the same commands. */
struct login_group {
    int ranks;
    char *ssh_variable;
    struct strings hosts;
};

static int spawn(struct launch *launch, struct strings *argv, const struct strings *variables,
                 struct error *err)
{
    struct child_setup setup = {argv, variables, launch->lifeline[0], launch->log, launch->log};
    int status = children_spawn(&launch->children, &setup, err);
    strings_free(argv);
    return status;
}

static int start_with_pdsh(struct launch *launch, const struct strings *hosts,
                           const struct strings *variables, struct error *err)
{
    struct strings argv = {0};
    strings_add(&argv, "pdsh");
    strings_add(&argv, "-N");
    strings_add(&argv, "-Rexec");
    /* Every worker runs until the end, so the default of 32 at a time would never finish. */
    strings_addf(&argv, "-f%zu", hosts->count);
    for (size_t i = 0; i < hosts->count; i++)
        strings_addf(&argv, "-w%s", hosts->at[i]);
    char *pgctl = child_find_self();
    struct buf escaped = {0};
    for (const char *at = pgctl; *at; at++)
        buf_printf(&escaped, *at == '%' ? "%%%c" : "%c", *at);
    strings_add(&argv, buf_text(&escaped));
    strings_add(&argv, RELAY_FOR_RUN);
    strings_add(&argv, "%h");
    buf_free(&escaped);
    free(pgctl);
    return spawn(launch, &argv, variables, err);
}

static int start_without_pdsh(struct launch *launch, const struct strings *hosts,
                              const struct strings *variables, struct error *err)
{
    char *pgctl = child_find_self();
    int status = 0;
    for (size_t i = 0; i < hosts->count && status == 0; i++) {
        struct strings argv = {0};
        strings_add(&argv, pgctl);
        strings_add(&argv, RELAY_FOR_RUN);
        strings_add(&argv, hosts->at[i]);
        status = spawn(launch, &argv, variables, err);
    }
    free(pgctl);
    return status;
}

/* pdsh takes a colon for the end of a module's name, even in an IPv6 address. */
static bool can_use_pdsh(const struct strings *hosts)
{
    char *pdsh = child_find_on_path("pdsh");
    bool can = pdsh != NULL;
    for (size_t i = 0; i < hosts->count; i++)
        can &= !strchr(hosts->at[i], ':');
    free(pdsh);
    return can;
}

static int start_group(struct launch *launch, const struct login_group *group, struct error *err)
{
    const struct strings *hosts = &group->hosts;
    struct strings flags = {0}, variables = {0};
    launch_add_worker_flags(launch, group->ranks, &flags);
    strings_add(&variables, group->ssh_variable);
    int status = remote_add_variables(launch, &(struct remote_order){&flags}, &variables, err);
    if (status == 0)
        status = (can_use_pdsh(hosts) ? start_with_pdsh : start_without_pdsh)(launch, hosts,
                                                                              &variables, err);
    strings_free(&variables);
    strings_free(&flags);
    return status;
}

static void add_to_group(struct map *groups, const struct launch *launch,
                         const struct hostlist_entry *host)
{
    int ranks = launch->options->ranks ? launch->options->ranks : host->slots;
    char *key = xasprintf("%d %d %s", ranks, host->port, host->user ? host->user : "");
    struct login_group *group = map_get_text(groups, key);
    if (!group) {
        group = xcalloc(1, sizeof *group);
        *group = (struct login_group){ranks, remote_ssh_variable(launch, host)};
        map_put_text(groups, key, group);
    }
    strings_add(&group->hosts, host->name);
    free(key);
}

static int start(struct launch *launch, struct error *err)
{
    struct map groups = {0};
    for (size_t i = 0; i < launch->hosts.count; i++)
        add_to_group(&groups, launch, &launch->hosts.at[i]);
    int status = 0;
    MAP_FOREACH(entry, &groups) {
        struct login_group *group = map_value(entry);
        if (status == 0)
            status = start_group(launch, group, err);
        free(group->ssh_variable);
        strings_free(&group->hosts);
    }
    map_clear(&groups, free);
    return status;
}

/* Why a relay ended is the last thing that it said before. */
static void read_relays(struct launch *launch)
{
    struct buf log = {0};
    struct map last_words = {0};
    launch_peek_log(launch, &log);
    char *rest = log.data;
    for (char *line; (line = strsep(&rest, "\n")) && rest;) {
        char *text = strstr(line, ": ");
        if (!text || launch_note_setup_failure(launch, line))
            continue;
        *text = '\0';
        text = text_trim(text + 1);
        const char *earlier = map_get_text(&last_words, line);
        if (starts_with(text, NEWS_ENDED))
            launch_note_failure(launch, line, (int)strtol(text + strlen(NEWS_ENDED), NULL, 10),
                                earlier ? earlier : text);
        else if (*text && !remote_note_news(launch, line, text))
            map_put_text(&last_words, line, text);
    }
    map_clear(&last_words, NULL);
    buf_free(&log);
}

static bool all_ended(const struct launch *launch)
{
    return !children_any_running(&launch->children, launch->first_worker);
}

static bool is_complete(struct launch *launch, const cJSON *workers)
{
    read_relays(launch);
    struct map joined = launch_index_by_host(workers);
    size_t settled = 0;
    for (size_t i = 0; i < launch->hosts.count; i++) {
        const char *name = launch->hosts.at[i].name;
        bool failed = map_get_text(&launch->failures, name);
        /* The worker can be faster than the news of its copy. */
        settled += failed || (map_get_text(&joined, name) && !remote_is_copying(launch, name));
        /* A copy is an arrival under way, and its relay ends it if it stalls. */
        if (!failed && remote_is_copying(launch, name))
            launch->last_join = clock_now();
    }
    map_clear(&joined, NULL);
    return settled == launch->hosts.count || all_ended(launch);
}

static cJSON *expectation(struct launch *launch, const cJSON *workers, struct error *err)
{
    if (cJSON_GetArraySize(workers) == 0 && map_count(&launch->failures) == 0 &&
        all_ended(launch)) {
        launch_blame(launch, "pdsh", &launch->children.at[launch->first_worker], err);
        return NULL;
    }
    struct map joined = launch_index_by_host(workers);
    cJSON *hosts = json_array();
    for (size_t i = 0; i < launch->hosts.count; i++) {
        const char *name = launch->hosts.at[i].name;
        json_add_text(hosts, NULL, name);
        if (map_get_text(&joined, name))
            continue;
        if (remote_is_copying(launch, name))
            launch_note_failure(launch, name, LAUNCH_NOT_COPIED,
                                "the copy of pgworker did not arrive in time");
        else
            launch_note_failure(launch, name, -1, "its worker did not join in time");
    }
    remote_tell_news(launch);
    map_clear(&joined, NULL);
    return hosts;
}

const struct launch_method launch_on_hosts = {start, is_complete, expectation, ARRIVALS_PATIENCE};
