/* The one board of the process that the plug-in is in. */
#pragma once

#include "proto/board/profile.h"

/* NULL until process_open_board, where it cannot be made, and in a forked child. */
extern struct board *_Atomic process_board;

/* Makes it the first time, and offers it to a watcher until one has it. One thread at a time. */
void process_open_board(int interface);
/* A child of the process that made the board. It has no other threads to release their locks. */
bool process_is_forked(void);
/* The number that a variable starts with, or -1. */
int process_variable_number(const char *name);
