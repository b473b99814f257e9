/* What a connection carries after its handshake: a byte stream each way, cut into records and
 * sealed by libsodium's secretstream. No I/O.
 *
 * A record is two messages of the stream: its length, in two bytes, and then its contents. With the
 * length sealed on its own, a changed one is caught at once, and not after waiting for bytes that
 * never come. Each message depends on all before it, so none can be repeated, dropped or moved. */
#pragma once

#include <sodium.h>

#include "proto/util/buf.h"
#include "proto/util/error.h"

enum {
    RECORD_MAX_CONTENTS = 16384,
    SEAL_SIZE = crypto_secretstream_xchacha20poly1305_ABYTES, /* what sealing adds to a message */
};

typedef crypto_secretstream_xchacha20poly1305_state secret_stream;

/* A handshake starts the two streams. While nothing is under way, no buffer is held. */
struct records {
    secret_stream out, in;
    struct buf unsealed; /* less than a record, yet to go out */
    struct buf unopened; /* the part of a message that has come in */
    size_t announced;    /* the length of the contents that come next; 0 before a length */
};

/* Appends to `wire` each record that the bytes fill. The rest waits for more, or for a flush. */
void records_write(struct records *records, const void *bytes, size_t length, struct buf *wire);
void records_flush(struct records *records, struct buf *wire);
/* Takes bytes from the wire, cut anywhere, and appends the contents of each record that they
 * complete. After a failure the connection must be closed. */
int records_read(struct records *records, const char *wire, size_t length, struct buf *contents,
                 struct error *err);
/* Tells the peer that a record of its own came damaged: it is a length of 0. */
void records_report_damage(struct records *records, struct buf *wire);
/* Whether a record has begun to arrive, and has not ended. */
bool records_unfinished(const struct records *records);
void records_free(struct records *records);

/* One message of a stream. Opening fails, and appends nothing, unless it is the peer's next. */
void stream_seal(secret_stream *stream, const void *bytes, size_t length, struct buf *sealed);
bool stream_open(secret_stream *stream, const void *sealed, size_t length, struct buf *bytes);
