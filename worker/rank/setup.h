/* What an agent and the processes that it starts agree on. A child is this program again, with its
 * role as the first argument. It talks JSON Lines on CHILD_LINK_FD, and is first sent its setup:
 * the key never appears on a command line or in the environment. */
#pragma once

#include "proto/wire/link.h"

#define ROLE_RANK "--rank-process"
#define ROLE_INVENTORY "--inventory-process"
#define ROLE_MONITOR "--monitor-process"
#define ROLE_WATCHER "--watcher-process"

enum {
    CHILD_LINK_FD = 3,
    CHILD_BOARD_FD = 4,
    /* A child that a limit keeps from even reporting exits with this plus the errno. */
    CHILD_EXIT_LIMIT = 64,
};

/* The text is borrowed. */
struct setup {
    struct address server; /* numeric, so that thousands of ranks do not look one name up */
    struct key key;
    const char *host, *backend;
    const char *nccl, *inject, *kernel_log; /* may be NULL */
    bool share_gpu;
    int ranks;            /* how many the worker has; 0 asks the inventory only to count devices */
    int first_local_rank; /* the host's number for the first of them */
    int index;            /* which of them this process is */
};

NEVER_NULL cJSON *setup_to_json(const struct setup *setup);
/* `setup` borrows from the message. */
void setup_from_json(const cJSON *message, struct setup *setup);
/* For a child: adopts the link and fills `setup`, which borrows from the message returned. It logs
 * a failure. */
cJSON *setup_receive(struct link **link, struct setup *setup);
