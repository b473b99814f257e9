/* With --local, pgworker is our child. A launcher starts a shell on each host, which becomes
 * pgworker or, if that does not run there, the command itself. Its variables all have our prefix,
 * since setting one that the user has exported would change the job's environment.
 *
 * --hosts runs a relay (relay.h) for each host, and no pdsh, which would hold output back until a
 * line ends. */
#include "tools/pgctl/launch/job.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/util/log.h"
#include "tools/pgctl/launch/job_signals.h"
#include "tools/pgctl/launch/relay.h"
#include "tools/pgctl/launch/remote.h"

#define WORKER "pgstore_worker"
#define ODD_VARIABLES "PGSTORE_LAUNCH_VARIABLES"

/* Unless it is 0, NCCL 2.29 to 2.32.3 hide every broadcast from a profiler, and spoil the events
 * that follow. All that 0 changes is a batch of broadcasts from several roots, which runs as in
 * earlier releases. Hosts must agree on it, so it is set here, even for one that is not watched,
 * and not by the wrapper. */
#define FUSED_BROADCASTS "NCCL_ALLGATHERV_ENABLE"
#define EXPORT_FUSED_BROADCASTS "export " FUSED_BROADCASTS "=\"${" FUSED_BROADCASTS "-0}\"; "

/* A shell may drop the variables that it cannot name, such as the functions that bash exports. So
 * they travel as words in one that it can, and env puts them back. */
#define DEFINE_EXEC                                                                            \
    "eval \"pgstore_exec() { exec ${" ODD_VARIABLES ":+env $" ODD_VARIABLES "} \\\"\\$@\\\"; " \
    "}\"; "

static void add_odd_variables(struct strings *variables)
{
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    struct buf words = {0};
    for (char **entry = environ; *entry; entry++) {
        if ((*entry)[strspn(*entry, plain)] == '=' || **entry == '-' || !strchr(*entry, '='))
            continue;
        buf_puts(&words, " ");
        text_append_shell_word(&words, *entry);
    }
    /* The kernel limits each entry to 128 KiB. */
    if (words.length > 0 && words.length < 100000)
        strings_addf(variables, ODD_VARIABLES "=%s", buf_text(&words));
    buf_free(&words);
}

/* All but --server and --name. */
static void add_wrapper_flags(const struct launch *launch, const struct launch_job *job,
                              struct strings *argv)
{
    strings_addf(argv, "--pool=%s", launch->pool);
    strings_addf(argv, "--job=%s", job->name);
    if (job->hang_after > 0)
        strings_addf(argv, "--hang-after=%.6f", MAX_OF(to_seconds(job->hang_after), 1e-6));
    if (job->on_hang)
        strings_addf(argv, "--on-hang=%s", job->on_hang);
    strings_add(argv, "--quiet");
}

/* The command is in "$@". A pgworker of the first release refuses --job before it comes to
 * --version. */
static void append_wrapping(struct buf *script, const struct strings *flags)
{
    launch_script_find_worker(script, WORKER);
    buf_puts(script, EXPORT_FUSED_BROADCASTS
             "if [ -z \"$" KEY_VARIABLE "$" MPI_KEY_VARIABLE "\" ]; then "
             "pgstore_why='the launcher does not pass on the environment'; "
             "elif \"$" WORKER "\" --job=x --version </dev/null >/dev/null 2>&1; then "
             "pgstore_exec \"$" WORKER "\"");
    launch_append_words(script, flags);
    buf_puts(script, " -- \"$@\"; else pgstore_why='pgworker is missing there, or too old'; fi; "
                     "printf 'pgctl: warning: the job runs unwatched on %s: %s\\n' "
                     "\"" TASK_HOST "\" \"$pgstore_why\" >&2; "
                     "unset " KEY_VARIABLE " " MPI_KEY_VARIABLE "; ");
}

static int spawn_here(struct launch *launch, struct strings *argv, struct strings *variables,
                      struct error *err)
{
    const struct child_setup setup = {argv,          variables,          STDIN_FILENO,
                                      STDOUT_FILENO, STDERR_FILENO,      CHILD_OUTLIVES,
                                      true,          job_signals_restore};
    int status = children_spawn(&launch->children, &setup, err);
    strings_free(argv);
    strings_free(variables);
    return status;
}

static int start_locally(struct launch *launch, const struct launch_job *job,
                         const struct strings *flags, struct error *err)
{
    struct strings argv = {0}, variables = {0};
    if (launch->key) {
        char *program = child_find_sibling("pgworker");
        strings_add(&argv, program);
        strings_add_all(&argv, flags);
        strings_add(&argv, "--");
        launch_add_key_variables(launch, &variables);
        if (!getenv(FUSED_BROADCASTS))
            strings_add(&variables, FUSED_BROADCASTS "=0");
        free(program);
    }
    strings_add_all(&argv, job->command);
    return spawn_here(launch, &argv, &variables, err);
}

static void add_task_shell(struct strings *argv, const struct strings *flags)
{
    struct buf script = {0};
    buf_puts(&script, DEFINE_EXEC "unset " ODD_VARIABLES "; ");
    if (flags->count > 0)
        append_wrapping(&script, flags);
    buf_puts(&script, "pgstore_exec \"$@\"");
    child_add_shell(argv, buf_text(&script), "pgctl");
    buf_free(&script);
}

