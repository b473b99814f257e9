/* cJSON without its traps. Numbers are doubles: keep integers below 10^15, and send larger ones
 * as text. Threads that parse at once race to write cJSON's global error record, so nothing may
 * read that. */
#pragma once

#include <cjson/cJSON.h>

#include "proto/util/buf.h"
#include "proto/util/error.h"
#include "proto/util/text.h"

enum {
    JSON_MAX_DEPTH = 32
};

/* Strict: refuses trailing bytes, invalid UTF-8, raw controls, \u0000, broken escapes and nesting
 * beyond JSON_MAX_DEPTH. The error names line and column. `text` need not be terminated. */
cJSON *json_parse(const char *text, size_t length, struct error *err);
/* For text that we stored ourselves. NULL for NULL, and for what is no JSON. */
cJSON *json_parse_stored(const char *text);
/* For a peer's text: each value costs forty times the two bytes in which it can be written. */
cJSON *json_parse_limited(const char *text, size_t length, size_t most_values, struct error *err);
/* For files that people write: also takes comments and trailing commas, and refuses a repeated
 * key. */
cJSON *json_parse_relaxed(const char *text, size_t length, struct error *err);
/* The line of `text` on which an item of its document starts; 0 if it is not one. */
size_t json_line_of(const char *text, const cJSON *root, const cJSON *item);
/* Append the text, without a newline. */
void json_print(struct buf *out, const cJSON *value);
void json_print_indented(struct buf *out, const cJSON *value);

/* About how much memory the tree takes. */
size_t json_size(const cJSON *value);

/* Readers take a NULL object, match case, and give the fallback for a missing or mistyped field. */
cJSON *json_get(const cJSON *object, const char *key);
const char *json_text(const cJSON *object, const char *key, const char *fallback);
/* A copy for the caller to free, or NULL. */
char *json_dup_text(const cJSON *object, const char *key);
/* The same, cut to `most` bytes. */
char *json_dup_text_cut(const cJSON *object, const char *key, size_t most);
/* Appends the texts of an array to `texts`, and passes over its other items. */
void json_texts(const cJSON *object, const char *key, struct strings *texts);
double json_number(const cJSON *object, const char *key, double fallback);
int64_t json_integer(const cJSON *object, const char *key, int64_t fallback);
/* Also the fallback when the value does not fit an int. */
int json_int(const cJSON *object, const char *key, int fallback);
/* The position of the field's text in a table that ends with NULL. */
int json_choice(const cJSON *object, const char *key, const char *const *names, int fallback);
/* True for `true` and for a number other than 0. */
bool json_flag(const cJSON *object, const char *key);

/* Builders cannot fail. A NULL key appends to an array; otherwise the key must be new. NULL text,
 * and a number that is not finite, become null. Text is made valid UTF-8. */
NEVER_NULL cJSON *json_object(void);
NEVER_NULL cJSON *json_array(void);
NEVER_NULL cJSON *json_copy(const cJSON *value);
/* Takes `value` over, and returns it. */
cJSON *json_add(cJSON *parent, const char *key, cJSON *value);
cJSON *json_add_object(cJSON *parent, const char *key);
cJSON *json_add_array(cJSON *parent, const char *key);
void json_add_text(cJSON *parent, const char *key, const char *text);
/* Leaves the field out if `text` is NULL. */
void json_add_known_text(cJSON *parent, const char *key, const char *text);
void json_add_textf(cJSON *parent, const char *key, const char *format, ...) PRINTF_LIKE(3);
void json_add_number(cJSON *parent, const char *key, double number);
void json_add_integer(cJSON *parent, const char *key, int64_t number);
void json_add_flag(cJSON *parent, const char *key, bool flag);
/* Leaves the field out if `flag` is false. */
void json_add_if_true(cJSON *parent, const char *key, bool flag);
/* As an array. */
void json_add_texts(cJSON *parent, const char *key, const struct strings *texts);
/* Text that is JSON already, and is printed as it is. In an array it may be several values. */
void json_add_printed(cJSON *parent, const char *key, const char *json);
/* Calls back for each item of an array, those that were added as printed text included. An item
 * lasts only for its call. */
void json_visit_items(const cJSON *array, void (*visit)(void *arg, const cJSON *item), void *arg);
/* Like json_add, but replaces a field of that name. */
cJSON *json_set(cJSON *object, const char *key, cJSON *value);
/* The same for a copy of each field of `fields`, which may be NULL. */
void json_set_all(cJSON *object, const cJSON *fields);
