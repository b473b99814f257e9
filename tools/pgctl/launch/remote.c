#include "tools/pgctl/launch/remote.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "proto/plan/backends.h"
#include "proto/plan/launch_status.h"
#include "proto/util/log.h"
#include "tools/pgctl/launch/relay.h"
#include "tools/pgctl/launch/settings.h"
#include "tools/pgctl/launch/worker_files.h"

extern const char embedded_remote_sh[];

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
char *remote_ssh_variable(const struct launch *launch, const struct hostlist_entry *host)
{
    const char *given = launch->options->ssh ? launch->options->ssh : "ssh";
    const char *extra = getenv("PDSH_SSH_ARGS_APPEND");
    size_t program = find_ssh_options(given);
    struct buf command = {0};
    buf_puts(&command, RELAY_SSH_VARIABLE "=");
    buf_append(&command, given, program);
    if (host->user)
        buf_printf(&command, " -l %s", host->user);
    if (host->port)
        buf_printf(&command, " -p %d", host->port);
    buf_printf(&command, "%s %s -T -x -o BatchMode=yes -o ConnectTimeout=20", given + program,
               extra ? extra : "");
    return buf_take(&command);
}

static void append_fetching(struct buf *script, const struct worker_files *files)
{
    launch_append_assignment(script, "pgstore_has_files", files->paths.count > 0 ? "yes" : "");
    buf_puts(script, "pgstore_fetch_files() { :");
    for (size_t i = 0; i < files->names.count; i++) {
        buf_printf(script, " && pgstore_fetch %zu ", i);
        text_append_shell_word(script, files->names.at[i]);
    }
    for (size_t i = 0; i < files->link_names.count; i++) {
        char *words[] = {files->link_targets.at[i], files->link_names.at[i], NULL};
        buf_puts(script, " && pgstore_link");
        launch_append_words(script, &(struct strings){words, COUNT_OF(words) - 1});
    }
    buf_puts(script, "; }; ");
}

/* What a host's pgworker must say to --version. With "" any that starts will do, as it must if ours
 * cannot do the work: a build on a login node may lack the backend. */
static const char *version_wanted(struct launch *launch, bool for_job)
{
    struct error ignored;
    const char *version = launch_worker_version(launch, &ignored);
    if (!version) {
        if (!for_job)
            log_warn(
                "pgworker does not start on this machine, so the hosts may use any build of it");
        return "";
    }
    const char *backend = launch->options->backend ? launch->options->backend : backend_names[0];
    const char *built = strstr(version, "backends:");
    return for_job || (built && strstr(built, backend)) ? version : "";
}

static void append_build(struct buf *script, struct launch *launch, bool for_job)
{
    struct utsname here;
    uname(&here);
    launch_append_assignment(script, "pgstore_version", version_wanted(launch, for_job));
    launch_script_find_worker(script, "pgstore_usual_path");
    launch_append_assignment(script, "pgstore_machine", here.machine);
}

/* Without an address of its own, the daemon is where ssh came from. */
static void append_arguments(struct buf *script, const struct launch *launch,
                             const struct remote_order *order)
{
    char address[ADDRESS_TEXT_SIZE];
    struct buf words = {0};
    buf_puts(&words, "--name=\"$pgstore_host\" --server=");
    if (launch->server.host[0])
        text_append_shell_word(&words, address_format(&launch->server, address));
    else
        buf_printf(&words, "\"[${SSH_CONNECTION%%%% *}]:%d\"", launch->server.port);
    launch_append_words(&words, order->flags);
    if (order->command)
        buf_puts(&words, " -- \"$@\"");
    launch_append_assignment(script, "pgstore_arguments", buf_text(&words));
    buf_free(&words);
}

