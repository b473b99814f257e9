/* A job on this machine stays in pgctl's process group, so that the terminal, job control and
 * pipelines treat it as they would without pgctl. A job on other hosts is in no such group. */
#include "tools/pgctl/launch/job_signals.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/base.h"
#include "proto/util/clock.h"
#include "proto/util/signal_observer.h"
#include "tools/pgctl/launch/child.h"

static struct {
    int number;
    const char *line;
    bool was_ignored;
    int64_t first_sent_at; /* to the sockets; or 0 */
} forwarded[] = {
    {SIGINT, "INT\n"},   {SIGTERM, "TERM\n"}, {SIGHUP, "HUP\n"},
    {SIGQUIT, "QUIT\n"}, {SIGUSR1, "USR1\n"}, {SIGUSR2, "USR2\n"},
};

/* Changed only while the signals are blocked. */
static struct {
    pid_t owner, child;
    const int *sockets;
    size_t socket_count;
    struct signal_observer observer;
    sigset_t all, first_mask;
} state;

static volatile sig_atomic_t latest;

static void signal_child(const siginfo_t *info)
{
    int number = info->si_signo;
    bool has_it = signal_observer_saw(&state.observer, number, info->si_pid, info->si_code) &&
                  getpgid(state.child) == getpgrp();
    /* The pid of a child that has been reaped may be another process's by now. */
    siginfo_t ended;
    if (!has_it && waitid(P_PID, (id_t)state.child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0)
        kill(state.child, number);
}

static void forward(int number, siginfo_t *info, void *context)
{
    size_t row = 0;
    while (forwarded[row].number != number)
        row++;
    int saved_errno = errno;
    /* A child has this handler until its exec. */
    bool is_owner = getpid() == state.owner;
    if (!forwarded[row].was_ignored)
        latest = number;
    if (is_owner && state.child)
        signal_child(info);
    /* Under nohup a job on another host ignores a hang-up too, though it inherits nothing. */
    if (is_owner && !(number == SIGHUP && forwarded[row].was_ignored)) {
        if (state.socket_count > 0 && !forwarded[row].first_sent_at)
            forwarded[row].first_sent_at = clock_now();
        for (size_t i = 0; i < state.socket_count; i++)
            send(state.sockets[i], forwarded[row].line, strlen(forwarded[row].line),
                 MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    errno = saved_errno;
}

static void do_nothing(int number)
{
}

/* Unlike SIG_IGN, a handler is not handed down to the job. */
static void survive(int number)
{
    if (signal(number, do_nothing) == SIG_IGN)
        signal(number, SIG_IGN);
}

void job_signals_catch(char **argv)
{
    state.owner = getpid();
    sigemptyset(&state.all);
    for (size_t i = 0; i < COUNT_OF(forwarded); i++)
        sigaddset(&state.all, forwarded[i].number);
    sigprocmask(SIG_BLOCK, &state.all, &state.first_mask);
    signal_observer_start(&state.observer, argv);
    const struct sigaction action = {
        .sa_sigaction = forward, .sa_mask = state.all, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        struct sigaction before;
        sigaction(forwarded[i].number, &action, &before);
        forwarded[i].was_ignored = before.sa_handler == SIG_IGN;
    }
    survive(SIGPIPE);
    survive(SIGXFSZ);
    sigprocmask(SIG_UNBLOCK, &state.all, NULL);
}

int job_signals_hold(void)
{
    sigprocmask(SIG_BLOCK, &state.all, NULL);
    return latest;
}

void job_signals_restore(void)
{
    for (size_t i = 0; i < COUNT_OF(forwarded); i++)
        signal(forwarded[i].number, forwarded[i].was_ignored ? SIG_IGN : SIG_DFL);
    sigprocmask(SIG_SETMASK, &state.first_mask, NULL);
}

void job_signals_forward(pid_t child, const int *sockets, size_t count)
{
    sigprocmask(SIG_BLOCK, &state.all, NULL);
    state.child = child;
    state.sockets = sockets;
    state.socket_count = count;
    sigprocmask(SIG_UNBLOCK, &state.all, NULL);
}

int job_signals_number(const char *line)
{
    for (size_t i = 0; i < COUNT_OF(forwarded); i++)
        if (starts_with(line, forwarded[i].line))
            return forwarded[i].number;
    return 0;
}

void job_signals_end(void)
{
    job_signals_forward(0, NULL, 0);
    signal_observer_end(&state.observer);
}

/* A job may answer a request to end with any status, but often runs on after SIGUSR1 or SIGUSR2. */
bool job_signals_explain(int status, int64_t ended_at)
{
    for (size_t i = 0; i < COUNT_OF(forwarded); i++) {
        int number = forwarded[i].number;
        bool asks_to_end = number != SIGUSR1 && number != SIGUSR2;
        if (forwarded[i].first_sent_at && forwarded[i].first_sent_at <= ended_at &&
            (asks_to_end || status == EXIT_SIGNALLED + number))
            return true;
    }
    return false;
}
