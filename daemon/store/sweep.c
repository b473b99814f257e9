#include "daemon/store/sweep.h"

#include <stdlib.h>

void sweep_space(struct space *space)
{
    for (int freed = 0; freed < SWEPT_AT_ONCE && sweep_is_due(space); freed++) {
        struct key_entry *entry = LIST_FIRST(&space->leftovers.entries);
        (entry->queue_length > 1 ? entry_pop : entry_clear)(space, entry);
    }
    struct map *unswept = &space->store->unswept;
    uintptr_t address = (uintptr_t)space;
    if (sweep_is_due(space)) {
        map_put(unswept, &address, sizeof address, space);
        return;
    }
    map_remove(unswept, &address, sizeof address);
    if (space->dropped) {
        free(space->name);
        free(space);
    }
}

void sweep_on(struct store *store)
{
    if (map_count(&store->unswept) > 0)
        sweep_space(map_value(store->unswept.head));
}
