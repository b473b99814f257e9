/* Passes the signals that a wrapper gets on to its command, unless that has had them too. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/signalfd.h>

#include "proto/util/signal_observer.h"

struct signal_relay {
    int fd; /* readable when a signal has come */
    sigset_t inherited_mask;
    struct sigaction inherited_child_action;
    struct signal_observer observer;
};

/* From then on no signal acts on this process. Fails with errno, having changed nothing. */
int signal_relay_open(struct signal_relay *relay);
/* For the command, between fork and exec: puts back what the wrapper was started with. */
void signal_relay_restore(const struct signal_relay *relay);
/* Once the command has started. `arguments` are the wrapper's own. */
void signal_relay_start_observer(struct signal_relay *relay, char **arguments);
void signal_relay_close(struct signal_relay *relay);

/* False if there is none now. It leaves out those that the wrapper caused itself. */
bool signal_relay_next(const struct signal_relay *relay, struct signalfd_siginfo *received);
void signal_relay_pass_on(struct signal_relay *relay, const struct signalfd_siginfo *received,
                          pid_t command);
/* Whether the sender means to end the command. */
bool signal_relay_asks_to_end(int number);
/* Ends this process with that signal, leaving no core. Returns if that cannot be done. */
void signal_relay_die_by(int number);
