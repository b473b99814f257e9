/* Counts the Xids in the kernel's log: /dev/kmsg, or a file from syslog, journalctl or dmesg. */
#pragma once

#include <sys/types.h>

#include "proto/model/xid.h"

enum {
    MOST_XID_ENTRIES = 256
};

/* Zeroed is empty. */
struct xid_tally {
    struct counted_xid {
        struct xid xid;
        bool changed; /* for the caller to clear */
    } * at;
    size_t count;
};

/* When it is full, the Xid takes the place of one of a lesser class, if there is any. */
void xid_tally_add(struct xid_tally *tally, const struct xid *xid);

struct kernel_log {
    const char *path; /* borrowed */
    int fd;           /* -1 if it cannot be read */
    bool is_file, in_history;
    struct buf line; /* as much of it as has come */
    struct xid_tally xids;
};

/* Reads its history, and keeps the Xids since the last boot or load of the driver. */
struct kernel_log kernel_log_open(const char *path);
/* Takes in what has been added. Never waits for more. */
void kernel_log_follow(struct kernel_log *log);
void kernel_log_close(struct kernel_log *log);

/* Fails for a file in which no Xid could be seen. */
int kernel_log_check(const char *path, struct error *err);
