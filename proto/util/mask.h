/* Keeps credentials out of what is recorded. A value that is not known to be harmless is replaced
 * by a hash under a key of the run's own, which no result holds: equal values still compare equal
 * within the run, and a reader cannot test guesses against them. */
#pragma once

#include "proto/util/text.h"

enum {
    MASK_KEY_TEXT_SIZE = 33
};

struct mask {
    char key[MASK_KEY_TEXT_SIZE]; /* hexadecimal, as it travels in `submit` and `task` */
    struct strings secrets;       /* struck wherever they stand */
};

/* With a new key if `key` is NULL. */
void mask_init(struct mask *mask, const char *key);
void mask_free(struct mask *mask);
void mask_add_secret(struct mask *mask, const char *secret);

/* Appends a command line as it may be recorded, quoted for a shell. `arguments` ends with NULL.
 * The values that it hides become secrets of `mask`. */
void mask_command(struct mask *mask, const char *program, char *const *arguments, struct buf *out);
