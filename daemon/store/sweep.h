/* Freeing a million keys or items takes half a second. So those of a job that has ended, or of a
 * space that is dropped, become its leftovers, which go a part at a time. Meanwhile the requests of
 * that space wait, so that nobody sees them. */
#pragma once

#include "daemon/store/space.h"

enum {
    SWEPT_AT_ONCE = 1 << 17
};

/* Frees a part of the leftovers, which is nearly always all. Then frees a dropped space too. */
void sweep_space(struct space *space);
/* The next part, if any space has some left. */
void sweep_on(struct store *store);

static inline bool sweep_is_due(const struct space *space)
{
    return !LIST_EMPTY(&space->leftovers.entries);
}
