#pragma once

#include "proto/wire/address.h"
#include "worker/host/launcher.h"

/* The command line, checked, with its defaults filled in. */
struct agent_config {
    struct address server;
    const char *key_file; /* NULL for the default */
    const char *pool, *name, *backend;
    const char *nccl, *inject; /* may be NULL */
    const char *kernel_log;    /* NULL for the default */
    int inject_runs;           /* how many runs get the fault */
    int ranks;                 /* 0: one for each visible GPU */
    bool ranks_given;          /* by the user */
    bool share_gpu, once, no_watch;
    bool yields_to_slurm; /* it is a standing worker, and no job's own */
    int64_t wait;         /* for a daemon, and with `once` for a run; 0 for as long as it takes */
    struct launcher_info launcher;
};
