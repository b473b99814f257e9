/* The socket to which processes hand their boards, as proto/board/handover.h says. Any local user
 * may be at the other end. */
#pragma once

#include <sys/types.h>

#include "proto/board/board.h"
#include "proto/util/error.h"
#include "worker/agent/signals.h"

struct handed_board {
    pid_t pid; /* these two from SO_PEERCRED */
    uid_t user;
    const struct board *board; /* the taker's to detach; NULL if it is of another release */
    ino_t file;
};

struct board_listener;

/* Returns a listening socket, or -1. A file's mode is 0666, and one that nobody listens
 * at is replaced. */
int listener_bind(const char *name, struct error *err);
bool listener_answers_at(const char *name);
/* Whether `link`, the target of a descriptor in /proc, is a board. It may be NULL. */
bool listener_names_board(const char *link);
/* Maps the board in `fd`, which stays the caller's. False if that is no board of any release. */
bool listener_inspect(int fd, struct handed_board *handed);

/* Takes the socket over. */
NEVER_NULL struct board_listener *listener_create(int socket, bool own_user_only);
void listener_destroy(struct board_listener *listener);
/* False if there is none now. It never waits, and does a bounded amount of work. */
bool listener_next(struct board_listener *listener, struct handed_board *handed, int64_t now);
void listener_watch(const struct board_listener *listener, struct pollset *pollset, int64_t now);
