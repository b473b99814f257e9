/* The private daemon's folder under TMPDIR. It holds the only copy of a run's rows until they are
 * saved, and must not stay for longer.
 *
 * Its pgctl holds a lock on it, and starts a keeper: a shell that waits for a line from pgctl. If
 * the pipe ends without one, pgctl has died, and the keeper runs `pgctl recover`. If the keeper was
 * killed too, the next launch finds the folder unlocked, and does the same. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/text.h"

struct daemon_state {
    char *path; /* NULL if there is none */
    int lock, keeper;
};

/* A disposable one is removed unsaved, by whoever finds it abandoned. */
int state_create(struct daemon_state *state, bool disposable, struct error *err);
/* Removes it if it is disposable and its pgctl has ended. Returns whether it did. */
bool state_dispose(const char *path);
/* Takes over one whose pgctl has ended. It gets no keeper. */
int state_adopt(struct daemon_state *state, const char *path, struct error *err);
/* Once its daemon has ended. One that is kept is announced, with the command that recovers it. */
void state_release(struct daemon_state *state, bool keep);
/* Those of this user that have a database and no pgctl. */
void state_list_abandoned(struct strings *paths);
