/* Where the key is kept. A NULL path means the default, and "-" one line of standard input. */
#pragma once

#include "proto/util/mask.h"
#include "proto/wire/key.h"

/* In the user's configuration folder. The caller frees it. */
char *key_default_path(void);
/* How a message names the path, which may be the key itself, given by mistake. */
const char *key_path_label(const char *path);
/* Refuses a file that others can write, or that everyone can read and is not on a read-only mount.
 */
int key_load(const char *path, struct key *key, struct error *err);
/* Has the text of the file, if there is one, struck from what is recorded. */
void key_add_to_mask(const char *path, struct mask *mask);
/* Creates a missing file first, with mode 0600. */
int key_load_or_create(const char *path, struct key *key, struct error *err);
