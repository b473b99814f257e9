#include "worker/agent/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "worker/agent/signals.h"
#include "worker/host/proc.h"

enum {
    READ_SIZE = 65536
};

static struct {
    pid_t *at;
    size_t count;
} discarded;

/* Of the ways in which starting a process fails. */
static bool is_limit(int number)
{
    return number == EAGAIN || error_code_of_errno(number) == ERROR_LIMIT;
}

/* Gives `fds[i]` the number i. Those that are in the way are moved first. */
static bool arrange_descriptors(int *fds, int count)
{
    for (int i = 0; i < count; i++)
        if (fds[i] < count && (fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, count)) < 0)
            return false;
    for (int i = 0; i < count; i++)
        if (dup2(fds[i], i) < 0)
            return false;
    return true;
}

/* /proc/self/exe is this very version, even if an upgrade has replaced the file. */
static _Noreturn void exec_role(const char *role, const struct strings *environment, pid_t agent,
                                int output, int link, int board)
{
    int fds[] = {
        [STDIN_FILENO] = open("/dev/null", O_RDONLY | O_CLOEXEC),
        [STDOUT_FILENO] = output,
        [STDERR_FILENO] = output,
        [CHILD_LINK_FD] = link,
        [CHILD_BOARD_FD] = board,
    };
    char *arguments[] = {"pgworker", (char *)role, NULL}, *empty[] = {NULL};
    signals_reset();
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == agent && fds[STDIN_FILENO] >= 0 &&
        arrange_descriptors(fds, CHILD_BOARD_FD + (board >= 0)))
        execve("/proc/self/exe", arguments, environment->at ? environment->at : empty);
    int cause = errno;
    dprintf(STDERR_FILENO, "cannot execute /proc/self/exe: %s\n", strerror(cause));
    _exit(is_limit(cause) ? CHILD_EXIT_LIMIT + cause : 127);
}

int child_start(struct child *child, const char *role, const struct setup *setup,
                const struct strings *environment, int board_fd, struct error *err)
{
    int link[2] = {-1, -1}, output[2] = {-1, -1};
    pid_t agent = getpid(), pid = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, link) == 0 &&
        pipe2(output, O_CLOEXEC) == 0 && fcntl(output[0], F_SETFL, O_NONBLOCK) == 0)
        pid = fork();
    if (pid == 0)
        exec_role(role, environment, agent, output[1], link[1], board_fd);
    if (pid < 0) {
        error_errno(err, "cannot start a process");
        if (is_limit(errno))
            err->code = ERROR_LIMIT;
        close(link[0]);
        close(output[0]);
    }
    close(link[1]);
    close(output[1]);
    if (pid < 0)
        return -1;
    *child = (struct child){.pid = pid, .link = link_adopt(link[0]), .output = output[0]};
    cJSON *greeting = setup_to_json(setup);
    child_send(child, greeting);
    cJSON_Delete(greeting);
    return 0;
}

void child_send(struct child *child, const cJSON *message)
{
    struct error ignored;
    if (!child->link)
        return;
    link_queue(child->link, message);
    link_flush(child->link, 0, &ignored);
}

void child_tell(struct child *child, const char *type, cJSON *message)
{
    json_add_text(message, "type", type);
    child_send(child, message);
    cJSON_Delete(message);
}

cJSON *child_receive(struct child *child)
{
    struct error ignored;
    cJSON *message = NULL;
    if (!child->link)
        return NULL;
    link_flush(child->link, 0, &ignored);
    enum link_result result = link_receive(child->link, 0, &message, &ignored);
    if (result < 0)
        child_hang_up(child);
    return result == LINK_OK ? message : NULL;
}

bool child_read_output(struct child *child, struct buf *out)
{
    if (!child->pid || child->output < 0)
        return false;
    ssize_t length = read(child->output, buf_reserve(out, READ_SIZE), READ_SIZE);
    buf_commit(out, length > 0 ? (size_t)length : 0);
    if (length == 0) {
        close(child->output);
        child->output = -1;
    }
    return length > 0;
}

void child_hang_up(struct child *child)
{
    link_close(child->link);
    child->link = NULL;
}

void child_kill(struct child *child)
{
    if (child->pid && !child->reaped)
        kill(child->pid, SIGKILL);
}

/* For a process that has not been reaped. The kernel holds the limit against the time that it
 * charged by ticks, which on a busy host differs from the exact one; that clock's id is the exact
 * clock's with the lowest two bits clear. */
