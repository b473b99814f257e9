/* The relay sends the host its script on ssh's input, so that the key is on no command line and the
 * user's words pass through no login shell. Then it answers the script (remote.sh), which speaks in
 * marked lines of standard error:
 *
 *   begin       it needs a copy of the worker            "go"
 *   send N      a file, perhaps again for another place  its size and its bytes, or "unreadable"
 *   end         it has all that it wants                 "go"
 *   ready NEWS  it starts; what follows is the job's own
 *
 * So a host that has the same build costs one login and no round trip. Files go from where they are
 * to ssh, and nothing is packed. Nothing follows a file until the next request, so the host's tools
 * cannot read too much. For the same reason a signal cannot be sent during a copy: the relay hangs
 * up instead, and the host, which gets no "go", starts nothing. */
#include "tools/pgctl/launch/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/plan/launch_status.h"
#include "proto/util/clock.h"
#include "proto/util/log.h"
#include "tools/pgctl/launch/child.h"
#include "tools/pgctl/launch/job_signals.h"
#include "tools/pgctl/launch/settings.h"

#define FILES_VARIABLE "PGSTORE_LAUNCH_FILES"
#define PIECE_VARIABLE "PGSTORE_LAUNCH_PIECE_%zu"
#define MARK "\001pgstore "

/* One line without a ! or a backslash, for a login shell of any kind. */
#define REMOTE_COMMAND \
    "exec /bin/sh -c 'IFS= read -r pgstore_line && eval \"$(printf %b \"$pgstore_line\")\"' pgctl"

/* ssh holds megabytes, which may take long to leave when hundreds of hosts share the link. */
static const int64_t LONGEST_STALL = SECONDS(120);
/* For the host to remove its copy. It does so all the same if ssh is ended first. */
static const int64_t CLEANUP_TIME = SECONDS(4);

enum {
    PIECE_SIZE = 100000, /* the kernel limits a variable to 128 KiB, and all to 2 MiB */
    MOST_PIECES = 6,
    BLOCK_SIZE = 64 << 10,
    SSH_FAILED = 255,
};

struct relay {
    bool for_job;
    const char *host;
    struct strings files;

    struct children ssh;
    int to_ssh, from_ssh, from_pgctl, signals; /* -1 once ended */
    struct buf unsent, unparsed, unwritten;
    int file; /* being sent, or -1 */
    size_t file_left;

    bool copying, asked_for_copy, ready;
    int signal;       /* the latest for the job */
    bool hung_up;     /* on the host */
    int64_t deadline; /* while copying, and after hanging up */
};

static sigset_t first_mask;

int relay_add_variables(struct strings *variables, const char *script, const struct strings *files,
                        struct error *err)
{
    char *line = settings_encode(script);
    size_t length = strlen(line);
    for (size_t i = 0; i * PIECE_SIZE < length; i++)
        strings_addf(variables, PIECE_VARIABLE "=%.*s", i, PIECE_SIZE, line + i * PIECE_SIZE);
    free(line);
    struct buf words = {0};
    launch_append_words(&words, files);
    strings_addf(variables, FILES_VARIABLE "=%s", buf_text(&words));
    buf_free(&words);
    if (length > (size_t)MOST_PIECES * PIECE_SIZE)
        return error_set(err, "the command and its settings are too long for --hosts");
    return 0;
}

/* ssh may be told to pass on its environment, so none of them stays there. */
static bool take_variable(const char *name, struct buf *out)
{
    const char *value = getenv(name);
    if (value)
        buf_puts(out, value);
    unsetenv(name);
    return value != NULL;
}

static void take_script_and_files(struct relay *relay)
{
    struct buf words = {0};
    take_variable(FILES_VARIABLE, &words);
    text_split_shell_words(buf_text(&words), &relay->files);
    buf_free(&words);

    buf_puts(&relay->unsent, "export PGSTORE_LAUNCH_HOST=");
    text_append_shell_word(&relay->unsent, relay->host);
    buf_puts(&relay->unsent, "; ");
    for (size_t i = 0; i < MOST_PIECES; i++) {
        char *name = xasprintf(PIECE_VARIABLE, i);
        take_variable(name, &relay->unsent);
        free(name);
    }
    buf_puts(&relay->unsent, "\n");
}

