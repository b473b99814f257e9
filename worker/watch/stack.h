/* A process's Python stack, from py-spy, which is not allowed to pause it. Nothing here waits. */
#pragma once

#include "proto/util/mask.h"
#include "worker/agent/child.h"

/* Zeroed has none. */
struct python_stack {
    struct child reader;
    struct buf output;
    int64_t started_at;
    char *text;   /* the latest, with secrets hidden; or NULL */
    bool refused; /* the kernel did not let py-spy read the process */
};

/* The py-spy on PATH, or else the one in `folder`, which may be NULL. Does nothing if it is too
 * soon, too many are running, or there is none. */
void stack_request(struct python_stack *stack, pid_t pid, const char *folder, int64_t now);
/* True if it has just got a new text. */
bool stack_poll(struct python_stack *stack, pid_t pid, struct mask *mask, int64_t now);
/* Forgets the text, and any that is on its way. */
void stack_clear(struct python_stack *stack);

/* The innermost frames of the main thread and the active ones in what `py-spy dump` printed. */
void stack_summarise(const char *dump, pid_t pid, struct buf *out);
