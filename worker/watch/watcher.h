/* The process that reads the boards of jobs on its host and reports them to the daemon. A standing
 * worker or a wrapper starts it. After the setup, that parent sends
 *
 *     {"type": "site", "id", "pool", "again"}  watch every job that reports to this host's socket
 *     {"type": "command", "id", "pool", ...}   or one command; CHILD_BOARD_FD is then listening
 *     {"type": "key", ...}                     a setup again, now with the key
 *     {"type": "signalled"}                    the wrapper was told to end the command
 *     {"type": "ended", "exit_status"}
 *
 * It sends a wrapper {"type": "stopping"} before it ends the command. What it has to say to people
 * goes to its standard error, which the parent passes on. */
#pragma once

int watcher_main(void);
