/* A client's buffered socket, with a deadline on every wait: what link and store_client share. */
#pragma once

#include "proto/util/buf.h"
#include "proto/wire/address.h"
#include "proto/wire/key.h"
#include "proto/wire/link_result.h"
#include "proto/wire/records.h"

struct channel {
    int fd;
    bool sealed; /* from the handshake on; a socket pair within one host has none */
    struct records records;
    int64_t heard_at;

    struct buf input, output; /* both in clear */
    size_t taken;             /* of `input`, already handed out */
    size_t searched;          /* bytes after those, known to hold no newline */
    struct buf wire;          /* what a flush made of `output` */
    size_t sent;              /* of `wire` */
};

/* Connects and does the handshake, for `space` or, if that is NULL, for control. On failure
 * there is nothing to close. */
enum link_result channel_open(struct channel *channel, const struct address *server,
                              const struct key *key, const char *space, int64_t deadline,
                              struct error *err);
void channel_close(struct channel *channel);

size_t channel_unsent(const struct channel *channel);
enum link_result channel_flush(struct channel *channel, int64_t deadline, struct error *err);
/* What these two hand out is valid until the next read. */
enum link_result channel_read(struct channel *channel, size_t length, int64_t deadline,
                              const char **bytes, struct error *err);
enum link_result channel_read_line(struct channel *channel, size_t limit, int64_t deadline,
                                   const char **line, size_t *length, struct error *err);
