#include "worker/agent/signals.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/wire/link.h"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t stop_request, exit_at_once;
static sigset_t handled, none;

void pollset_add(struct pollset *pollset, int fd, short events)
{
    *ARRAY_PUSH(pollset->at, pollset->count) = (struct pollfd){.fd = fd, .events = events};
}

void pollset_add_link(struct pollset *pollset, const struct link *link)
{
    if (link)
        pollset_add(pollset, link_fd(link), link_unsent(link) ? POLLIN | POLLOUT : POLLIN);
}

static void on_signal(int number)
{
    if (number == SIGCHLD)
        return;
    if (exit_at_once)
        _exit(128 + number);
    stop_request = number;
}

void signals_install(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, inherited;
    sigemptyset(&none);
    sigemptyset(&handled);
    sigaddset(&handled, SIGCHLD);
    sigaction(SIGCHLD, &action, NULL);
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        sigaction(stop_signals[i], NULL, &inherited);
        if (stop_signals[i] == SIGHUP && inherited.sa_handler == SIG_IGN)
            continue; /* nohup */
        sigaddset(&handled, stop_signals[i]);
        sigaction(stop_signals[i], &action, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_SETMASK, &handled, NULL);
}

void signals_wait(struct pollset *pollset, int64_t deadline)
{
    int64_t left = MAX_OF(deadline - clock_now(), 0);
    struct timespec timeout = {left / SECONDS(1), left % SECONDS(1)};
    ppoll(pollset->at, pollset->count, &timeout, &none);
    /* With a descriptor ready, ppoll leaves signals pending, and a busy agent would never stop. */
    sigprocmask(SIG_SETMASK, &none, NULL);
    sigprocmask(SIG_SETMASK, &handled, NULL);
    free(pollset->at);
    *pollset = (struct pollset){0};
}

int signals_stop_request(void)
{
    return stop_request;
}

void signals_exit_at_once(bool enabled)
{
    exit_at_once = enabled;
    sigprocmask(SIG_SETMASK, enabled ? &none : &handled, NULL);
}

/* The terminal signals the whole process group. That is the agent's to act on, and no
 * rank's fault. */
void signals_reset(void)
{
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}
