#include "proto/util/map.h"

#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>

static unsigned keyed_hash(const void *key, size_t length);
#define HASH_FUNCTION(key, length, hash) ((hash) = keyed_hash(key, length))
#include <uthash.h>

enum {
    MOST_BUCKETS = 1 << 20
};

struct map_entry {
    UT_hash_handle hh;
    void *value;
    char key[];
};

static unsigned char hash_key[crypto_shorthash_KEYBYTES];

static void choose_hash_key(void)
{
    randombytes_buf(hash_key, sizeof hash_key);
}

static unsigned keyed_hash(const void *key, size_t length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_hash_key);
    unsigned hash[crypto_shorthash_BYTES / sizeof(unsigned)];
    crypto_shorthash((unsigned char *)hash, key, length, hash_key);
    return hash[0];
}

static struct map_entry *find(const struct map *map, const void *key, size_t length)
{
    struct map_entry *entry;
    HASH_FIND(hh, map->head, length ? key : "", length, entry);
    return entry;
}

void *map_get(const struct map *map, const void *key, size_t length)
{
    struct map_entry *entry = find(map, key, length);
    return entry ? entry->value : NULL;
}

void *map_put(struct map *map, const void *key, size_t length, void *value)
{
    struct map_entry *entry = find(map, key, length);
    if (!entry) {
        entry = xcalloc(1, sizeof *entry + length + 1);
        if (length > 0)
            memcpy(entry->key, key, length);
        HASH_ADD_KEYPTR(hh, map->head, entry->key, length, entry);
        /* Doubling a larger table would stop its process for half a second. */
        if (map->head->hh.tbl->num_buckets >= MOST_BUCKETS)
            map->head->hh.tbl->noexpand = true;
    }
    void *replaced = entry->value;
    entry->value = value;
    return replaced;
}

void *map_ensure(struct map *map, const void *key, size_t length, size_t size)
{
    void *value = map_get(map, key, length);
    if (!value) {
        value = xcalloc(1, size);
        map_put(map, key, length, value);
    }
    return value;
}

void *map_remove(struct map *map, const void *key, size_t length)
{
    struct map_entry *entry = find(map, key, length);
    if (!entry)
        return NULL;
    void *value = entry->value;
    HASH_DELETE(hh, map->head, entry);
    free(entry);
    return value;
}

size_t map_count(const struct map *map)
{
    return HASH_COUNT(map->head);
}

void map_clear(struct map *map, void (*free_value)(void *))
{
    struct map_entry *entry = map->head;
    HASH_CLEAR(hh, map->head);
    while (entry) {
        struct map_entry *next = map_next(entry);
        if (free_value)
            free_value(entry->value);
        free(entry);
        entry = next;
    }
}

struct map_entry *map_next(const struct map_entry *entry)
{
    return entry->hh.next;
}

void *map_value(const struct map_entry *entry)
{
    return entry->value;
}

const char *map_key(const struct map_entry *entry, size_t *length)
{
    if (length)
        *length = entry->hh.keylen;
    return entry->key;
}
