/* --hosts: a worker on each host, over ssh.
 *
 * pdsh passes nothing to a remote command's standard input, which is where the key must go. So its
 * exec module runs the relay below once for each host; without pdsh, we do. After the key and any
 * settings, that input stays open as a lifeline: when it ends, the remote shell ends its worker. */
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/pgctl/launch/settings.h"

#define SSH_VARIABLE "PGSTORE_LAUNCH_SSH"
#define REMOTE_VARIABLE "PGSTORE_LAUNCH_REMOTE"
#define ENDED "ssh ended with status "

/* Takes the host as $1, and labels its output. Runs in a session of its own, also under pdsh, so
 * `kill 0` reaches only this relay. pdsh reads %% as %. */
#define RELAY(percent)                                                                         \
    "key=$" KEY_VARIABLE "; settings=$" SETTINGS_VARIABLE "\n"                                 \
    "unset " KEY_VARIABLE " " SETTINGS_VARIABLE "\n"                                           \
    "{ printf '" percent "s\\n' \"$key\" ${settings:+\"$settings\"}; read -r _; kill 0; } |\n" \
    "{ eval \"$" SSH_VARIABLE "\" '\"$1\" \"$" REMOTE_VARIABLE " $1\"' 2>&1; echo \"" ENDED    \
    "$?\"; } |\n"                                                                              \
    "while IFS= read -r line; do printf '" percent "s: " percent "s\\n' \"$1\" \"$line\"; done"

/* pgworker is looked for after the settings, which may be what puts it on PATH. */
static void append_worker_command(struct buf *script, const struct launch *launch, int ranks)
{
    struct buf finder = {0};
    launch_script_find_worker(&finder, "worker");
    buf_puts(&finder, "exec \"$worker\" \"$@\"");
    buf_puts(script, "/bin/sh -c ");
    text_append_shell_word(script, buf_text(&finder));
    buf_free(&finder);
    buf_puts(script, " pgworker --name=\"$1\" ");
    launch_script_server_flag(script, launch);
    struct strings flags = {0};
    launch_add_worker_flags(launch, ranks, &flags);
    for (size_t i = 0; i < flags.count; i++) {
        buf_puts(script, " ");
        text_append_shell_word(script, flags.at[i]);
    }
    strings_free(&flags);
}

/* One line, for a login shell of any kind. The relay adds the host's name. */
static char *remote_command(const struct launch *launch, int ranks)
{
    struct buf script = {0}, command = {0};
    buf_puts(&script, "IFS= read -r key; pgstore_host=$1; set -- ");
    append_worker_command(&script, launch, ranks);
    if (launch->settings)
        buf_puts(&script, "; IFS= read -r pgstore_settings");
    buf_printf(&script, "; exec 3<&0; printf \"%%s\\n\" \"$key\" | %s",
               launch->settings ? APPLY_SETTINGS : "\"$@\"");
    buf_puts(&script, " 3<&- & pid=$! ; { read -r _ <&3; kill $pid; } >/dev/null 2>&1 & "
                      "wait $pid; status=$?; kill $! 2>/dev/null; exit $status");
    buf_puts(&command, "exec /bin/sh -c ");
    text_append_shell_word(&command, buf_text(&script));
    buf_puts(&command, " pgworker");
    buf_free(&script);
    return buf_take(&command);
}

/* Hosts that are started with the same commands. */
struct login_group {
    int ranks;
    char *ssh;
    struct strings hosts;
};

/* Where ssh's own options begin in a command such as "env X=1 /usr/bin/ssh -l root". A wrapper of
 * another name gets options at its end. */
static size_t find_ssh_options(const char *command)
{
    char quote = '\0';
    for (const char *word = command, *at = command;; at++) {
        if (*at && (quote ? *at == quote : *at == '\'' || *at == '"'))
            quote = quote ? '\0' : *at;
        if (*at && (quote || !isblank((unsigned char)*at)))
            continue;
        bool is_ssh = at - word >= 3 && starts_with(at - 3, "ssh") &&
                      (at - 3 == word || at[-4] == '/') && !memchr(word, '=', (size_t)(at - word));
        if (is_ssh || !*at)
            return (size_t)(at - command);
        word = at + 1;
    }
}

