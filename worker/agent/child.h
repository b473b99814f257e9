/* A process that the agent started: this very program, in a role. It dies with the agent. */
#pragma once

#include <sys/types.h>

#include "proto/util/text.h"
#include "worker/rank/setup.h"

/* Zeroed is none. */
struct child {
    pid_t pid;
    struct link *link; /* NULL once hung up */
    int output;        /* its standard output and error; -1 at their end */
    bool reaped;
    int status;           /* as from waitpid, once reaped or seen dying */
    bool out_of_cpu_time; /* likewise */
};

enum child_activity {
    CHILD_ASLEEP, /* or unknown */
    CHILD_RUNNABLE,
    CHILD_STOPPED,
    CHILD_DYING,
};

/* `board_fd` may be -1. */
int child_start(struct child *child, const char *role, const struct setup *setup,
                const struct strings *environment, int board_fd, struct error *err);
/* Lost if it has hung up: its end will show. */
void child_send(struct child *child, const cJSON *message);
/* The same for a message that is yet to get its "type". Takes it over. */
void child_tell(struct child *child, const char *type, cJSON *message);
/* The next message, or NULL if there is none now. Also sends what is queued. */
cJSON *child_receive(struct child *child);
/* Appends some of what it has printed; false if there is nothing now. */
bool child_read_output(struct child *child, struct buf *out);
/* Asks it to exit. */
void child_hang_up(struct child *child);
void child_kill(struct child *child);
/* Never blocks. */
bool child_reap(struct child *child);
/* What the kernel says it is doing. A process takes a while to give a GPU back, and can be reaped
 * only after that; this sees it die sooner. */
enum child_activity child_inspect(struct child *child);
/* "ended with SIGKILL" or "exited with status 1", with the code that it deserves. */
void child_explain_end(const struct child *child, struct error *how);
/* Kills it if need be and leaves `child` zeroed, without waiting. */
void child_discard(struct child *child);
/* Reaps discarded children, and returns how many are left. */
size_t child_reap_discarded(void);
