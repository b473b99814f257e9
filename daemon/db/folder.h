/* Where the daemon's state lives, and who may use it. */
#pragma once

#include "proto/util/error.h"

/* The user's state folder if that is on a local disk, else one of their own in /var/tmp. The
 * caller frees it. */
char *folder_default(struct error *err);
/* Creates the folder, makes its files private, and locks it. Returns a descriptor that holds the
 * lock until it is closed. */
int folder_lock(const char *path, struct error *err);
