/* A job's command shares its parent's process group, so it gets what the terminal or `kill -PGID`
 * sends without help, and a second SIGINT makes many programs skip their clean-up. The kernel does
 * not say whether a signal was sent to a process or to its group. So a third member of the group,
 * the observer, leaves all its signals pending, and is asked whether it has had the same. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Zeroed is none. */
struct signal_observer {
    pid_t pid;
    int fd;
};

/* The signals to be asked about must be blocked meanwhile. `arguments` are the program's own. */
void signal_observer_start(struct signal_observer *observer, char **arguments);
void signal_observer_end(struct signal_observer *observer);
/* Whether the whole group had a signal that came with that si_pid and si_code. A signal handler may
 * ask. Without an observer, only the terminal's are known. */
bool signal_observer_saw(struct signal_observer *observer, int number, pid_t sender, int code);
