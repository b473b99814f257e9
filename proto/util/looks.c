#include "proto/util/looks.h"

#include <ctype.h>

enum {
    SHORTEST_GENERATED = 8,
    LONGEST_NUMBER = 11,
    LONGEST_WORD = 15,
    MOST_CHANGES = 2, /* between small letters, capitals and digits, as in "Dgxh100" */
};

size_t looks_plain_length(const char *at, const char *end)
{
    if (at == end || !isalpha((unsigned char)*at))
        return 0;
    const char *last = at + 1;
    while (last < end && (islower((unsigned char)*last) || *last == '-' || *last == '/'))
        last++;
    const char *after = last;
    while (after < end && strchr(".,:;!?)]}'\"\\", *after))
        after++;
    bool ends = after == end || isspace((unsigned char)*after);
    return ends && last - at <= LONGEST_WORD ? (size_t)(last - at) : 0;
}

static bool is_generated_run(const char *at, size_t length)
{
    size_t digits = 0, capitals = 0, changes = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)at[i], before = (unsigned char)at[i ? i - 1 : 0];
        digits += isdigit(c) != 0;
        capitals += i > 0 && isupper(c);
        changes += !isdigit(c) != !isdigit(before) || !isupper(c) != !isupper(before);
    }
    return length > LONGEST_WORD || digits > LONGEST_NUMBER ||
           (length >= SHORTEST_GENERATED && (changes > MOST_CHANGES || (digits && capitals)));
}

bool looks_generated(const char *at, const char *end)
{
    for (const char *start = at;; start = ++at) {
        while (at < end && isalnum((unsigned char)*at))
            at++;
        if (is_generated_run(start, (size_t)(at - start)))
            return true;
        if (at == end)
            return false;
    }
}

bool looks_like_prose(const char *at, const char *end, int fewest)
{
    int words = 0, plain = 0;
    for (const char *c = at; c < end; c++) {
        if (*c != ' ' && (c == at || c[-1] == ' ')) {
            words++;
            plain += looks_plain_length(c, end) > 0;
        }
    }
    return plain >= fewest && 2 * plain >= words && !looks_generated(at, end);
}

bool looks_trivial(const char *at, const char *end)
{
    return at == end || (at + 1 == end && isdigit((unsigned char)*at));
}
