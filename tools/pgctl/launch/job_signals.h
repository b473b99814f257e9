/* Passing the signals that pgctl gets on to the user's job, once each and at once, whatever pgctl
 * is waiting for. None of them ends pgctl. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* To be called before any process is started. `argv` is pgctl's own. */
void job_signals_catch(char **argv);
/* Holds signals back while the job is being started. Returns one that came before, or 0. */
int job_signals_hold(void);
/* For a child that is started meanwhile: all is as it was when pgctl began. */
void job_signals_restore(void);
/* From now on they go to that child, if it is not 0, and by name to each of the sockets, which
 * are borrowed until the next call. */
void job_signals_forward(pid_t child, const int *sockets, size_t count);
/* The signal that a line on such a socket names, or 0. */
int job_signals_number(const char *line);
/* From now on they go nowhere. */
void job_signals_end(void);
/* After that: whether a signal that went to the sockets accounts for a host's exit status. */
bool job_signals_explain(int status, int64_t ended_at);
