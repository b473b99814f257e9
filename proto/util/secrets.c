/* The secrets form a trie, which is walked from each byte of the text. A long one is stored as
 * pieces, whose marks join up again: so every walk is short, however many secrets there are and
 * whatever they hold, and one that was cut off is still found. */
#include "proto/util/secrets.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    PIECE = 64,
    MOST_NODES = 1 << 20,
    ROOTS = 256, /* the first nodes, one for each first byte */

    SHORTEST_CREDENTIAL = 6,
    SHORTEST_VALUE = 8,
    SHORTEST_ORDINARY = 12,
    SHORTEST_CUT = 10, /* the start of a secret, at the end of a line */
};

struct secret_node {
    uint32_t child, sibling; /* 0 for none */
    char byte;
    bool ends;
};

static uint32_t find_child(const struct secrets *secrets, uint32_t node, char byte)
{
    uint32_t child = secrets->nodes[node].child;
    while (child && secrets->nodes[child].byte != byte)
        child = secrets->nodes[child].sibling;
    return child;
}

static void add_piece(struct secrets *secrets, const char *text, size_t length)
{
    while (secrets->count < ROOTS)
        ARRAY_PUSH(secrets->nodes, secrets->count);
    uint32_t node = (unsigned char)text[0];
    for (size_t i = 1; i < length; i++) {
        uint32_t child = find_child(secrets, node, text[i]);
        if (!child) {
            struct secret_node added = {.sibling = secrets->nodes[node].child, .byte = text[i]};
            child = secrets->nodes[node].child = (uint32_t)secrets->count;
            *ARRAY_PUSH(secrets->nodes, secrets->count) = added;
        }
        node = child;
    }
    secrets->nodes[node].ends = true;
}

void secrets_add(struct secrets *secrets, const char *text, size_t length)
{
    size_t piece = MIN_OF(length, PIECE);
    for (size_t at = 0; at < length && secrets->count < MOST_NODES; at += piece)
        add_piece(secrets, text + MIN_OF(at, length - piece), piece);
}

static bool is_number(const char *text, size_t length)
{
    while (length && (isdigit((unsigned char)*text) || *text == '.'))
        text++, length--;
    return length == 0;
}

/* Such as "disabled" or "Permission". */
static bool is_word(const char *text, size_t length)
{
    size_t letters = isalpha((unsigned char)text[0]) != 0;
    while (letters && letters < length && islower((unsigned char)text[letters]))
        letters++;
    return letters == length;
}

static void learn_part(struct secrets *secrets, const char *text, size_t length, bool credential)
{
    while (length && isspace((unsigned char)*text))
        text++, length--;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    if (length < (credential ? SHORTEST_CREDENTIAL : SHORTEST_VALUE))
        return;
    bool ordinary = is_number(text, length) || (!credential && is_word(text, length));
    bool path_or_option = !credential && (*text == '/' || *text == '-');
    if (!path_or_option && (!ordinary || length >= SHORTEST_ORDINARY))
        secrets_add(secrets, text, length);
}

static size_t length_before(const char *text, size_t length, const char *separators)
{
    size_t at = 0;
    while (at < length && !strchr(separators, text[at]))
        at++;
    return at;
}

/* A value whose end was unknown may really be its first word, and a credential such as
 * "Bearer X" or "user:X@host" has its secret in any of them. */
static void learn_line(struct secrets *secrets, const char *line, size_t length, bool credential)
{
    size_t first = length_before(line, length, " \t'\"");
    learn_part(secrets, line, length, credential);
    learn_part(secrets, line, first, credential);
    for (size_t at = 0, word; credential && at < length; at += word + 1) {
        word = length_before(line + at, length - at, " \t'\":@,;=");
        learn_part(secrets, line + at, word, false);
    }
}

void secrets_learn(struct secrets *secrets, const char *value, size_t length, bool credential)
{
    for (size_t at = 0, line; at < length; at += line + 1) {
        line = length_before(value + at, length - at, "\n");
        learn_line(secrets, value + at, line, credential);
    }
}

/* The length of the longest secret that starts here, or 0. */
static size_t match(const struct secrets *secrets, const char *text, size_t length)
{
    size_t longest = 0;
    uint32_t node = (unsigned char)text[0];
    for (size_t depth = 1;; depth++) {
        bool line_ends = depth == length || text[depth] == '\n';
        if (secrets->nodes[node].ends || (line_ends && depth >= SHORTEST_CUT))
            longest = depth;
        if (depth == length || !(node = find_child(secrets, node, text[depth])))
            return longest;
    }
}

void secrets_mark(const struct secrets *secrets, const char *text, size_t length, bool *hidden)
{
    for (size_t at = 0; secrets->count > 0 && at < length; at++)
        memset(hidden + at, true, match(secrets, text + at, length - at));
}

void secrets_free(struct secrets *secrets)
{
    free(secrets->nodes);
    *secrets = (struct secrets){0};
}
