/* How a job's process gives its board to a watcher: it connects to a SOCK_SEQPACKET socket without
 * blocking, sends one byte with the board's descriptor, and closes. Nothing comes back.
 *
 * So a board is never a file that others could open, the watcher needs no privilege to read it, and
 * the kernel tells it whose process it is. A name that starts with "@" is abstract. Anybody can
 * bind one of those, so the process only trusts a listener there that has its own user id. */
#pragma once

/* If it is set, the only place. The wrapper sets it, and it also tells a standing worker where to
 * listen. */
#define HANDOVER_VARIABLE "PGSTORE_WATCH_SOCKET"
/* Set by the wrapper: to the folder that it has NCCL log to, if it has, with this as NCCL_DEBUG.
 * NCCL ignores the case, so the spelling tells it from a level that the job has set since. The
 * plug-in then leaves a file there, named by its pid and the suffix, and the wrapper prints that
 * process's whole log. */
#define HANDOVER_WRAPPED_VARIABLE "PGSTORE_WRAPPED"
#define WRAPPER_LOG_LEVEL "Info"
#define WRAPPER_LOG_WANTED ".wanted"

/* Otherwise these two in turn: the site's standing worker, and one of the user's own. */
#define HANDOVER_SITE_SOCKET "/run/pgstore-watch/socket"
#define HANDOVER_USER_SOCKET "@pgstore-watch-%u"
