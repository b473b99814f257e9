/* The secrets form a trie, which is walked from each byte of the text. A long one is stored as
 * pieces, whose marks join up again: so every walk is short, however many secrets there are and
 * whatever they hold, and one that was cut off is still found. */
#include "proto/util/secrets.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/util/looks.h"

enum {
    PIECE = 64,
    MOST_NODES = 1 << 20,
    MOST_HOSTS = 1 << 18,
    ROOTS = 256, /* the first nodes, one for each first byte */

    SHORTEST_CREDENTIAL = 6,
    SHORTEST_VALUE = 8,
    SHORTEST_CUT = 10, /* the start of a secret, at the end of a line */
};

struct secret_node {
    uint32_t child, sibling; /* 0 for none */
    char byte;
    bool ends, ends_word; /* the latter counts only where no letter or digit adjoins */
    bool may_be_cut;
};

static uint32_t find_child(const struct secrets *secrets, uint32_t node, char byte)
{
    uint32_t child = secrets->nodes[node].child;
    while (child && secrets->nodes[child].byte != byte)
        child = secrets->nodes[child].sibling;
    return child;
}

static void add_piece(struct secrets *secrets, const char *text, size_t length, bool anywhere)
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
        secrets->nodes[node].may_be_cut |= anywhere;
    }
    bool as_word = !anywhere && length < PIECE;
    secrets->nodes[node].ends_word |= as_word;
    secrets->nodes[node].ends |= !as_word;
}

static void add_pieces(struct secrets *secrets, const char *text, size_t length, bool anywhere)
{
    size_t piece = MIN_OF(length, PIECE);
    for (size_t at = 0; at < length && secrets->count < MOST_NODES; at += piece)
        add_piece(secrets, text + MIN_OF(at, length - piece), piece, anywhere);
}

void secrets_add(struct secrets *secrets, const char *text, size_t length)
{
    add_pieces(secrets, text, length, true);
}

static bool consists_of(const char *text, size_t length, int (*is_kind)(int), const char *others)
{
    while (length && (is_kind((unsigned char)*text) || strchr(others, *text)))
        text++, length--;
    return length == 0;
}

/* Such as a word, a host, an address, a list of those, or words alone. */
static bool is_ordinary(const char *text, size_t length)
{
    return consists_of(text, length, isalnum, "_-.,:[]") ||
           consists_of(text, length, isalpha, " .,:");
}

static void learn_part(struct secrets *secrets, const char *text, size_t length, bool credential)
{
    while (length && isspace((unsigned char)*text))
        text++, length--;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    if (length < (credential ? SHORTEST_CREDENTIAL : SHORTEST_VALUE) ||
        (!credential && (*text == '/' || *text == '-')))
        return;
    bool anywhere = looks_generated(text, text + length) ||
                    (credential && !consists_of(text, length, isdigit, "."));
    if (anywhere || !is_ordinary(text, length))
        add_pieces(secrets, text, length, anywhere);
}

static size_t length_before(const char *text, size_t length, const char *separators)
{
    size_t at = 0;
    while (at < length && !strchr(separators, text[at]))
        at++;
    return at;
}

/* A value whose end was unknown may really be its first word, and one such as "Bearer X" or
 * "user:X@host" has its secret in any of them. */
static void learn_line(struct secrets *secrets, const char *line, size_t length, bool credential)
{
    size_t first = length_before(line, length, " \t'\"");
    learn_part(secrets, line, length, credential);
    learn_part(secrets, line, first, credential);
    for (size_t at = 0, word; at < length; at += word + 1) {
        word = length_before(line + at, length - at, " \t'\":@,;=");
        if (credential || looks_generated(line + at, line + at + word))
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

void secrets_add_host(struct secrets *secrets, const char *name, size_t length)
{
    if (length == 0 || map_count(&secrets->hosts) >= MOST_HOSTS)
        return;
    map_put(&secrets->hosts, name, length, secrets);
    map_put(&secrets->hosts, name, length_before(name, length, "."), secrets);
}

bool secrets_is_host(const struct secrets *secrets, const char *name, size_t length)
{
    return map_get(&secrets->hosts, name, length) != NULL;
}

/* The length of the longest secret that starts here, or 0. */
static size_t match(const struct secrets *secrets, const char *text, size_t length,
                    bool starts_word)
{
    size_t longest = 0;
    uint32_t node = (unsigned char)text[0];
    for (size_t depth = 1;; depth++) {
        const struct secret_node *found = &secrets->nodes[node];
        unsigned char next = depth == length ? '\n' : (unsigned char)text[depth];
        if (found->ends || (found->ends_word && starts_word && !isalnum(next)) ||
            (found->may_be_cut && next == '\n' && depth >= SHORTEST_CUT))
            longest = depth;
        if (depth == length || !(node = find_child(secrets, node, text[depth])))
            return longest;
    }
}

void secrets_mark(const struct secrets *secrets, const char *text, size_t length, bool *hidden)
{
    for (size_t at = 0; secrets->count > 0 && at < length; at++) {
        bool starts_word = at == 0 || !isalnum((unsigned char)text[at - 1]);
        size_t found = match(secrets, text + at, length - at, starts_word);
        if (found && !secrets_is_host(secrets, text + at, found))
            memset(hidden + at, true, found);
    }
}

void secrets_free(struct secrets *secrets)
{
    free(secrets->nodes);
    map_clear(&secrets->hosts, NULL);
    *secrets = (struct secrets){0};
}
