/* The shared key. Whoever has it has full control of the daemon and its workers. */
#pragma once

#include "proto/util/error.h"

enum {
    KEY_TEXT_SIZE = 65
};

/* Derived from the key file's text, so that any long enough secret serves. */
struct key {
    unsigned char bytes[32];
};

/* In the user's configuration folder. The caller frees it. */
char *key_default_path(void);
/* A NULL path means the default, and "-" one line of standard input. */
int key_load(const char *path, struct key *key, struct error *err);
/* Creates a missing file first, with mode 0600. */
int key_load_or_create(const char *path, struct key *key, struct error *err);
/* What a new key file holds. */
void key_generate_text(char text[KEY_TEXT_SIZE]);
int key_from_text(const char *text, struct key *key, struct error *err);
