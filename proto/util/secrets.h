/* Values to be found wherever they stand in a text. */
#pragma once

#include "proto/util/base.h"

/* Zeroed is empty. */
struct secrets {
    struct secret_node *nodes;
    size_t count;
};

void secrets_add(struct secrets *secrets, const char *text, size_t length);
/* Adds those lines and words of a hidden value that ordinary text is unlikely to contain. Less is
 * asked of a `credential`. */
void secrets_learn(struct secrets *secrets, const char *value, size_t length, bool credential);
/* Sets `hidden[i]` for each byte of `text` that is part of a secret. */
void secrets_mark(const struct secrets *secrets, const char *text, size_t length, bool *hidden);
void secrets_free(struct secrets *secrets);