static void restore_signals(void)
{
    sigprocmask(SIG_SETMASK, &first_mask, NULL);
}

/* Signals are blocked and not caught, so that ssh inherits what pgctl was given. */
static int open_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGPIPE, SIGXFSZ, SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    sigprocmask(SIG_BLOCK, &set, &first_mask);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static int start_ssh(struct relay *relay, struct error *err)
{
    int input[2], output[2];
    if ((relay->signals = open_signals()) < 0 || pipe2(input, O_CLOEXEC) < 0 ||
        pipe2(output, O_CLOEXEC) < 0 || fcntl(input[1], F_SETFL, O_NONBLOCK) < 0 ||
        fcntl(output[0], F_SETFL, O_NONBLOCK) < 0)
        return error_errno(err, "cannot prepare to start ssh");
    relay->to_ssh = input[1];
    relay->from_ssh = output[0];

    struct buf script = {0};
    take_variable(RELAY_SSH_VARIABLE, &script);
    buf_puts(&script, " \"$@\"");
    struct strings argv = {0};
    child_add_shell(&argv, buf_text(&script), "--ssh");
    strings_add(&argv, relay->host);
    strings_add(&argv, REMOTE_COMMAND);
    const struct child_setup setup = {
        .argv = &argv,
        .input = input[0],
        .output = relay->for_job ? STDOUT_FILENO : output[1],
        .errors = output[1],
        .fate = relay->for_job ? CHILD_OUTLIVES : CHILD_TERMINATED,
        .set_signals = restore_signals,
    };
    int status = children_spawn(&relay->ssh, &setup, err);
    close(input[0]);
    close(output[1]);
    strings_free(&argv);
    buf_free(&script);
    return status;
}

