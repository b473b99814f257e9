#include "daemon/store/space.h"

#include <stdlib.h>

enum {
    /* The table's node and the allocator's headers. */
    ENTRY_OVERHEAD = 128
};

/* The name is held twice: here and in the table. */
static size_t entry_cost(size_t name_length)
{
    return sizeof(struct key_entry) + ENTRY_OVERHEAD + 2 * name_length;
}

struct key_entry *entry_find(const struct space *space, struct slice name)
{
    return map_get(&space->entries, name.data, name.length);
}

struct key_entry *entry_need(struct space *space, struct slice name)
{
    struct key_entry *entry = entry_find(space, name);
    if (entry)
        return entry;
    entry = xcalloc(1, sizeof *entry + name.length);
    memcpy(entry->name, name.data, name.length);
    entry->name_length = (uint32_t)name.length;
    STAILQ_INIT(&entry->queue);
    for (int kind = 0; kind < WATCH_KINDS; kind++)
        TAILQ_INIT(&entry->watches[kind]);
    map_put(&space->entries, name.data, name.length, entry);
    space->bytes += entry_cost(name.length);
    return entry;
}

void entry_release(struct space *space, struct key_entry *entry)
{
    if (entry_ready(entry))
        return;
    entry_set_owner(entry, NULL);
    if (entry->reserved)
        return;
    for (int kind = 0; kind < WATCH_KINDS; kind++)
        if (!TAILQ_EMPTY(&entry->watches[kind]))
            return;
    map_remove(&space->entries, entry->name, entry->name_length);
    space->bytes -= entry_cost(entry->name_length);
    free(entry);
}

void entry_set_owner(struct key_entry *entry, struct owner *owner)
{
    if (entry->owner)
        LIST_REMOVE(entry, owned);
    entry->owner = owner;
    if (owner)
        LIST_INSERT_HEAD(&owner->entries, entry, owned);
}

static void write_value(struct space *space, struct key_entry *entry, size_t offset,
                        struct slice bytes)
{
    size_t length = offset + bytes.length;
    space->value_count += !entry->value;
    space->bytes = space->bytes - entry->value_length + length;
    /* Only a value that is appended to gets room to spare, which keeps appending linear. */
    if (!entry->value ||
        (offset ? length > entry->value_capacity : length != entry->value_capacity)) {
        entry->value_capacity = (uint32_t)(length + offset / 4);
        entry->value = xreallocarray(entry->value, entry->value_capacity + 1, 1);
    }
    memcpy(entry->value + offset, bytes.data, bytes.length);
    entry->value[length] = '\0';
    entry->value_length = (uint32_t)length;
}

void entry_set(struct space *space, struct key_entry *entry, struct slice value)
{
    write_value(space, entry, 0, value);
}

void entry_append(struct space *space, struct key_entry *entry, struct slice more)
{
    write_value(space, entry, entry->value_length, more);
}

void entry_unset(struct space *space, struct key_entry *entry)
{
    space->value_count -= entry->value != NULL;
    space->bytes -= entry->value_length;
    free(entry->value);
    entry->value = NULL;
    entry->value_length = 0;
    entry_release(space, entry);
}

void entry_push(struct space *space, struct key_entry *entry, struct slice bytes)
{
    struct item *item = xcalloc(1, sizeof *item + bytes.length);
    memcpy(item->bytes, bytes.data, bytes.length);
    item->length = bytes.length;
    STAILQ_INSERT_TAIL(&entry->queue, item, next);
    entry->queue_length++;
    space->bytes += sizeof *item + item->length;
}

static void drop_first_item(struct space *space, struct key_entry *entry)
{
    struct item *item = STAILQ_FIRST(&entry->queue);
    STAILQ_REMOVE_HEAD(&entry->queue, next);
    entry->queue_length--;
    space->bytes -= sizeof *item + item->length;
    free(item);
}

void entry_pop(struct space *space, struct key_entry *entry)
{
    drop_first_item(space, entry);
    entry_release(space, entry);
}

void entry_clear(struct space *space, struct key_entry *entry)
{
    while (!STAILQ_EMPTY(&entry->queue))
        drop_first_item(space, entry);
    entry_unset(space, entry);
}

void growth_add(struct growth *growth, const struct key_entry *entry, struct slice name,
                size_t bytes)
{
    growth->keys += !entry;
    growth->bytes += bytes + (entry ? 0 : entry_cost(name.length));
}

void growth_add_value(struct growth *growth, const struct key_entry *entry, struct slice name,
                      size_t length)
{
    size_t held = entry_value(entry).length;
    growth_add(growth, entry, name, length > held ? length - held : 0);
}

int space_check_room(const struct space *space, struct growth growth, struct error *err)
{
    if (growth.keys && map_count(&space->entries) + growth.keys > space->limits.keys)
        return error_set(err, "key space %s would pass its limit of %zu keys", space->name,
                         space->limits.keys);
    if (growth.bytes && space->bytes + growth.bytes > space->limits.bytes)
        return error_set(err, "key space %s would pass its limit of %zu bytes", space->name,
                         space->limits.bytes);
    return 0;
}
