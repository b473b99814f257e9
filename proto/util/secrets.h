/* Values to be found wherever they stand in a text. */
#pragma once

#include "proto/util/map.h"

/* Zeroed is empty. */
struct secrets {
    struct secret_node *nodes;
    size_t count;
    struct map hosts; /* names that are no secrets, whatever was learned */
};

void secrets_add(struct secrets *secrets, const char *text, size_t length);
/* Adds those lines and words of a hidden value that ordinary text is unlikely to contain. Less is
 * asked of a `credential`. */
void secrets_learn(struct secrets *secrets, const char *value, size_t length, bool credential);
/* Also takes the name up to its first dot. */
void secrets_add_host(struct secrets *secrets, const char *name, size_t length);
bool secrets_is_host(const struct secrets *secrets, const char *name, size_t length);
/* Sets `hidden[i]` for each byte of `text` that is part of a secret. */
void secrets_mark(const struct secrets *secrets, const char *text, size_t length, bool *hidden);
void secrets_free(struct secrets *secrets);
