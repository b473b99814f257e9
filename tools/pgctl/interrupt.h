/* Ctrl-C, SIGTERM and SIGHUP as a request to stop in good order. A second Ctrl-C ends pgctl at
 * once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void interrupt_catch(void);
bool interrupted(void);
/* Sleeps, but not past an interrupt. */
void interrupt_pause(int64_t duration);
