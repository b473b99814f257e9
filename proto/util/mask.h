/* Keeps credentials out of what is recorded. A value that is not known to be harmless is replaced
 * by a hash under a key of the run's own, which no result holds: equal values still compare equal
 * within the run, and a reader cannot test guesses against them. Every value that a mask hides
 * becomes one of its secrets, and what is hidden already stays as it is. docs/reference/secrets.md
 * has the rules. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/map.h"
#include "proto/util/secrets.h"
#include "proto/util/text.h"

enum {
    MASK_KEY_TEXT_SIZE = 33
};

struct mask {
    char key[MASK_KEY_TEXT_SIZE]; /* hexadecimal, as it travels in `submit` and `task` */
    struct secrets secrets;       /* removed wherever they stand */
};

/* With a new key if `key` is NULL. Its first secrets are the credentials in the environment. */
void mask_init(struct mask *mask, const char *key);
void mask_free(struct mask *mask);
void mask_add_secret(struct mask *mask, const char *secret);
/* One of the run's hosts, whose name is not removed even if some variable holds it. */
void mask_add_host(struct mask *mask, const char *name);

/* Appends a variable's value as it may be recorded. That depends on the key, and on no secret. */
void mask_value(struct mask *mask, const char *name, const char *value, struct buf *out);
/* Appends a command line as it may be recorded, quoted for a shell. `arguments` ends with NULL. */
void mask_command(struct mask *mask, const char *program, char *const *arguments, struct buf *out);
/* The same for a line that was recorded as typed, as release 0.1.0 did. It gets no hashes. */
void mask_recorded_command(const char *command, struct buf *out);
/* Appends what another program printed. */
void mask_output(struct mask *mask, const char *text, size_t length, struct buf *out);
/* Replaces such text in an object's field, if it has any. */
void mask_field(struct mask *mask, cJSON *object, const char *key);
/* Appends one of pgstore's own messages, which may quote its arguments. It belongs to no run, so
 * what is hidden gets no hash. */
void mask_message(const char *text, struct buf *out);

/* A recorded value as it compares between runs, for the caller to free. */
NEVER_NULL char *mask_without_hashes(const char *value);

/* For output that comes a few whole lines at a time. Zeroed but for `mask` is its start. */
struct mask_stream {
    struct mask *mask;
    struct map unfinished;
};
void mask_stream_feed(struct mask_stream *stream, const char *lines, size_t length,
                      struct buf *out);
/* Leaves it at its start again. */
void mask_stream_end(struct mask_stream *stream);