static bool is_out_of_cpu_time(pid_t pid)
{
    struct rlimit limit;
    struct timespec used;
    clockid_t exact;
    return prlimit(pid, RLIMIT_CPU, NULL, &limit) == 0 && clock_getcpuclockid(pid, &exact) == 0 &&
           clock_gettime(exact & ~3, &used) == 0 && (rlim_t)used.tv_sec >= limit.rlim_max;
}

bool child_reap(struct child *child)
{
    siginfo_t ended = {0};
    if (!child->pid || child->reaped ||
        waitid(P_PID, (id_t)child->pid, &ended, WEXITED | WNOHANG | WNOWAIT) < 0 || !ended.si_pid)
        return child->reaped;
    child->out_of_cpu_time = is_out_of_cpu_time(child->pid);
    child->reaped = waitpid(child->pid, &child->status, WNOHANG) == child->pid;
    return child->reaped;
}

static bool is_runnable(const struct proc_stat *thread)
{
    return thread->state == 'R' && !thread->exiting;
}

enum child_activity child_inspect(struct child *child)
{
    struct proc_stat stat;
    if (child_reap(child))
        return CHILD_DYING;
    proc_read_stat(child->pid, &stat);
    if (stat.exiting) {
        child->status = stat.status;
        child->out_of_cpu_time = is_out_of_cpu_time(child->pid);
        return CHILD_DYING;
    }
    if (proc_is_stopped(&stat))
        return CHILD_STOPPED;
    bool runnable = is_runnable(&stat) || proc_find_thread(child->pid, is_runnable, &stat);
    return runnable ? CHILD_RUNNABLE : CHILD_ASLEEP;
}

static const char *signal_name(int number)
{
    static const char *const names[] = {
        [SIGHUP] = "SIGHUP",   [SIGINT] = "SIGINT",   [SIGQUIT] = "SIGQUIT", [SIGILL] = "SIGILL",
        [SIGTRAP] = "SIGTRAP", [SIGABRT] = "SIGABRT", [SIGBUS] = "SIGBUS",   [SIGFPE] = "SIGFPE",
        [SIGKILL] = "SIGKILL", [SIGUSR1] = "SIGUSR1", [SIGSEGV] = "SIGSEGV", [SIGUSR2] = "SIGUSR2",
        [SIGPIPE] = "SIGPIPE", [SIGALRM] = "SIGALRM", [SIGTERM] = "SIGTERM", [SIGXCPU] = "SIGXCPU",
        [SIGXFSZ] = "SIGXFSZ", [SIGSYS] = "SIGSYS",
    };
    return (size_t)number < COUNT_OF(names) ? names[number] : NULL;
}

static enum error_code code_of_signal(int number)
{
    switch (number) {
    case SIGXCPU:
    case SIGXFSZ:
        return ERROR_LIMIT;
    case SIGSEGV:
    case SIGBUS:
    case SIGILL:
    case SIGFPE:
    case SIGABRT:
        return ERROR_CRASHED;
    default:
        return ERROR_KILLED;
    }
}

void child_explain_end(const struct child *child, struct error *how)
{
    int number = WTERMSIG(child->status), status = WEXITSTATUS(child->status);
    if (!WIFSIGNALED(child->status) && is_limit(status - CHILD_EXIT_LIMIT))
        error_coded(how, ERROR_LIMIT, "reached a limit (%s)", strerror(status - CHILD_EXIT_LIMIT));
    else if (!WIFSIGNALED(child->status))
        error_set(how, "exited with status %d", status);
    else if (number == SIGKILL && child->out_of_cpu_time)
        error_coded(how, ERROR_LIMIT, "ended with SIGKILL at its limit of CPU time");
    else if (signal_name(number))
        error_coded(how, code_of_signal(number), "ended with %s", signal_name(number));
    else
        error_coded(how, code_of_signal(number), "ended with signal %d", number);
}

void child_discard(struct child *child)
{
    if (!child->pid)
        return;
    child_kill(child);
    child_hang_up(child);
    if (child->output >= 0)
        close(child->output);
    if (!child_reap(child))
        *ARRAY_PUSH(discarded.at, discarded.count) = child->pid;
    *child = (struct child){0};
}

size_t child_reap_discarded(void)
{
    for (size_t i = discarded.count; i-- > 0;)
        if (waitpid(discarded.at[i], NULL, WNOHANG) != 0)
            discarded.at[i] = discarded.at[--discarded.count];
    if (!discarded.count) {
        free(discarded.at);
        discarded.at = NULL;
    }
    return discarded.count;
}
