#include "proto/util/signal_observer.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/descriptors.h"

#define OBSERVER_NAME "signal-observer"
/* The members of a group are signalled one after another. */
#define SAME_SIGNAL_WITHIN MILLISECONDS(20)
#define ANSWER_LIMIT SECONDS(1)

/* It answers with the signal's sender, or -1. Its name and arguments are not its parent's, because
 * what pkill sends to both would be taken for a signal to the group. */
static _Noreturn void observe(int fd, char **arguments)
{
    for (char **argument = arguments; *argument; argument++)
        memset(*argument, 0, strlen(*argument));
    memset(program_invocation_name, 0, strlen(program_invocation_name));
    prctl(PR_SET_NAME, OBSERVER_NAME);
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

void signal_observer_start(struct signal_observer *observer, char **arguments)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return;
    pid_t pid = fork();
    if (pid == 0)
        observe(pair[1], arguments);
    close(pair[1]);
    if (pid < 0) {
        close(pair[0]);
        return;
    }
    observer->pid = pid;
    observer->fd = pair[0];
}

void signal_observer_end(struct signal_observer *observer)
{
    if (!observer->pid)
        return;
    kill(observer->pid, SIGKILL);
    waitpid(observer->pid, NULL, 0);
    close(observer->fd);
    observer->pid = 0;
}

bool signal_observer_saw(struct signal_observer *observer, int number, pid_t sender, int code)
{
    struct pollfd answer = {observer->fd, POLLIN};
    pid_t its_sender;
    if (observer->pid && write(answer.fd, &number, sizeof number) == sizeof number &&
        poll(&answer, 1, clock_poll_timeout(clock_now() + ANSWER_LIMIT)) > 0 &&
        read(answer.fd, &its_sender, sizeof its_sender) == sizeof its_sender)
        return its_sender == sender;
    signal_observer_end(observer);
    /* The terminal's. A hang-up goes only to the leader of the session. */
    return code == SI_KERNEL && number != SIGHUP && number != SIGALRM;
}