static void close_once(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void pass_on(struct relay *relay, const char *text, size_t length)
{
    if (length > 0 && !relay->for_job)
        buf_printf(&relay->unwritten, "%s: ", relay->host);
    buf_append(&relay->unwritten, text, length);
    if (length > 0 && !relay->for_job && text[length - 1] != '\n')
        buf_puts(&relay->unwritten, "\n");
}

static void tell_news(struct relay *relay, const char *news)
{
    if (relay->for_job)
        dprintf(STDIN_FILENO, "%.1000s\n", news);
    else
        pass_on(relay, news, strlen(news));
}

static void hang_up(struct relay *relay)
{
    if (relay->hung_up)
        return;
    relay->hung_up = true;
    relay->deadline = clock_now() + (relay->asked_for_copy ? CLEANUP_TIME : 0);
    close_once(&relay->to_ssh);
}

static void offer_file(struct relay *relay, const char *number)
{
    size_t index = strtoul(number, NULL, 10);
    struct stat info;
    close_once(&relay->file);
    if (index < relay->files.count)
        relay->file = open(relay->files.at[index], O_RDONLY | O_CLOEXEC);
    bool readable = relay->file >= 0 && fstat(relay->file, &info) == 0;
    relay->file_left = readable ? (size_t)info.st_size : 0;
    if (readable)
        buf_printf(&relay->unsent, "%zu\n", relay->file_left);
    else
        buf_puts(&relay->unsent, "unreadable\n");
}

static void answer(struct relay *relay, char *request)
{
    const char *verb = strsep(&request, " ");
    /* The host asks for one thing at a time, so there is no queue of answers to grow. */
    bool is_idle = relay->unsent.length == 0 && relay->file_left == 0;
    if (streq(verb, "ready")) {
        relay->ready = true;
        relay->copying = false;
        tell_news(relay, request ? request : NEWS_NO_COPY);
    } else if (relay->signal || !is_idle || relay->hung_up) {
        hang_up(relay);
    } else if (streq(verb, "begin") && !relay->asked_for_copy) {
        relay->copying = relay->asked_for_copy = true;
        tell_news(relay, NEWS_COPYING);
        buf_puts(&relay->unsent, "go\n");
    } else if (streq(verb, "send") && request && relay->copying) {
        offer_file(relay, request);
    } else if (streq(verb, "end") && relay->copying) {
        relay->copying = false;
        buf_puts(&relay->unsent, "go\n");
    }
    if (!relay->hung_up)
        relay->deadline = clock_now() + LONGEST_STALL;
}

/* A banner need not end its last line, so the mark may stand anywhere in one. */
static void take_line(struct relay *relay, const char *line, size_t length)
{
    const char *mark = relay->ready ? NULL : memmem(line, length, MARK, strlen(MARK));
    pass_on(relay, line, mark ? (size_t)(mark - line) : length);
    if (!mark)
        return;
    char *request = xstrndup(mark + strlen(MARK), (size_t)(line + length - mark) - strlen(MARK));
    answer(relay, text_trim(request));
    free(request);
}

static void take_lines(struct relay *relay, bool to_the_end)
{
    struct buf *text = &relay->unparsed;
    size_t done = 0;
    while (done < text->length) {
        size_t left = text->length - done;
        bool is_job_s_own = relay->for_job && relay->ready;
        const char *end = is_job_s_own ? NULL : memchr(text->data + done, '\n', left);
        if (!end && !is_job_s_own && !to_the_end && left < BLOCK_SIZE)
            break;
        size_t length = end ? (size_t)(end + 1 - text->data) - done : left;
        take_line(relay, text->data + done, length);
        done += length;
    }
    buf_consume(text, done);
}

static void read_from_ssh(struct relay *relay)
{
    ssize_t got = read(relay->from_ssh, buf_reserve(&relay->unparsed, BLOCK_SIZE), BLOCK_SIZE);
    buf_commit(&relay->unparsed, got > 0 ? (size_t)got : 0);
    if (got == 0)
        close_once(&relay->from_ssh);
    take_lines(relay, false);
}

static void write_to_ssh(struct relay *relay)
{
    struct buf *unsent = &relay->unsent;
    if (unsent->length == 0) {
        size_t wanted = MIN_OF(relay->file_left, BLOCK_SIZE);
        ssize_t got = read(relay->file, buf_reserve(unsent, wanted), wanted);
        if (got <= 0) {
            hang_up(relay);
            return;
        }
        buf_commit(unsent, (size_t)got);
        relay->file_left -= (size_t)got;
    }
    ssize_t written = write(relay->to_ssh, unsent->data, unsent->length);
    if (written > 0) {
        buf_consume(unsent, (size_t)written);
        relay->deadline = clock_now() + LONGEST_STALL;
    } else if (errno != EAGAIN) {
        close_once(&relay->to_ssh);
    }
}

/* pgctl writes each signal's line whole. A job goes on without pgctl. */
static void read_from_pgctl(struct relay *relay)
{
    char lines[PIPE_BUF + 1] = "";
    if (read(relay->from_pgctl, lines, PIPE_BUF) <= 0) {
        relay->from_pgctl = -1;
        if (!relay->for_job)
            hang_up(relay);
    } else if (relay->for_job && !relay->hung_up) {
        relay->signal = job_signals_number(lines);
        if (relay->copying)
            hang_up(relay);
        else
            buf_puts(&relay->unsent, lines);
    }
}

/* A job's signals come from pgctl, which sends each once. */
static void read_signals(struct relay *relay)
{
    struct signalfd_siginfo got;
    while (read(relay->signals, &got, sizeof got) > 0)
        if (!relay->for_job && got.ssi_signo != SIGCHLD)
            hang_up(relay);
    children_reap(&relay->ssh);
}

static int output_of(const struct relay *relay)
{
    return relay->for_job ? STDERR_FILENO : STDOUT_FILENO;
}

/* A job's stream is shared, and may block. A pipe that has room takes PIPE_BUF at once, so signals
 * still pass while nobody reads it. */
static void write_output(struct relay *relay)
{
    struct buf *text = &relay->unwritten;
    size_t length = relay->for_job ? MIN_OF(text->length, PIPE_BUF) : text->length;
    const char *end = length < text->length ? memrchr(text->data, '\n', length) : NULL;
    ssize_t written =
        write(output_of(relay), text->data, end ? (size_t)(end + 1 - text->data) : length);
    if (written >= 0 || errno != EAGAIN)
        buf_consume(text, written > 0 ? (size_t)written : text->length);
}

static void take_turn(struct relay *relay)
{
    bool has_input = relay->unsent.length > 0 || relay->file_left > 0;
    bool has_output = relay->unwritten.length > 0;
    void (*const handlers[])(struct relay *) = {write_to_ssh, read_from_pgctl, read_from_ssh,
                                                write_output, read_signals};
    struct pollfd fds[] = {
        {has_input ? relay->to_ssh : -1, POLLOUT},
        {relay->from_pgctl, POLLIN},
        {has_output ? -1 : relay->from_ssh, POLLIN},
        {has_output ? output_of(relay) : -1, POLLOUT},
        {relay->signals, POLLIN},
    };
    bool is_timed = relay->copying || relay->hung_up;
    poll(fds, COUNT_OF(fds), is_timed ? clock_poll_timeout(relay->deadline) : -1);
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (fds[i].revents)
            handlers[i](relay);
}

static void end_ssh(struct relay *relay)
{
    kill(-relay->ssh.at[0].pid, SIGTERM);
    children_end(&relay->ssh, 0, MILLISECONDS(500));
}

/* The pipe may not end with ssh, which can leave a master connection behind. */
static void read_last_words(struct relay *relay)
{
    int size = relay->from_ssh < 0 ? 0 : fcntl(relay->from_ssh, F_GETPIPE_SZ);
    for (int done = 0; done < size && relay->from_ssh >= 0; done += BLOCK_SIZE)
        read_from_ssh(relay);
    take_lines(relay, true);
}

static int follow_ssh(struct relay *relay)
{
    const struct launched_process *ssh = &relay->ssh.at[0];
    while (!ssh->ended && !((relay->copying || relay->hung_up) && clock_now() >= relay->deadline))
        take_turn(relay);
    bool stalled = !ssh->ended && !relay->hung_up;
    if (!ssh->ended)
        end_ssh(relay);
    read_last_words(relay);

    if (relay->hung_up && relay->signal)
        return EXIT_SIGNALLED + relay->signal;
    if (!relay->copying)
        return ssh->ended ? child_exit_status(ssh) : SSH_FAILED;
    const char *what = stalled ? "stalled" : "was cut off";
    if (relay->for_job)
        buf_printf(&relay->unwritten, "pgctl: error: the copy of pgworker to %s %s\n", relay->host,
                   what);
    else
        buf_printf(&relay->unwritten, "%s: the copy of pgworker %s\n", relay->host, what);
    return relay->for_job ? SSH_FAILED : LAUNCH_NOT_COPIED;
}

int relay_main(bool for_job, const char *host)
{
    prctl(PR_SET_NAME, "pgstore-relay");
    struct relay relay = {for_job, host, .from_pgctl = STDIN_FILENO, .file = -1};
    struct error err;
    take_script_and_files(&relay);
    int status = SSH_FAILED;
    if (start_ssh(&relay, &err) == 0)
        status = follow_ssh(&relay);
    else if (for_job)
        log_error("%s: %s", host, err.text);
    else
        pass_on(&relay, err.text, strlen(err.text));
    if (!for_job)
        buf_printf(&relay.unwritten, "%s: " NEWS_ENDED "%d\n", host, status);
    while (relay.unwritten.length > 0 &&
           poll(&(struct pollfd){output_of(&relay), POLLOUT}, 1, -1) > 0)
        write_output(&relay);

    free(relay.ssh.at);
    strings_free(&relay.files);
    buf_free(&relay.unsent);
    buf_free(&relay.unparsed);
    buf_free(&relay.unwritten);
    return for_job ? status : 0;
}
