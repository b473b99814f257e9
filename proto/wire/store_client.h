/* A blocking client of one key space in the daemon's store, on the c10d wire protocol.
 * One thread at a time. Every call fails at its deadline, naming the key it waited for. */
#pragma once

#include "proto/util/buf.h"
#include "proto/wire/address.h"
#include "proto/wire/key.h"

struct store_client;

struct store_client *store_client_connect(const struct address *server, const struct key *key,
                                          const char *space, int64_t deadline, struct error *err);
void store_client_close(struct store_client *client);
/* `notify` hears `true` before each request that waits for an answer, and `false` once it
 * has one. */
void store_client_observe(struct store_client *client, void (*notify)(void *arg, bool waiting),
                          void *arg);
/* The address from which this host reaches the daemon. */
void store_client_local_address(const struct store_client *client, struct address *address);

int store_client_set(struct store_client *client, const char *key, const void *value, size_t length,
                     int64_t deadline, struct error *err);
int store_client_append(struct store_client *client, const char *key, const void *value,
                        size_t length, int64_t deadline, struct error *err);
/* Waits for the key, then appends its value to `value`. */
int store_client_get(struct store_client *client, const char *key, struct buf *value,
                     int64_t deadline, struct error *err);
/* The same for a value that must have exactly `length` bytes. */
int store_client_get_exactly(struct store_client *client, const char *key, void *value,
                             size_t length, int64_t deadline, struct error *err);
int store_client_add(struct store_client *client, const char *key, int64_t delta, int64_t *total,
                     int64_t deadline, struct error *err);
/* Stores `desired` if the key holds `expected` ("" if absent); appends the outcome to `value`. */
int store_client_compare_set(struct store_client *client, const char *key, const char *expected,
                             const char *desired, struct buf *value, int64_t deadline,
                             struct error *err);
int store_client_check(struct store_client *client, const char *key, bool *ready, int64_t deadline,
                       struct error *err);
int store_client_wait(struct store_client *client, const char *key, int64_t deadline,
                      struct error *err);
/* Returns once `size` clients have arrived. A name serves once. */
int store_client_barrier(struct store_client *client, const char *name, int size, int64_t deadline,
                         struct error *err);
