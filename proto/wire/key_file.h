/* Where the key is kept. A NULL path means the default, and "-" one line of standard input. */
#pragma once

#include "proto/util/mask.h"
#include "proto/wire/key.h"

/* The one in the user's configuration folder; if there is none, the systemd units' in /etc/pgstore,
 * where the user may read it. The caller frees it. */
char *key_default_path(void);
/* Whether either is there, even if it cannot be read. */
bool key_default_exists(void);
/* Adds to a daemon's refusal of the default key that the user's hid the units', if it did. */
void key_explain_refusal(struct error *err);
/* How a message names the path, which may be the key itself, given by mistake. */
const char *key_path_label(const char *path);
/* Refuses a file that others can write, or that everyone can read and is not on a read-only mount.
 */
int key_load(const char *path, struct key *key, struct error *err);
/* Has the text of the file, if there is one, removed from what is recorded. */
void key_add_to_mask(const char *path, struct mask *mask);
/* Creates a missing file first, with mode 0600. */
int key_load_or_create(const char *path, struct key *key, struct error *err);
