/* A table from byte strings to pointers, in insertion order. Keys are copied, values are not
 * owned. The hash is keyed at random, so peers cannot choose colliding keys. */
#pragma once

#include "proto/util/base.h"

/* Zeroed is empty. */
struct map {
    struct map_entry *head;
};

void *map_get(const struct map *map, const void *key, size_t length);
/* Returns the value replaced, or NULL. */
void *map_put(struct map *map, const void *key, size_t length, void *value);
/* The value of that key. If there is none, adds one of `size` zeroed bytes for the caller to free.
 */
NEVER_NULL void *map_ensure(struct map *map, const void *key, size_t length, size_t size);
/* Returns the value removed, or NULL. */
void *map_remove(struct map *map, const void *key, size_t length);
size_t map_count(const struct map *map);
/* `free_value` may be NULL. */
void map_clear(struct map *map, void (*free_value)(void *));

struct map_entry *map_next(const struct map_entry *entry);
void *map_value(const struct map_entry *entry);
/* Borrowed and NUL-terminated. `length` may be NULL. */
const char *map_key(const struct map_entry *entry, size_t *length);

/* The body may remove the current entry. */
#define MAP_FOREACH(entry, map)                                   \
    for (struct map_entry * (entry) = (map)->head, *entry##_next; \
         (entry) && (entry##_next = map_next(entry), true); (entry) = entry##_next)

static inline void *map_get_text(const struct map *map, const char *key)
{
    return map_get(map, key, strlen(key));
}

static inline void *map_put_text(struct map *map, const char *key, void *value)
{
    return map_put(map, key, strlen(key), value);
}

static inline void *map_ensure_text(struct map *map, const char *key, size_t size)
{
    return map_ensure(map, key, strlen(key), size);
}

static inline void *map_remove_text(struct map *map, const char *key)
{
    return map_remove(map, key, strlen(key));
}
