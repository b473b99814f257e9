/* With --local, pgworker is our child. A launcher or ssh starts a shell on each host, which becomes
 * pgworker or, if that does not run there, the command itself. Its variables all have our prefix,
 * since setting one that the user has exported would change the job's environment.
 *
 * --hosts runs one ssh for each host, and no pdsh, which would hold output back until a line ends.
 * The remote shell reads its script from standard input, as one line: so the key is on no command
 * line, and the user's words pass through no login shell. Each further line names a signal. */
#include "tools/pgctl/launch/job.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/util/log.h"
#include "tools/pgctl/launch/job_signals.h"
#include "tools/pgctl/launch/settings.h"

#define WORKER "pgstore_worker"
#define NEWLINE "pgstore_newline"
#define ODD_VARIABLES "PGSTORE_LAUNCH_VARIABLES"

/* Unless it is 0, NCCL 2.29 to 2.32.3 hide every broadcast from a profiler, and spoil the events
 * that follow. All that 0 changes is a batch of broadcasts from several roots, which runs as in
 * earlier releases. Hosts must agree on it, so it is set here, even for one that is not watched,
 * and not by the wrapper. */
#define FUSED_BROADCASTS "NCCL_ALLGATHERV_ENABLE"

static const int64_t CHECK_TIMEOUT = SECONDS(5);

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

/* Appends a space and a word, all on one line if `one_line`. */
static void append_word(struct buf *script, const char *word, bool one_line)
{
    struct buf quoted = {0};
    text_append_shell_word(&quoted, word);
    buf_puts(script, " ");
    for (const char *at = buf_text(&quoted); *at; at++)
        if (*at == '\n' && one_line)
            buf_puts(script, "'\"$" NEWLINE "\"'");
        else
            buf_append(script, at, 1);
    buf_free(&quoted);
}

static void append_words(struct buf *script, const struct strings *words, bool one_line)
{
    for (size_t i = 0; i < words->count; i++)
        append_word(script, words->at[i], one_line);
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

/* The command is in "$@", and `flags` are words for the shell. A pgworker of an older release
 * refuses --job before it comes to --version. */
static void append_wrapping(struct buf *script, const char *host, const char *flags)
{
    launch_script_find_worker(script, WORKER);
    buf_puts(script, "export " FUSED_BROADCASTS "=\"${" FUSED_BROADCASTS "-0}\"; ");
    buf_printf(script,
               "if [ -z \"$" KEY_VARIABLE "$" MPI_KEY_VARIABLE "\" ]; then "
               "pgstore_why='the launcher does not pass on the environment'; "
               "elif \"$" WORKER "\" --job=x --version </dev/null >/dev/null 2>&1; then "
               "pgstore_exec \"$" WORKER "\" %s -- \"$@\"; "
               "else pgstore_why='pgworker is missing there, or too old'; fi; "
               "printf 'pgctl: warning: the job runs unwatched on %%s: %%s\\n' \"%s\" "
               "\"$pgstore_why\" >&2; unset " KEY_VARIABLE " " MPI_KEY_VARIABLE "; ",
               flags, host);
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
    struct buf script = {0}, words = {0};
    append_words(&words, flags, false);
    buf_puts(&script, DEFINE_EXEC "unset " ODD_VARIABLES "; ");
    if (flags->count > 0)
        append_wrapping(&script, "${SLURMD_NODENAME:-$(uname -n)}", buf_text(&words));
    buf_puts(&script, "pgstore_exec \"$@\"");
    strings_add(argv, "/bin/sh");
    strings_add(argv, "-c");
    strings_add(argv, buf_text(&script));
    strings_add(argv, "pgctl");
    buf_free(&script);
    buf_free(&words);
}

static int start_by_launcher(struct launch *launch, const struct launch_job *job,
                             const struct strings *flags, struct error *err)
{
    struct strings argv = {0}, variables = {0};
    strings_add(&argv, "/bin/sh");
    strings_add(&argv, "-c");
    /* Through env, the prefix may begin with NAME=VALUE. */
    strings_addf(&argv, DEFINE_EXEC "pgstore_exec env %s \"$@\"", launch->options->launcher);
    strings_add(&argv, "--launcher");
    add_task_shell(&argv, flags);
    strings_add_all(&argv, job->command);
    add_odd_variables(&variables);
    if (launch->key)
        launch_add_key_variables(launch, &variables);
    return spawn_here(launch, &argv, &variables, err);
}

/* The outer shell stays, to turn death by a signal into a status: ssh would give 255 for that. */
#define REMOTE_COMMAND                                                   \
    "exec /bin/sh -c 'trap : INT QUIT HUP TERM; exec 3>&2 2>/dev/null; " \
    "(exec /bin/sh -c \"$0\" 2>&3 3>&-); exit $?' "                      \
    "'IFS= read -r pgstore_script && eval \"$pgstore_script\"'"

/* A signal to end goes to the session's whole group, as a terminal's does: a script would not pass
 * it on, and ssh would wait for the script's children. */
#define PASS_SIGNALS                                                                   \
    "{ trap '' INT QUIT HUP TERM; while read -r name; do case $name in USR*) false;; " \
    "*) kill -s \"$name\" -- -$PPID;; esac || kill -s \"$name\" $$; done; }"

/* The command is in "$@", and the host's name in $pgstore_host. */
static void append_start(struct buf *script, const struct launch *launch,
                         const struct launch_job *job, bool one_line)
{
    if (launch->key) {
        struct strings flags = {0};
        struct buf words = {0};
        add_wrapper_flags(launch, job, &flags);
        buf_puts(&words, "--name=\"$pgstore_host\" ");
        launch_script_server_flag(&words, launch);
        append_words(&words, &flags, one_line);
        buf_puts(script, DEFINE_EXEC);
        append_wrapping(script, "$pgstore_host", buf_text(&words));
        strings_free(&flags);
        buf_free(&words);
    }
    buf_puts(script, "exec \"$@\"");
}

/* The wrapper comes after them, since it must see the job's NCCL variables. */
static void append_start_after_settings(struct buf *script, const struct launch *launch,
                                        const struct launch_job *job)
{
    struct buf start = {0};
    buf_puts(&start, "pgstore_host=$1; shift; ");
    append_start(&start, launch, job, false);
    buf_puts(script, "set -- /bin/sh -c");
    append_word(script, buf_text(&start), true);
    buf_puts(script, " pgctl \"$pgstore_host\" \"$@\"; pgstore_settings=");
    text_append_shell_word(script, launch->settings);
    buf_puts(script, "; " APPLY_SETTINGS);
    buf_free(&start);
}

/* The command stays in the foreground, since a shell has one in the background ignore SIGINT. */
static void append_remote_script(struct buf *script, const struct launch *launch,
                                 const struct launch_job *job, const char *host)
{
    buf_puts(script, NEWLINE "=$(printf '\\n.'); " NEWLINE "=${" NEWLINE "%.}; pgstore_host=");
    text_append_shell_word(script, host);
    char *working = get_current_dir_name();
    if (working) {
        buf_puts(script, "; cd");
        append_word(script, working, true);
        buf_puts(script, " 2>/dev/null");
    }
    free(working);
    buf_puts(script,
             "; exec 3<&0 </dev/null; (" PASS_SIGNALS " <&3 &) >/dev/null 2>&1; exec 3<&-; set --");
    append_words(script, job->command, true);
    buf_puts(script, "; ");
    if (launch->key)
        buf_printf(script, "export " KEY_VARIABLE "=%s; ", launch->key);
    if (launch->settings)
        append_start_after_settings(script, launch, job);
    else
        append_start(script, launch, job, true);
    buf_puts(script, "\n");
}

/* A socket that holds that host's script. Returns the end that ssh reads. */
static int open_channel(struct launch *launch, const struct launch_job *job, const char *host,
                        struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "cannot make a socket for %s", host);
    struct buf script = {0};
    append_remote_script(&script, launch, job, host);
    bool sent = send(ends[1], script.data, script.length, MSG_DONTWAIT) == (ssize_t)script.length;
    buf_free(&script);
    if (sent) {
        *ARRAY_PUSH(launch->channels, launch->channel_count) = ends[1];
        return ends[0];
    }
    close(ends[0]);
    close(ends[1]);
    return error_set(err, "the command and its settings are too long for --hosts");
}

