#include "proto/wire/handshake.h"

#include <sodium.h>
#include <stdlib.h>

#define GREETING "pgstore "

enum {
    HEX_LENGTH = 64, /* of a nonce or a proof */
    MAX_WORDS = 5
};

struct words {
    char text[HANDSHAKE_MAX_LINE + 1];
    const char *at[MAX_WORDS]; /* "" past the last; words beyond these are for later versions */
};

static bool split_words(const char *line, size_t length, struct words *words)
{
    if (length > HANDSHAKE_MAX_LINE)
        return false;
    for (size_t i = 0; i < length; i++)
        if (line[i] < ' ' || line[i] > '~')
            return false;
    memcpy(words->text, line, length);
    words->text[length] = '\0';
    char *rest = words->text;
    for (size_t i = 0; i < MAX_WORDS; i++)
        words->at[i] = rest ? strsep(&rest, " ") : "";
    return true;
}

static void record(struct handshake *handshake, const char *line, size_t length)
{
    buf_append(&handshake->transcript, line, length);
    buf_puts(&handshake->transcript, "\n");
}

static void make_nonce(char hex[HEX_LENGTH + 1])
{
    unsigned char nonce[HEX_LENGTH / 2];
    randombytes_buf(nonce, sizeof nonce);
    sodium_bin2hex(hex, HEX_LENGTH + 1, nonce, sizeof nonce);
}

static void make_proof(const struct handshake *handshake, const struct key *key, const char *role,
                       char hex[HEX_LENGTH + 1])
{
    crypto_auth_hmacsha256_state state;
    unsigned char mac[crypto_auth_hmacsha256_BYTES];
    crypto_auth_hmacsha256_init(&state, key->bytes, sizeof key->bytes);
    crypto_auth_hmacsha256_update(&state, (const unsigned char *)role, strlen(role));
    crypto_auth_hmacsha256_update(&state, (const unsigned char *)handshake->transcript.data,
                                  handshake->transcript.length);
    crypto_auth_hmacsha256_final(&state, mac);
    sodium_bin2hex(hex, HEX_LENGTH + 1, mac, sizeof mac);
}

static void prove(const struct handshake *handshake, const struct key *key, const char *role,
                  struct buf *out)
{
    char proof[HEX_LENGTH + 1];
    make_proof(handshake, key, role, proof);
    buf_printf(out, "proof %s\n", proof);
}

static bool proves(const struct handshake *handshake, const struct key *key, const char *role,
                   const struct words *words)
{
    char expected[HEX_LENGTH + 1];
    make_proof(handshake, key, role, expected);
    return streq(words->at[0], "proof") && strlen(words->at[1]) == HEX_LENGTH &&
           sodium_memcmp(words->at[1], expected, HEX_LENGTH) == 0;
}

void handshake_greet(struct handshake *handshake, const char *space, struct buf *out)
{
    char nonce[HEX_LENGTH + 1];
    make_nonce(nonce);
    buf_printf(&handshake->transcript, GREETING "%d %s %s%s\n", PROTOCOL_VERSION, nonce,
               space ? "store " : "control", space ? space : "");
    buf_puts(out, handshake->transcript.data);
}

enum handshake_result handshake_client_step(struct handshake *handshake, const struct key *key,
                                            const char *line, size_t length, struct buf *out,
                                            struct error *err)
{
    struct words words;
    bool readable = split_words(line, length, &words);
    if (readable && (streq(words.at[0], "refused") || streq(words.at[0], "busy"))) {
        size_t skip = strlen(words.at[0]);
        error_set(err, "refused:%.*s", (int)(length - skip), line + skip);
        return streq(words.at[0], "busy") ? HANDSHAKE_BUSY : HANDSHAKE_REFUSED;
    }
    if (readable && handshake->challenged) {
        if (proves(handshake, key, "daemon\n", &words))
            return HANDSHAKE_DONE;
        error_set(err, "it cannot prove that it has the key");
        return HANDSHAKE_REFUSED;
    }
    if (!readable || !streq(words.at[0], "challenge") || strlen(words.at[1]) != HEX_LENGTH) {
        error_set(err, "what answers there is not pgstored");
        return HANDSHAKE_REFUSED;
    }
    record(handshake, line, length);
    handshake->challenged = true;
    prove(handshake, key, "client\n", out);
    return HANDSHAKE_CONTINUES;
}

static int read_greeting(struct handshake *handshake, const struct words *words, struct error *err)
{
    const char *version = words->at[1], *nonce = words->at[2];
    const char *mode = words->at[3], *space = words->at[4];
    if (!streq(words->at[0], "pgstore"))
        return error_set(err, "not a pgstore greeting");
    if (strtol(version, NULL, 10) != PROTOCOL_VERSION)
        return error_set(err,
                         "the client speaks protocol %.16s and the daemon (" PGSTORE_VERSION
                         ") speaks %d; install one release everywhere",
                         version, PROTOCOL_VERSION);
    if (strlen(nonce) != HEX_LENGTH)
        return error_set(err, "the nonce must have %d characters", HEX_LENGTH);
    if (streq(mode, "control"))
        return 0;
    if (!streq(mode, "store") || !*space || strlen(space) > HANDSHAKE_MAX_SPACE)
        return error_set(err, "the greeting must ask for \"control\" or \"store SPACE\"");
    handshake->space = xstrdup(space);
    return 0;
}

static enum handshake_result refuse(const struct error *err, struct buf *out)
{
    handshake_turn_away(HANDSHAKE_REFUSED, err->text, out);
    return HANDSHAKE_REFUSED;
}

enum handshake_result handshake_daemon_step(struct handshake *handshake, const struct key *key,
                                            const char *line, size_t length, struct buf *out,
                                            struct error *err)
{
    struct words words;
    if (!split_words(line, length, &words)) {
        error_set(err, "a handshake line is at most %d printable characters", HANDSHAKE_MAX_LINE);
        return refuse(err, out);
    }
    if (handshake->challenged) {
        if (!proves(handshake, key, "client\n", &words)) {
            error_set(err, "wrong key; both ends need the same key file");
            return refuse(err, out);
        }
        prove(handshake, key, "daemon\n", out);
        return HANDSHAKE_DONE;
    }
    if (read_greeting(handshake, &words, err) < 0)
        return refuse(err, out);

    char nonce[HEX_LENGTH + 1];
    make_nonce(nonce);
    record(handshake, line, length);
    buf_printf(&handshake->transcript, "challenge %s\n", nonce);
    buf_printf(out, "challenge %s\n", nonce);
    handshake->challenged = true;
    return HANDSHAKE_CONTINUES;
}

bool handshake_may_be_greeting(const char *bytes, size_t length)
{
    return memcmp(bytes, GREETING, MIN_OF(length, strlen(GREETING))) == 0;
}

void handshake_turn_away(enum handshake_result how, const char *why, struct buf *out)
{
    buf_printf(out, "%s %.400s\n", how == HANDSHAKE_BUSY ? "busy" : "refused", why);
}

void handshake_free(struct handshake *handshake)
{
    buf_free(&handshake->transcript);
    free(handshake->space);
    *handshake = (struct handshake){0};
}
