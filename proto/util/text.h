/* Lists of strings, and ways to keep other people's text harmless. */
#pragma once

#include "proto/util/buf.h"

/* Owns its strings. Zeroed is empty; otherwise at[count] is NULL, so `at` serves as an argv. */
struct strings {
    char **at;
    size_t count;
};

void strings_add(struct strings *list, const char *text);
void strings_addf(struct strings *list, const char *format, ...) PRINTF_LIKE(2);
void strings_add_all(struct strings *list, const struct strings *more);
void strings_remove_all(struct strings *list, const struct strings *unwanted);
/* In natural order. */
void strings_sort(struct strings *list);
bool strings_contain(const struct strings *list, const char *text);
bool strings_contain_all(const struct strings *list, const struct strings *wanted);
void strings_free(struct strings *list);

/* Orders runs of digits by value: gpu2 before gpu10. */
int text_compare_natural(const char *a, const char *b);
/* The bytes in the first character, or 0 if it is not valid UTF-8. */
size_t text_character_length(const char *bytes, size_t available);
bool text_is_utf8(const char *bytes, size_t length);
/* Appends with invalid UTF-8 and NUL replaced by U+FFFD. */
void text_append_utf8(struct buf *out, const char *bytes, size_t length);
/* The first character's code point if it is a control or reorders text, and otherwise 0. */
uint32_t text_control_code(const char *bytes, size_t available);
/* Appends one line that a terminal only displays: controls and invalid bytes become \xNN. */
void text_append_printable(struct buf *out, const char *bytes, size_t length);
/* Appends one word that a POSIX shell reads back unchanged. */
void text_append_shell_word(struct buf *out, const char *word);
/* Adds the words of a line that was made of such words. */
void text_split_shell_words(const char *line, struct strings *words);
/* A copy without the byte-order marks that come with `cat`, or the odd spaces of pasted text. */
NEVER_NULL char *text_without_invisibles(const char *text);
/* Strips white space from both ends, in place. */
char *text_trim(char *text);
/* A copy for the caller to free, or NULL for NULL. */
char *text_dup(const char *text);
/* Frees `*field`, and sets it to such a copy. */
void text_replace(char **field, const char *text);
/* Copies as much as fits, and always terminates. */
void text_copy(char *to, size_t size, const char *from);
