/* The four lines that open every connection, for both ends and without I/O:
 *
 *   client  pgstore 2 NONCE        and, for a launch key, its TOKEN
 *   daemon  challenge NONCE
 *   client  proof SEALED           "control", or "store SPACE"
 *   daemon  proof SEALED           "admitted", or "refused WHY"
 *
 * Each end derives the key of its own direction from the shared key, its role and all the lines so
 * far. Its proof is the header and first message of that stream, so it can be neither replayed nor
 * reflected, and the records that follow are bound to it. The client proves first, so a stranger
 * gets nothing to guess the key against. */
#pragma once

#include "proto/wire/key.h"
#include "proto/wire/records.h"

enum {
    PROTOCOL_VERSION = 2,
    HANDSHAKE_MAX_LINE = 512,
    HANDSHAKE_MAX_SPACE = 255,
};

/* Zeroed is ready for either end. */
struct handshake {
    struct buf transcript;
    bool challenged;
    struct key key;         /* the client's */
    char *space;            /* what it asks for; NULL for control */
    struct records records; /* the caller's to copy, once the handshake is done */
};

enum handshake_result {
    HANDSHAKE_BUSY = -2,    /* turned away for now */
    HANDSHAKE_REFUSED = -1, /* trying again will not help */
    HANDSHAKE_CONTINUES,
    HANDSHAKE_DONE,
};

/* Lines come without their newline. Whatever is appended to `out` goes to the peer. */
void handshake_greet(struct handshake *handshake, const struct key *key, const char *space,
                     struct buf *out);
enum handshake_result handshake_client_step(struct handshake *handshake, const char *line,
                                            size_t length, struct buf *out, struct error *err);

/* After HANDSHAKE_DONE the client has proved its key, and is owed handshake_answer. */
enum handshake_result handshake_daemon_step(struct handshake *handshake, const struct key *key,
                                            const char *line, size_t length, struct buf *out,
                                            struct error *err);
/* Admits the client, unless there is a `refusal`. */
void handshake_answer(struct handshake *handshake, const char *refusal, struct buf *out);
/* Whether the bytes so far could start a greeting, so that anything else is closed at once. */
bool handshake_may_be_greeting(const char *bytes, size_t length);
/* What the daemon may send in place of either of its lines. */
void handshake_turn_away(enum handshake_result how, const char *why, struct buf *out);
void handshake_free(struct handshake *handshake);