/* What every stage of remote.sh knows. It is in their environment, so it holds no secret. */
static char *make_stages(struct launch *launch, const struct remote_order *order,
                         const struct worker_files *files)
{
    struct buf script = {0};
    const char *purpose = !order->command ? "run" : launch->key ? "watched" : "unwatched";
    launch_append_assignment(&script, "pgstore_purpose", purpose);
    launch_append_assignment(&script, "pgstore_exports", order->exports ? order->exports : "");
    launch_append_assignment(&script, "pgstore_news_copied", NEWS_COPIED);
    launch_append_assignment(&script, "pgstore_news_other_build", NEWS_OTHER_BUILD);
    buf_printf(&script,
               "pgstore_other_architecture=%d pgstore_not_copied=%d pgstore_incompatible=%d; ",
               LAUNCH_OTHER_ARCHITECTURE, LAUNCH_NOT_COPIED, LAUNCH_INCOMPATIBLE);
    if (launch->key) {
        append_build(&script, launch, order->command != NULL);
        append_fetching(&script, files);
        append_arguments(&script, launch, order);
    }
    buf_printf(&script, "\n%s", embedded_remote_sh);
    return buf_take(&script);
}

/* A worker reads the key from its input. A job's input is its own, so its wrapper takes the key out
 * of the environment. */
static void append_key(struct buf *script, const struct launch *launch, bool for_job)
{
    char *input = for_job ? xstrdup("") : xasprintf("%s\n", launch->key);
    launch_append_assignment(script, "pgstore_input", input);
    free(input);
    if (for_job && launch->key)
        launch_append_assignment(script, "export " KEY_VARIABLE, launch->key);
}

int remote_add_variables(struct launch *launch, const struct remote_order *order,
                         struct strings *variables, struct error *err)
{
    struct worker_files files = {0};
    worker_files_list(&files);
    char *stages = make_stages(launch, order, &files), *working = get_current_dir_name();
    struct buf script = {0};
    append_key(&script, launch, order->command != NULL);
    launch_append_assignment(&script, "pgstore_working_folder", working ? working : ".");
    launch_append_assignment(&script, "export " SETTINGS_VARIABLE,
                             launch->settings ? launch->settings : "");
    launch_append_assignment(&script, "export PGSTORE_LAUNCH_SCRIPT", stages);
    buf_puts(&script, "set -- login '' ''");
    if (order->command)
        launch_append_words(&script, order->command);
    buf_puts(&script, "; eval \"$PGSTORE_LAUNCH_SCRIPT\"");

    int status = relay_add_variables(variables, buf_text(&script), &files.paths, err);
    buf_free(&script);
    free(working);
    free(stages);
    worker_files_free(&files);
    return status;
}

bool remote_note_news(struct launch *launch, const char *host, const char *line)
{
    if (!streq(line, NEWS_COPYING) && !streq(line, NEWS_NO_COPY) &&
        !starts_with(line, NEWS_COPIED) && !starts_with(line, NEWS_OTHER_BUILD))
        return false;
    if (!remote_has_chosen(launch, host))
        free(map_put_text(&launch->news, host, xstrdup(line)));
    return true;
}

bool remote_is_copying(const struct launch *launch, const char *host)
{
    return streq(map_get_text(&launch->news, host), NEWS_COPYING);
}

bool remote_has_chosen(const struct launch *launch, const char *host)
{
    return map_get_text(&launch->news, host) && !remote_is_copying(launch, host);
}

/* Appends the hosts whose news begins so, and returns the rest of the first one's, or NULL. */
static const char *append_hosts_with(struct buf *out, const struct launch *launch, const char *kind)
{
    struct strings hosts = {0};
    const char *first = NULL;
    for (size_t i = 0; i < launch->hosts.count; i++) {
        const char *news = map_get_text(&launch->news, launch->hosts.at[i].name);
        if (!news || !starts_with(news, kind))
            continue;
        strings_add(&hosts, launch->hosts.at[i].name);
        first = first ? first : news + strlen(kind);
    }
    if (first)
        hostlist_format(out, &hosts);
    strings_free(&hosts);
    return first;
}

void remote_tell_news(const struct launch *launch)
{
    struct buf copied = {0}, others = {0};
    if (append_hosts_with(&copied, launch, NEWS_COPIED) && !launch->quiet)
        log_info("copied pgworker to %s, where this build is not installed", buf_text(&copied));
    const char *why = append_hosts_with(&others, launch, NEWS_OTHER_BUILD);
    if (why)
        log_warn("using another build of pgworker on %s: %s", buf_text(&others), why);
    buf_free(&copied);
    buf_free(&others);
}
