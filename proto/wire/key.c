#include "proto/wire/key.h"

#include <sodium.h>
#include <stdlib.h>

#include "proto/util/log.h"
#include "proto/util/text.h"

/* A launch key's text is this, its token, a dash and its secret. */
#define LAUNCH_PREFIX "pgstore-launch-"

enum {
    TOKEN_LENGTH = KEY_TEXT_SIZE - 1,
    KEY_MIN_LENGTH = 16,
    KEY_MIN_DISTINCT = 5,
    LONGEST_GUESSABLE_WORD = 8,
};

static void start_sodium(void)
{
    if (sodium_init() < 0) {
        log_error("libsodium cannot start");
        abort();
    }
}

void key_generate_text(char text[KEY_TEXT_SIZE])
{
    unsigned char secret[KEY_BYTES];
    start_sodium();
    randombytes_buf(secret, sizeof secret);
    sodium_bin2hex(text, KEY_TEXT_SIZE, secret, sizeof secret);
}

/* Whoever records a handshake can test guesses, and would try these first. */
static bool is_guessable(const char *text, size_t length)
{
    size_t distinct = 0;
    for (size_t i = 0; i < length; i++)
        distinct += !memchr(text, text[i], i);
    for (size_t word = 1; word <= LONGEST_GUESSABLE_WORD; word++)
        if (memcmp(text, text + word, length - word) == 0)
            return true;
    return distinct < KEY_MIN_DISTINCT;
}

static int check_strength(const char *text, struct error *err)
{
    size_t length = strlen(text);
    if (length < KEY_MIN_LENGTH)
        return error_set(err, "a key needs at least %d characters, and this has %zu",
                         KEY_MIN_LENGTH, length);
    if (is_guessable(text, length))
        return error_set(err, "this key repeats a few characters, and would be guessed; make one "
                              "with: head -c 32 /dev/urandom | base64");
    return 0;
}

static size_t count_hex_digits(const char *text)
{
    return strspn(text, "0123456789abcdef");
}

int key_from_text(const char *text, struct key *key, struct error *err)
{
    char *copy = xstrdup(text);
    const char *secret = text_trim(copy);
    *key = (struct key){0};
    start_sodium();
    crypto_hash_sha256(key->bytes, (const unsigned char *)secret, strlen(secret));
    const char *token = starts_with(secret, LAUNCH_PREFIX) ? secret + strlen(LAUNCH_PREFIX) : "";
    if (count_hex_digits(token) == TOKEN_LENGTH)
        memcpy(key->launch, token, TOKEN_LENGTH);
    int status = check_strength(secret, err);
    free(copy);
    return status;
}

void key_derive(const struct key *key, const char *purpose, const char *context,
                unsigned char derived[KEY_BYTES])
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, key->bytes, sizeof key->bytes, KEY_BYTES);
    crypto_generichash_update(&state, (const unsigned char *)purpose, strlen(purpose) + 1);
    crypto_generichash_update(&state, (const unsigned char *)context, strlen(context));
    crypto_generichash_final(&state, derived, KEY_BYTES);
}

char *key_launch_text(const struct key *shared, const char *token)
{
    unsigned char secret[KEY_BYTES];
    char hex[KEY_TEXT_SIZE];
    key_derive(shared, "launch", token, secret);
    return xasprintf(LAUNCH_PREFIX "%s-%s", token,
                     sodium_bin2hex(hex, sizeof hex, secret, sizeof secret));
}

int key_for_launch(const struct key *shared, const char *token, struct key *key, struct error *err)
{
    if (count_hex_digits(token) != TOKEN_LENGTH || token[TOKEN_LENGTH])
        return error_set(err, "a launch's token is %d hexadecimal digits", TOKEN_LENGTH);
    char *text = key_launch_text(shared, token);
    int status = key_from_text(text, key, err);
    free(text);
    return status;
}
