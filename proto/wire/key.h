/* The shared key, with which one has full control of a daemon and its workers, and the launch keys
 * derived from it, each of which lets workers serve one run. */
#pragma once

#include "proto/util/error.h"

enum {
    KEY_BYTES = 32,
    KEY_TEXT_SIZE = 2 * KEY_BYTES + 1,
};

struct key {
    unsigned char bytes[KEY_BYTES]; /* a hash of its text, so that any long enough secret serves */
    char launch[KEY_TEXT_SIZE];     /* the token of a launch key's run; empty in the shared key */
};

/* Random, and hexadecimal: for a new key, a token or a nonce. */
void key_generate_text(char text[KEY_TEXT_SIZE]);
int key_from_text(const char *text, struct key *key, struct error *err);
/* A secret for one purpose and context, which tells nothing about the key or any other. */
void key_derive(const struct key *key, const char *purpose, const char *context,
                unsigned char derived[KEY_BYTES]);

/* The launch key for `token`, which is as from key_generate_text. The caller frees its text. */
NEVER_NULL char *key_launch_text(const struct key *shared, const char *token);
int key_for_launch(const struct key *shared, const char *token, struct key *key, struct error *err);
