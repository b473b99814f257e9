/* This process only waits for the command, and passes on signals and text. All that may be slow or
 * go wrong is the watcher's, which starts after the command and holds none of its streams. The
 * socket is bound before either, so a board that comes early waits there. */
#include "worker/watch/wrapper.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/descriptors.h"
#include "proto/util/log.h"
#include "proto/wire/key_file.h"
#include "worker/watch/command.h"
#include "worker/watch/log_relay.h"
#include "worker/watch/signal_relay.h"

#define LOG_PERIOD MILLISECONDS(200)
#define END_LIMIT SECONDS(1)

enum {
    MOST_UNWRITTEN = 1 << 20,
    SOCKET_NAME_DIGITS = 32,
    WATCHER_ID_DIGITS = 16,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

/* Open MPI passes on the variables with its prefix. */
static const char *const key_variables[] = {"PGSTORE_LAUNCH_KEY", "OMPI_PGSTORE_LAUNCH_KEY"};

struct command_wrapper {
    const struct wrapper_config *config;
    struct setup setup;
    bool has_key;
    struct mask mask;
    struct job_environment environment;

    struct signal_relay signals;
    struct log_relay *logs; /* may be NULL */
    struct child watcher;
    struct buf unwritten[STDERR_FILENO + 1];

    pid_t command;
    int status;
    bool ended, stopped_by_daemon;
    bool is_suspended, asked_to_suspend; /* the command; and the wrapper */
};

/* The watcher reads a key that is in a file, and can wait for it. It cannot reach the others. */
static int take_key(struct command_wrapper *wrapper, struct error *err)
{
    const char *file = wrapper->config->worker->key_file;
    int result = 0;
    if (streq(file, "-") || (file && (starts_with(file, "/dev/fd/") || streq(file, "/dev/stdin") ||
                                      starts_with(file, "/proc/self/")))) {
        wrapper->has_key = true;
        result = key_load(file, &wrapper->setup.key, err);
    }
    for (size_t i = COUNT_OF(key_variables); i-- > 0;) {
        const char *text = getenv(key_variables[i]);
        if (text && *text) {
            wrapper->has_key = true;
            mask_add_secret(&wrapper->mask, text);
            result = key_from_text(text, &wrapper->setup.key, err);
            result = result < 0 ? error_wrap(err, "%s", key_variables[i]) : 0;
        }
        unsetenv(key_variables[i]);
    }
    return result;
}

static _Noreturn void execute(char **command)
{
    execvp(command[0], command);
    log_error("cannot run %s: %s", command[0], strerror(errno));
    _exit(errno == ENOENT || errno == ENOTDIR ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}

static _Noreturn void execute_unwatched(char **command, const struct error *why)
{
    log_warn("the job is not watched: %s", why->text);
    execute(command);
}

static void add_command_line(struct command_wrapper *wrapper, cJSON *orders)
{
    struct buf line = {0};
    mask_command(&wrapper->mask, "", wrapper->config->command, &line);
    json_add_textf(orders, "command", "%.*s", MAX_STACK_BYTES, buf_text(&line) + strlen(" "));
    buf_free(&line);
}

static void send_orders(struct command_wrapper *wrapper)
{
    const struct wrapper_config *config = wrapper->config;
    cJSON *orders = json_object();
    char id[KEY_TEXT_SIZE];
    key_generate_text(id);
    json_add_textf(orders, "id", "%.*s", WATCHER_ID_DIGITS, id);
    json_add_text(orders, "pool", config->worker->pool);
    json_add_known_text(orders, "key_file", config->worker->key_file);
    json_add_flag(orders, "loads_key", !wrapper->has_key);
    json_add_text(orders, "job", config->job);
    json_add_integer(orders, "pid", wrapper->command);
    json_add_number(orders, "hang_after", to_seconds(config->hang_after));
    json_add_flag(orders, "stops", config->stops);
    json_add_flag(orders, "quiet", config->quiet);
    json_add_integer(orders, "wrappers", config->worker->launcher.size);
    json_add_known_text(orders, "log_pattern", wrapper->environment.log_pattern);
    json_add_known_text(orders, "log_folder", wrapper->environment.log_folder);
    json_add_known_text(orders, "notice", wrapper->environment.notice);
    mask_field(&wrapper->mask, orders, "notice");
    add_command_line(wrapper, orders);
    child_tell(&wrapper->watcher, "command", orders);
    if (wrapper->has_key)
        child_tell(&wrapper->watcher, "key", setup_to_json(&wrapper->setup));
}

static void start_watcher(struct command_wrapper *wrapper, int socket)
{
    struct error err;
    if (child_start(&wrapper->watcher, ROLE_WATCHER, &wrapper->setup, &(struct strings){environ},
                    socket, &err) < 0)
        log_warn("the job is not watched: %s", err.text);
    else
        send_orders(wrapper);
    close(socket);
}

static void lose_watcher(struct command_wrapper *wrapper, const char *how)
{
    buf_printf(&wrapper->unwritten[STDERR_FILENO],
               "pgworker: warning: the job is no longer watched: its watcher %s\n", how);
    child_discard(&wrapper->watcher);
}

static void poll_watcher(struct command_wrapper *wrapper)
{
    struct buf *errors = &wrapper->unwritten[STDERR_FILENO], dropped = {0};
    struct error how;
    bool gone = child_reap(&wrapper->watcher);
    for (cJSON *message; (message = child_receive(&wrapper->watcher)); cJSON_Delete(message))
        wrapper->stopped_by_daemon |= streq(json_text(message, "type", NULL), "stopping");
    while (
        child_read_output(&wrapper->watcher, errors->length < MOST_UNWRITTEN ? errors : &dropped))
        buf_free(&dropped);
    buf_free(&dropped);
    if (gone && wrapper->ended && wrapper->watcher.status == 0) {
        child_discard(&wrapper->watcher);
    } else if (gone) {
        child_explain_end(&wrapper->watcher, &how);
        lose_watcher(wrapper, how.text);
    }
}

/* As process 1 of a container, it is also given the orphans. */
static void reap_orphans(const struct command_wrapper *wrapper)
{
    for (siginfo_t found = {0};
         getpid() == 1 && waitid(P_ALL, 0, &found, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         found.si_pid && found.si_pid != wrapper->command && found.si_pid != wrapper->watcher.pid &&
         found.si_pid != wrapper->signals.observer.pid;
         found.si_pid = 0)
        waitpid(found.si_pid, NULL, WNOHANG);
}

static void poll_command(struct command_wrapper *wrapper)
{
    int status;
    while (!wrapper->ended &&
           waitpid(wrapper->command, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
        wrapper->is_suspended = WIFSTOPPED(status);
        wrapper->ended = WIFEXITED(status) || WIFSIGNALED(status);
        wrapper->status = status;
    }
    /* A shell takes the terminal back when its own child stops. */
    if (wrapper->is_suspended && wrapper->asked_to_suspend) {
        wrapper->asked_to_suspend = false;
        raise(SIGSTOP);
    }
    reap_orphans(wrapper);
}

static void take_signals(struct command_wrapper *wrapper)
{
    struct signalfd_siginfo received;
    while (signal_relay_next(&wrapper->signals, &received)) {
        int number = (int)received.ssi_signo;
        if (signal_relay_asks_to_end(number) && (pid_t)received.ssi_pid != wrapper->command)
            child_tell(&wrapper->watcher, "signalled", json_object());
        if (wrapper->ended)
            continue;
        if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT)
            wrapper->asked_to_suspend = number != SIGCONT;
        signal_relay_pass_on(&wrapper->signals, &received, wrapper->command);
    }
}

/* The streams are the command's too, so they cannot be made non-blocking. */
static void write_what_fits(int fd, struct buf *text)
{
    for (struct pollfd room = {fd, POLLOUT}; text->length && poll(&room, 1, 0) > 0;) {
        size_t length = MIN_OF(text->length, PIPE_BUF);
        const char *line_end = memrchr(text->data, '\n', length);
        ssize_t written =
            write(fd, text->data, line_end ? (size_t)(line_end + 1 - text->data) : length);
        if (written < 0 && errno == EAGAIN)
            return;
        buf_consume(text, written > 0 ? (size_t)written : text->length);
    }
}

static void take_turn(struct command_wrapper *wrapper)
{
    take_signals(wrapper);
    poll_command(wrapper);
    poll_watcher(wrapper);
    if (wrapper->logs)
        log_relay_poll(wrapper->logs, &wrapper->unwritten[STDOUT_FILENO], MOST_UNWRITTEN,
                       clock_now());
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        write_what_fits(fd, &wrapper->unwritten[fd]);
}

static void wait_for_work(const struct command_wrapper *wrapper)
{
    const struct child *watcher = &wrapper->watcher;
    struct pollfd fds[] = {
        {wrapper->signals.fd, POLLIN},
        {watcher->pid ? watcher->output : -1, POLLIN},
        {wrapper->unwritten[STDOUT_FILENO].length ? STDOUT_FILENO : -1, POLLOUT},
        {wrapper->unwritten[STDERR_FILENO].length ? STDERR_FILENO : -1, POLLOUT},
    };
    poll(fds, COUNT_OF(fds),
         clock_poll_timeout(clock_now() + (wrapper->ended ? LOG_PERIOD / 10 : LOG_PERIOD)));
}

static bool has_more_to_do(const struct command_wrapper *wrapper)
{
    return wrapper->watcher.pid || wrapper->unwritten[STDOUT_FILENO].length ||
           wrapper->unwritten[STDERR_FILENO].length;
}

static bool watcher_is_stopped(struct command_wrapper *wrapper)
{
    return wrapper->watcher.pid && child_inspect(&wrapper->watcher) == CHILD_STOPPED;
}

/* A tracer stops a process for moments, so a stopped watcher is waited for like any other. */
static void finish(struct command_wrapper *wrapper)
{
    int64_t deadline =
        clock_now() + END_LIMIT + (wrapper->stopped_by_daemon ? COMMAND_STOP_GRACE : 0);
    take_signals(wrapper); /* one to the whole group may have ended the command first */
    bool was_stopped = watcher_is_stopped(wrapper);
    cJSON *message = json_object();
    json_add_integer(message, "exit_status", shell_status(wrapper->status));
    child_tell(&wrapper->watcher, "ended", message);
    for (take_turn(wrapper); has_more_to_do(wrapper) && clock_now() < deadline; take_turn(wrapper))
        wait_for_work(wrapper);
    if (was_stopped && watcher_is_stopped(wrapper)) {
        lose_watcher(wrapper, "was stopped");
        take_turn(wrapper);
    }
}

static void free_wrapper(struct command_wrapper *wrapper)
{
    child_discard(&wrapper->watcher);
    child_reap_discarded();
    signal_relay_close(&wrapper->signals);
    log_relay_destroy(wrapper->logs);
    job_environment_free(&wrapper->environment);
    mask_free(&wrapper->mask);
    for (size_t fd = 0; fd < COUNT_OF(wrapper->unwritten); fd++)
        buf_free(&wrapper->unwritten[fd]);
}

/* Returns the socket at which the command's processes will hand their boards over. */
static int prepare(struct command_wrapper *wrapper)
{
    char random[KEY_TEXT_SIZE], name[KEY_TEXT_SIZE];
    struct error err;
    key_generate_text(random);
    snprintf(name, sizeof name, "@pgstore-job-%.*s", SOCKET_NAME_DIGITS, random);
    descriptors_reserve_standard();
    mask_init(&wrapper->mask, NULL);
    int socket = take_key(wrapper, &err) == 0 ? listener_bind(name, &err) : -1;
    if (socket < 0)
        execute_unwatched(wrapper->config->command, &err);
    if (signal_relay_open(&wrapper->signals) < 0) {
        error_errno(&err, "cannot follow signals");
        execute_unwatched(wrapper->config->command, &err);
    }
    wrapper->environment = job_environment_set(name);
    if (wrapper->environment.log_folder)
        wrapper->logs =
            log_relay_create(wrapper->environment.log_folder, wrapper->environment.asked);
    return socket;
}

int wrapper_run(const struct wrapper_config *config)
{
    const struct agent_config *worker = config->worker;
    struct command_wrapper wrapper = {
        config, {.server = worker->server, .host = worker->name, .kernel_log = worker->kernel_log}};
    int socket = prepare(&wrapper);
    if ((wrapper.command = fork()) == 0) {
        signal_relay_restore(&wrapper.signals);
        execute(config->command);
    }
    if (wrapper.command < 0) {
        log_error("cannot run %s: %s", config->command[0], strerror(errno));
        free_wrapper(&wrapper);
        return EXIT_CANNOT_EXECUTE;
    }
    signal_relay_start_observer(&wrapper.signals, config->arguments);
    start_watcher(&wrapper, socket);
    descriptors_release(STDIN_FILENO);
    for (take_turn(&wrapper); !wrapper.ended; take_turn(&wrapper))
        wait_for_work(&wrapper);
    finish(&wrapper);
    free_wrapper(&wrapper);
    if (wrapper.stopped_by_daemon)
        return EXIT_FAIL;
    if (WIFSIGNALED(wrapper.status))
        signal_relay_die_by(WTERMSIG(wrapper.status));
    return shell_status(wrapper.status);
}
