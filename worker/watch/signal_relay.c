/* The command shares the wrapper's process group, so it gets what the terminal or `kill -PGID`
 * sends without help, and a second SIGINT makes many programs skip their clean-up. The kernel does
 * not say whether a signal was sent to a process or to its group. So a third member of the group,
 * the witness, leaves all its signals pending, and is asked whether it has had the same. */
#include "worker/watch/signal_relay.h"

#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "worker/watch/descriptors.h"

#define WITNESS_NAME "signal-witness"
/* The members of a group are signalled one after another. */
#define SAME_SIGNAL_WITHIN MILLISECONDS(20)
#define ANSWER_LIMIT SECONDS(1)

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

/* It answers with the signal's sender, or -1. Its name and arguments are not the wrapper's, because
 * what pkill sends to both would be taken for a signal to the group. */
static _Noreturn void be_witness(int fd, char **arguments)
{
    for (char **argument = arguments; *argument; argument++)
        memset(*argument, 0, strlen(*argument));
    prctl(PR_SET_NAME, WITNESS_NAME);
    dup2(fd, STDIN_FILENO);
    descriptors_close_from(STDIN_FILENO + 1);
    for (int number; read(STDIN_FILENO, &number, sizeof number) == sizeof number;) {
        sigset_t asked;
        siginfo_t found;
        sigemptyset(&asked);
        sigaddset(&asked, number);
        bool had = sigtimedwait(&asked, &found, &(struct timespec){0, SAME_SIGNAL_WITHIN}) > 0;
        pid_t sender = had ? found.si_pid : -1;
        if (write(STDIN_FILENO, &sender, sizeof sender) < 0)
            break;
    }
    _exit(0);
}

void signal_relay_start_witness(struct signal_relay *relay, char **arguments)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return;
    pid_t pid = fork();
    if (pid == 0)
        be_witness(pair[1], arguments);
    close(pair[1]);
    if (pid < 0) {
        close(pair[0]);
        return;
    }
    relay->witness = pid;
    relay->witness_fd = pair[0];
}

static void end_witness(struct signal_relay *relay)
{
    if (!relay->witness)
        return;
    kill(relay->witness, SIGKILL);
    waitpid(relay->witness, NULL, 0);
    close(relay->witness_fd);
    relay->witness = 0;
}

void signal_relay_close(struct signal_relay *relay)
{
    end_witness(relay);
    close(relay->fd);
}

bool signal_relay_next(const struct signal_relay *relay, struct signalfd_siginfo *received)
{
    while (read(relay->fd, received, sizeof *received) == sizeof *received)
        if (received->ssi_signo != SIGCHLD && (pid_t)received->ssi_pid != getpid())
            return true;
    return false;
}

static bool was_sent_to_group(struct signal_relay *relay, const struct signalfd_siginfo *received)
{
    int number = (int)received->ssi_signo;
    struct pollfd answer = {relay->witness_fd, POLLIN};
    pid_t sender;
    if (relay->witness && write(answer.fd, &number, sizeof number) == sizeof number &&
        poll(&answer, 1, clock_poll_timeout(clock_now() + ANSWER_LIMIT)) > 0 &&
        read(answer.fd, &sender, sizeof sender) == sizeof sender)
        return sender == (pid_t)received->ssi_pid;
    end_witness(relay);
    /* The terminal's. A hang-up goes only to the leader of the session. */
    return received->ssi_code == SI_KERNEL && number != SIGHUP && number != SIGALRM;
}

void signal_relay_pass_on(struct signal_relay *relay, const struct signalfd_siginfo *received,
                          pid_t command)
{
    bool has_had_it = was_sent_to_group(relay, received) && getpgid(command) == getpgrp();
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
