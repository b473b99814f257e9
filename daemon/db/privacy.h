/* Keeps the state folder's files to their owner, and the daemon off files that are not its own. */
#pragma once

#include "proto/util/error.h"

#define STATE_DATABASE "pgstore.db"
#define STATE_LOCK "lock"

enum {
    STATE_APPLICATION_ID = 0x70677374 /* "pgst" */
};

/* Refuses a folder in which others could replace our files, and any file with one of our names that
 * is not ours. Otherwise the database and the lock then exist, and all our files are private.
 * Call before SQLite opens anything. */
int privacy_prepare(const char *folder, struct error *err);
/* Call once SQLite has made its own files: in a folder like /tmp, another user may have been
 * first. */
int privacy_confirm(const char *folder, struct error *err);
