#include "tools/pgctl/interrupt.h"

#include <poll.h>
#include <signal.h>
#include <stddef.h>

#include "proto/util/clock.h"

static volatile sig_atomic_t caught;

static void note_signal(int number)
{
    caught = 1;
}

void interrupt_catch(void)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART}, hangup;
    sigaction(SIGTERM, &action, NULL);
    /* Under nohup, a hang-up stays ignored. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    action.sa_flags = (int)(SA_RESTART | SA_RESETHAND);
    sigaction(SIGINT, &action, NULL);
}

bool interrupted(void)
{
    return caught;
}

void interrupt_pause(int64_t duration)
{
    if (!caught)
        poll(NULL, 0, clock_poll_timeout(clock_now() + duration));
}
