#include "worker/watch/signal_relay.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

int signal_relay_open(struct signal_relay *relay)
{
    sigset_t all;
    sigfillset(&all);
    *relay = (struct signal_relay){signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK)};
    if (relay->fd < 0)
        return -1;
    sigprocmask(SIG_SETMASK, &all, &relay->inherited_mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &relay->inherited_child_action);
    return 0;
}

void signal_relay_restore(const struct signal_relay *relay)
{
    sigaction(SIGCHLD, &relay->inherited_child_action, NULL);
    sigprocmask(SIG_SETMASK, &relay->inherited_mask, NULL);
}

void signal_relay_start_observer(struct signal_relay *relay, char **arguments)
{
    signal_observer_start(&relay->observer, arguments);
}

void signal_relay_close(struct signal_relay *relay)
{
    signal_observer_end(&relay->observer);
    close(relay->fd);
}

bool signal_relay_next(const struct signal_relay *relay, struct signalfd_siginfo *received)
{
    while (read(relay->fd, received, sizeof *received) == sizeof *received)
        if (received->ssi_signo != SIGCHLD && (pid_t)received->ssi_pid != getpid())
            return true;
    return false;
}

void signal_relay_pass_on(struct signal_relay *relay, const struct signalfd_siginfo *received,
                          pid_t command)
{
    bool has_had_it = signal_observer_saw(&relay->observer, (int)received->ssi_signo,
                                          (pid_t)received->ssi_pid, received->ssi_code) &&
                      getpgid(command) == getpgrp();
    if (!has_had_it && (pid_t)received->ssi_pid != command)
        kill(command, (int)received->ssi_signo);
}

bool signal_relay_asks_to_end(int number)
{
    struct sigaction inherited;
    return (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT) &&
           sigaction(number, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN;
}

void signal_relay_die_by(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
}
