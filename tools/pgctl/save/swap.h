/* Replacing the run in a folder so that, whenever pgctl dies, the folder holds one whole run. The
 * caller holds the folder's lock. */
#pragma once

#include "proto/util/error.h"
#include "proto/util/text.h"

/* Makes an empty draft, for the new run's files. The caller frees its path. */
char *swap_begin(const char *folder, struct error *err);
/* Makes the draft the folder's run. The `earlier` files, named from the folder, go in that order.
 */
int swap_commit(const char *folder, const struct strings *earlier, struct error *err);
/* Completes a swap that was committed, and drops one that was not. */
int swap_settle(const char *folder, struct error *err);
/* Whether a name from a list of a run's files stays inside the folder, and leads through no link.
 */
bool swap_is_inside(const char *folder, const char *name);