static int start_by_launcher(struct launch *launch, const struct launch_job *job,
                             const struct strings *flags, struct error *err)
{
    struct strings argv = {0}, variables = {0};
    /* Through env, the prefix may begin with NAME=VALUE. */
    char *script = xasprintf(DEFINE_EXEC "pgstore_exec env %s \"$@\"", launch->options->launcher);
    child_add_shell(&argv, script, "--launcher");
    free(script);
    add_task_shell(&argv, flags);
    strings_add_all(&argv, job->command);
    add_odd_variables(&variables);
    if (launch->key)
        launch_add_key_variables(launch, &variables);
    return spawn_here(launch, &argv, &variables, err);
}

static int start_relay(struct launch *launch, const struct hostlist_entry *host,
                       const struct strings *common_variables, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "cannot make a socket for %s", host->name);
    *ARRAY_PUSH(launch->channels, launch->channel_count) = ends[1];
    char *pgctl = child_find_self(), *ssh = remote_ssh_variable(launch, host);
    char *words[] = {pgctl, RELAY_FOR_JOB, host->name, NULL};
    const struct strings argv = {words, COUNT_OF(words) - 1};
    struct strings variables = {0};
    strings_add_all(&variables, common_variables);
    strings_add(&variables, ssh);
    const struct child_setup setup = {&argv,         &variables,     ends[0], STDOUT_FILENO,
                                      STDERR_FILENO, CHILD_OUTLIVES, false,   job_signals_restore};
    int status = children_spawn(&launch->children, &setup, err);
    close(ends[0]);
    strings_free(&variables);
    free(ssh);
    free(pgctl);
    return status;
}

static int start_on_hosts(struct launch *launch, const struct launch_job *job,
                          const struct strings *flags, struct error *err)
{
    const struct remote_order order = {flags, job->command,
                                       launch->key ? EXPORT_FUSED_BROADCASTS : NULL};
    struct strings variables = {0};
    int status = remote_add_variables(launch, &order, &variables, err);
    for (size_t i = 0; i < launch->hosts.count && status == 0; i++)
        status = start_relay(launch, &launch->hosts.at[i], &variables, err);
    strings_free(&variables);
    return status;
}

static int start(struct launch *launch, const struct launch_job *job, struct error *err)
{
    const struct launch_options *options = launch->options;
    struct strings flags = {0};
    if (launch->key && !options->hosts && launch_add_server_flag(launch, &flags, err) < 0)
        return -1;
    if (launch->key)
        add_wrapper_flags(launch, job, &flags);
    int status = options->hosts   ? start_on_hosts(launch, job, &flags, err)
                 : options->local ? start_locally(launch, job, &flags, err)
                                  : start_by_launcher(launch, job, &flags, err);
    strings_free(&flags);
    return status;
}

int launch_job_check_worker(struct launch *launch, struct error *err)
{
    return !launch->options->local || launch_worker_version(launch, err) ? 0 : -1;
}

int launch_job_start(struct launch *launch, const struct launch_job *job)
{
    struct children *children = &launch->children;
    struct error err;
    launch->has_job = true;
    launch->first_command = children->count;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        launch->stream_flags[fd] = fcntl(fd, F_GETFL);
    int early = job_signals_hold();
    int status = early ? EXIT_SIGNALLED + early : 0;
    if (early) {
        log_info("the job is not started: %s", strsignal(early));
    } else if (start(launch, job, &err) < 0) {
        log_error("%s", err.text);
        status = EXIT_NOT_EXECUTED;
        /* The hosts that were started would wait for the rest. */
        for (size_t i = 0; i < launch->channel_count; i++)
            dprintf(launch->channels[i], "TERM\n");
    }
    bool is_here = status == 0 && !launch->options->hosts;
    job_signals_forward(is_here ? children->at[launch->first_command].pid : 0, launch->channels,
                        launch->channel_count);
    return status;
}

/* Returns whether that host has no more to come. A relay writes whole lines, and two at most. */
static bool read_news(struct launch *launch, size_t index)
{
    const char *host = launch->hosts.at[index].name;
    char text[PIPE_BUF] = "";
    ssize_t got = recv(launch->channels[index], text, sizeof text - 1, MSG_DONTWAIT);
    bool ended = got == 0 || (got < 0 && errno != EAGAIN);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        remote_note_news(launch, host, line);
    return ended || remote_has_chosen(launch, host);
}

static void tell_news_when_complete(struct launch *launch)
{
    bool complete = true;
    for (size_t i = 0; i < launch->channel_count; i++)
        complete &= read_news(launch, i);
    if (complete || !children_any_running(&launch->children, launch->first_command)) {
        remote_tell_news(launch);
        launch->told_news = true;
    }
}

bool launch_job_wait(struct launch *launch, int64_t deadline)
{
    children_wait(&launch->children, launch->first_command, deadline);
    if (!launch->told_news)
        tell_news_when_complete(launch);
    return !children_any_running(&launch->children, launch->first_command);
}

int launch_job_finish(struct launch *launch)
{
    job_signals_end();
    /* Each ssh makes them non-blocking, and several may leave them so. */
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && launch->options->hosts; fd++)
        fcntl(fd, F_SETFL, launch->stream_flags[fd]);

    const struct launched_process *first = NULL;
    const char *host = NULL;
    for (size_t i = 0; launch->first_command + i < launch->children.count; i++) {
        const struct launched_process *child = &launch->children.at[launch->first_command + i];
        if (child_exit_status(child) != 0 && (!first || child->ended_at < first->ended_at)) {
            first = child;
            host = launch->options->hosts ? launch->hosts.at[i].name : NULL;
        }
    }
    int status = first ? child_exit_status(first) : 0;
    if (first && host && launch->hosts.count > 1 && !job_signals_explain(status, first->ended_at))
        log_warn("%s was the first to fail, with status %d", host, status);
    return status;
}
