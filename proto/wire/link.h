/* JSON Lines over a socket, for clients: to the daemon, or between an agent and its ranks.
 * One thread at a time. */
#pragma once

#include "proto/util/json.h"
#include "proto/wire/address.h"
#include "proto/wire/key.h"
#include "proto/wire/link_result.h"

struct link;

/* Connects, proves the key both ways, and encrypts from then on. Never LINK_TIMED_OUT: that is
 * LINK_FAILED here. */
enum link_result link_connect(const struct address *server, const struct key *key, int64_t deadline,
                              struct link **link, struct error *err);
/* Takes over one end of a socket pair, with no handshake and no encryption. */
struct link *link_adopt(int fd);
void link_close(struct link *link);
int link_fd(const struct link *link);

/* Queueing never blocks. `line` has no newline. */
void link_queue(struct link *link, const cJSON *message);
void link_queue_line(struct link *link, const char *line, size_t length);
size_t link_unsent(const struct link *link);
/* A deadline that has passed does what can be done without blocking, here and below. */
enum link_result link_flush(struct link *link, int64_t deadline, struct error *err);
/* The caller owns `*message`. After poll(2), repeat until LINK_TIMED_OUT: input is buffered. */
enum link_result link_receive(struct link *link, int64_t deadline, cJSON **message,
                              struct error *err);
