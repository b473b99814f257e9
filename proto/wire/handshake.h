/* The four lines that open every connection, for both ends and without I/O:
 *
 *   client  pgstore 1 NONCE control    or    pgstore 1 NONCE store SPACE
 *   daemon  challenge NONCE
 *   client  proof HMAC
 *   daemon  proof HMAC
 *
 * Each proof covers the prover's role and the first two lines, so it can be neither replayed nor
 * reflected. The client proves first, so a stranger gets nothing to guess the key against. */
#pragma once

#include "proto/util/buf.h"
#include "proto/wire/key.h"

enum {
    PROTOCOL_VERSION = 1,
    HANDSHAKE_MAX_LINE = 512,
    HANDSHAKE_MAX_SPACE = 255,
};

/* Zeroed is ready for either end. */
struct handshake {
    struct buf transcript;
    char *space; /* on the daemon's end, what the client asked for; NULL for control */
    bool challenged;
};

enum handshake_result {
    HANDSHAKE_BUSY = -2,    /* turned away for now */
    HANDSHAKE_REFUSED = -1, /* trying again will not help */
    HANDSHAKE_CONTINUES,
    HANDSHAKE_DONE,
};

/* Lines come without their newline. Whatever is appended to `out` goes to the peer. */
void handshake_greet(struct handshake *handshake, const char *space, struct buf *out);
enum handshake_result handshake_client_step(struct handshake *handshake, const struct key *key,
                                            const char *line, size_t length, struct buf *out,
                                            struct error *err);
enum handshake_result handshake_daemon_step(struct handshake *handshake, const struct key *key,
                                            const char *line, size_t length, struct buf *out,
                                            struct error *err);
/* Whether the bytes so far could start a greeting, so that anything else is closed at once. */
bool handshake_may_be_greeting(const char *bytes, size_t length);
/* What the daemon may send in place of either of its lines. */
void handshake_turn_away(enum handshake_result how, const char *why, struct buf *out);
void handshake_free(struct handshake *handshake);