/* Of two values ssh takes the first. So the host's come first, then the user's, and then ours. */
char *launch_ssh_command(const struct launch *launch, const struct hostlist_entry *host)
{
    const char *given = launch->options->ssh ? launch->options->ssh : "ssh";
    const char *extra = getenv("PDSH_SSH_ARGS_APPEND");
    size_t program = find_ssh_options(given);
    struct buf command = {0};
    buf_append(&command, given, program);
    if (host->user)
        buf_printf(&command, " -l %s", host->user);
    if (host->port)
        buf_printf(&command, " -p %d", host->port);
    buf_printf(&command, "%s %s -T -x -o BatchMode=yes -o ConnectTimeout=20", given + program,
               extra ? extra : "");
    return buf_take(&command);
}

static void add_variables(struct strings *variables, const struct launch *launch,
                          const struct login_group *group)
{
    char *remote = remote_command(launch, group->ranks);
    strings_addf(variables, KEY_VARIABLE "=%s", launch->key);
    strings_addf(variables, SETTINGS_VARIABLE "=%s", launch->settings ? launch->settings : "");
    strings_addf(variables, REMOTE_VARIABLE "=%s", remote);
    strings_addf(variables, SSH_VARIABLE "=%s", group->ssh);
    free(remote);
}

static int spawn(struct launch *launch, struct strings *argv, const struct strings *variables,
                 struct error *err)
{
    struct child_setup setup = {argv, variables, launch->lifeline[0], launch->log, launch->log};
    int status = children_spawn(&launch->children, &setup, err);
    strings_free(argv);
    return status;
}

static void add_relay(struct strings *argv, const char *script, const char *host)
{
    strings_add(argv, "/bin/sh");
    strings_add(argv, "-c");
    strings_add(argv, script);
    strings_add(argv, "relay");
    strings_add(argv, host);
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
    add_relay(&argv, RELAY("%%"), "%h");
    return spawn(launch, &argv, variables, err);
}

static int start_without_pdsh(struct launch *launch, const struct strings *hosts,
                              const struct strings *variables, struct error *err)
{
    for (size_t i = 0; i < hosts->count; i++) {
        struct strings argv = {0};
        add_relay(&argv, RELAY("%"), hosts->at[i]);
        if (spawn(launch, &argv, variables, err) < 0)
            return -1;
    }
    return 0;
}

static int start_group(struct launch *launch, const struct login_group *group, struct error *err)
{
    const struct strings *hosts = &group->hosts;
    struct strings variables = {0};
    bool use_pdsh = child_is_on_path("pdsh");
    /* pdsh takes a colon for the end of a module's name, even in an IPv6 address. */
    for (size_t i = 0; i < hosts->count; i++)
        use_pdsh &= !strchr(hosts->at[i], ':');
    add_variables(&variables, launch, group);
    int status = (use_pdsh ? start_with_pdsh : start_without_pdsh)(launch, hosts, &variables, err);
    strings_free(&variables);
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
        *group = (struct login_group){ranks, launch_ssh_command(launch, host)};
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
        free(group->ssh);
        strings_free(&group->hosts);
    }
    map_clear(&groups, free);
    return status;
}

/* Why a relay ended is the last thing that it said before. */
static void note_failures(struct launch *launch)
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
        if (starts_with(text, ENDED))
            launch_note_failure(launch, line, (int)strtol(text + strlen(ENDED), NULL, 10),
                                earlier ? earlier : text);
        else if (*text)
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
    note_failures(launch);
    struct map joined = launch_index_by_host(workers);
    size_t settled = 0;
    for (size_t i = 0; i < launch->hosts.count; i++) {
        const char *name = launch->hosts.at[i].name;
        settled += map_get_text(&joined, name) || map_get_text(&launch->failures, name);
    }
    map_clear(&joined, NULL);
    return settled == launch->hosts.count || all_ended(launch);
}

static cJSON *expectation(struct launch *launch, const cJSON *workers, struct error *err)
{
    if (cJSON_GetArraySize(workers) == 0 && all_ended(launch)) {
        launch_blame(launch, "pdsh", &launch->children.at[launch->first_worker], err);
        return NULL;
    }
    struct map joined = launch_index_by_host(workers);
    cJSON *hosts = json_array();
    for (size_t i = 0; i < launch->hosts.count; i++) {
        const char *name = launch->hosts.at[i].name;
        json_add_text(hosts, NULL, name);
        if (!map_get_text(&joined, name))
            launch_note_failure(launch, name, -1, "its worker did not join in time");
    }
    map_clear(&joined, NULL);
    return hosts;
}

const struct launch_method launch_on_hosts = {start, is_complete, expectation, ARRIVALS_PATIENCE};
