/* NCCL's communicators and calls, whatever the version of its interface. A communicator is known
 * by its group on the board, and BOARD_NO_GROUP is one that is not followed. */
#pragma once

#include "worker/plugin/interface.h"

/* Sets `*mask`, and may change it for as long as the communicator lives. Keeps errno. */
int calls_open(int interface, int *mask);
/* Only the first naming counts. `size` is 0 if unknown. */
void calls_name(int group, uint64_t id, int rank, int size);
void calls_close(int group);

/* The job's thread has made a call, of a batch whose first was on `first_group`. */
void calls_enter_collective(int group, int first_group, const struct coll_api_event *event);
void calls_enter_transfer(int group, int first_group, const struct p2p_api_event *event);
/* It has got control back from the whole batch. */
void calls_leave(int first_group);

/* These return the board's ticket, or 0. `of_graph` if the call is known to have been captured. */
uint64_t calls_launch_collective(int group, const struct coll_event *event, bool of_graph);
uint64_t calls_launch_transfer(int group, const struct p2p_event *event, bool of_graph);