static int start_on_host(struct launch *launch, const struct launch_job *job,
                         const struct hostlist_entry *host, struct error *err)
{
    int input = open_channel(launch, job, host->name, err);
    if (input < 0)
        return -1;
    char *ssh = launch_ssh_command(launch, host);
    struct strings argv = {0};
    strings_add(&argv, "/bin/sh");
    strings_add(&argv, "-c");
    strings_addf(&argv, "%s \"$@\"", ssh);
    strings_add(&argv, "--ssh");
    strings_add(&argv, host->name);
    strings_add(&argv, REMOTE_COMMAND);
    const struct child_setup setup = {&argv,         NULL,           input, STDOUT_FILENO,
                                      STDERR_FILENO, CHILD_OUTLIVES, false, job_signals_restore};
    int status = children_spawn(&launch->children, &setup, err);
    close(input);
    strings_free(&argv);
    free(ssh);
    return status;
}

static int start(struct launch *launch, const struct launch_job *job, struct error *err)
{
    int status = 0;
    if (launch->options->hosts) {
        for (size_t i = 0; i < launch->hosts.count && status == 0; i++)
            status = start_on_host(launch, job, &launch->hosts.at[i], err);
        return status;
    }
    struct strings flags = {0};
    if (launch->key) {
        status = launch_add_server_flag(launch, &flags, err);
        add_wrapper_flags(launch, job, &flags);
    }
    if (status == 0)
        status =
            (launch->options->local ? start_locally : start_by_launcher)(launch, job, &flags, err);
    strings_free(&flags);
    return status;
}

int launch_job_check_worker(struct launch *launch, struct error *err)
{
    if (!launch->options->local)
        return 0;
    char *words[] = {child_find_sibling("pgworker"), "--job=x", "--version", NULL};
    const struct strings argv = {words, COUNT_OF(words) - 1};
    int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
    const struct child_setup setup = {&argv, NULL, nowhere, nowhere, launch->log};
    struct children check = {0};
    int status = children_spawn(&check, &setup, err);
    children_wait(&check, 0, clock_now() + CHECK_TIMEOUT);
    if (status == 0 && (!check.at[0].ended || check.at[0].status != 0))
        status = launch_blame(launch, "pgworker", &check.at[0], err);
    children_end(&check, 0, 0);
    children_free(&check, 0);
    close(nowhere);
    free(words[0]);
    return status;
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

bool launch_job_wait(struct launch *launch, int64_t deadline)
{
    children_wait(&launch->children, launch->first_command, deadline);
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
    if (host && launch->hosts.count > 1)
        log_warn("%s was the first to fail, with status %d", host, status);
    return status;
}
