#include "proto/wire/handshake.h"

#include <stdlib.h>

#include "proto/wire/base64.h"

#define GREETING "pgstore "
#define ASKS_FOR_STORE "store "
#define REFUSAL "refused "

enum {
    NONCE_LENGTH = 64,
    MAX_WORDS = 4,
    STREAM_KEY_SIZE = crypto_secretstream_xchacha20poly1305_KEYBYTES,
    STREAM_HEADER_SIZE = crypto_secretstream_xchacha20poly1305_HEADERBYTES,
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

static void note_heard(struct handshake *handshake, const char *line, size_t length)
{
    buf_append(&handshake->transcript, line, length);
    buf_puts(&handshake->transcript, "\n");
}

/* Takes `line` over. */
static void say(struct handshake *handshake, char *line, struct buf *out)
{
    buf_puts(&handshake->transcript, line);
    buf_puts(out, line);
    free(line);
}

static void derive_stream_key(const struct handshake *handshake, const char *role,
                              unsigned char key[STREAM_KEY_SIZE])
{
    key_derive(&handshake->key, role, buf_text(&handshake->transcript), key);
}

static void prove(struct handshake *handshake, const char *role, const char *text, struct buf *out)
{
    unsigned char key[STREAM_KEY_SIZE], header[STREAM_HEADER_SIZE];
    derive_stream_key(handshake, role, key);
    crypto_secretstream_xchacha20poly1305_init_push(&handshake->records.out, header, key);

    struct buf proof = {0};
    buf_append(&proof, header, sizeof header);
    stream_seal(&handshake->records.out, text, strlen(text), &proof);
    char *encoded = base64_encode(proof.data, proof.length);
    say(handshake, xasprintf("proof %s\n", encoded), out);
    free(encoded);
    buf_free(&proof);
}

/* The text that the peer sealed, for the caller to free; NULL if the line proves nothing. */
static char *open_proof(struct handshake *handshake, const char *role, const struct words *words)
{
    unsigned char key[STREAM_KEY_SIZE];
    derive_stream_key(handshake, role, key);
    secret_stream *stream = &handshake->records.in;
    struct buf proof = {0}, text = {0};
    bool genuine =
        streq(words->at[0], "proof") && base64_decode(words->at[1], &proof) &&
        proof.length > STREAM_HEADER_SIZE &&
        crypto_secretstream_xchacha20poly1305_init_pull(stream, (void *)proof.data, key) == 0 &&
        stream_open(stream, proof.data + STREAM_HEADER_SIZE, proof.length - STREAM_HEADER_SIZE,
                    &text);
    char *opened = genuine ? buf_take(&text) : NULL;
    buf_free(&proof);
    buf_free(&text);
    return opened;
}

void handshake_greet(struct handshake *handshake, const struct key *key, const char *space,
                     struct buf *out)
{
    char nonce[KEY_TEXT_SIZE];
    key_generate_text(nonce);
    handshake->key = *key;
    handshake->space = space ? xstrdup(space) : NULL;
    say(handshake,
        xasprintf(GREETING "%d %s%s%s\n", PROTOCOL_VERSION, nonce, key->launch[0] ? " " : "",
                  key->launch),
        out);
}

static enum handshake_result take_challenge(struct handshake *handshake, const char *line,
                                            size_t length, struct buf *out)
{
    note_heard(handshake, line, length);
    handshake->challenged = true;
    char *request =
        handshake->space ? xasprintf(ASKS_FOR_STORE "%s", handshake->space) : xstrdup("control");
    prove(handshake, "client", request, out);
    free(request);
    return HANDSHAKE_CONTINUES;
}

static enum handshake_result take_answer(struct handshake *handshake, const struct words *words,
                                         struct error *err)
{
    char *answer = open_proof(handshake, "daemon", words);
    bool admitted = streq(answer, "admitted");
    if (!answer)
        error_set(err, "it cannot prove that it has the key");
    else if (!admitted)
        error_set(err, "refused: %s",
                  answer + (starts_with(answer, REFUSAL) ? strlen(REFUSAL) : 0));
    free(answer);
    return admitted ? HANDSHAKE_DONE : HANDSHAKE_REFUSED;
}

enum handshake_result handshake_client_step(struct handshake *handshake, const char *line,
                                            size_t length, struct buf *out, struct error *err)
{
    struct words words;
    bool readable = split_words(line, length, &words);
    bool busy = readable && streq(words.at[0], "busy");
    if (busy || (readable && streq(words.at[0], "refused"))) {
        /* Nothing but its version can be wrong with a greeting of ours. */
        size_t skip = strlen(words.at[0]);
        error_set(err, "refused:%.*s%s", (int)(length - skip), line + skip,
                  busy || handshake->challenged ? "" : " (upgrade whichever is older)");
        return busy ? HANDSHAKE_BUSY : HANDSHAKE_REFUSED;
    }
    if (readable && handshake->challenged)
        return take_answer(handshake, &words, err);
    if (readable && streq(words.at[0], "challenge") && strlen(words.at[1]) == NONCE_LENGTH)
        return take_challenge(handshake, line, length, out);
    error_set(err, "what answers there is not pgstored");
    return HANDSHAKE_REFUSED;
}

static int take_greeting(struct handshake *handshake, const struct key *key,
                         const struct words *words, struct error *err)
{
    const char *version = words->at[1], *nonce = words->at[2], *launch = words->at[3];
    long number = strtol(version, NULL, 10);
    if (!streq(words->at[0], "pgstore"))
        return error_set(err, "not a pgstore greeting");
    if (number != PROTOCOL_VERSION)
        return error_set(err, "the client speaks protocol %.16s, and the daemon %d; upgrade %s",
                         version, PROTOCOL_VERSION,
                         number < PROTOCOL_VERSION ? "pgworker and pgctl to the daemon's release"
                                                   : "pgstored");
    if (strlen(nonce) != NONCE_LENGTH)
        return error_set(err, "the nonce must have %d characters", NONCE_LENGTH);
    handshake->key = *key;
    return *launch ? key_for_launch(key, launch, &handshake->key, err) : 0;
}

static int take_request(struct handshake *handshake, const struct words *words, struct error *err)
{
    char *request = open_proof(handshake, "client", words);
    if (!request)
        return error_set(err, "wrong key; both ends need the same key file");
    if (starts_with(request, ASKS_FOR_STORE))
        handshake->space = xstrdup(request + strlen(ASKS_FOR_STORE));
    bool understood = handshake->space ? strlen(handshake->space) <= HANDSHAKE_MAX_SPACE
                                       : streq(request, "control");
    free(request);
    return understood ? 0 : error_set(err, "a client asks for \"control\" or \"store SPACE\"");
}

enum handshake_result handshake_daemon_step(struct handshake *handshake, const struct key *key,
                                            const char *line, size_t length, struct buf *out,
                                            struct error *err)
{
    struct words words;
    int status = !split_words(line, length, &words)
                     ? error_set(err, "a handshake line is at most %d printable characters",
                                 HANDSHAKE_MAX_LINE)
                 : handshake->challenged ? take_request(handshake, &words, err)
                                         : take_greeting(handshake, key, &words, err);
    if (status < 0) {
        handshake_turn_away(HANDSHAKE_REFUSED, err->text, out);
        return HANDSHAKE_REFUSED;
    }
    note_heard(handshake, line, length);
    if (handshake->challenged)
        return HANDSHAKE_DONE;

    char nonce[KEY_TEXT_SIZE];
    key_generate_text(nonce);
    say(handshake, xasprintf("challenge %s\n", nonce), out);
    handshake->challenged = true;
    return HANDSHAKE_CONTINUES;
}

void handshake_answer(struct handshake *handshake, const char *refusal, struct buf *out)
{
    char *answer = refusal ? xasprintf(REFUSAL "%.300s", refusal) : xstrdup("admitted");
    prove(handshake, "daemon", answer, out);
    free(answer);
}

bool handshake_may_be_greeting(const char *bytes, size_t length)
{
    return memcmp(bytes, GREETING, MIN_OF(length, strlen(GREETING))) == 0;
}

void handshake_turn_away(enum handshake_result how, const char *why, struct buf *out)
{
    buf_printf(out, "%s%.400s\n", how == HANDSHAKE_BUSY ? "busy " : REFUSAL, why);
}

void handshake_free(struct handshake *handshake)
{
    buf_free(&handshake->transcript);
    free(handshake->space);
    sodium_memzero(handshake, sizeof *handshake);
}
