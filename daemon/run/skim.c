#include "daemon/run/skim.h"

#include <limits.h>
#include <stdlib.h>

enum {
    /* A double holds every integer of this many digits, and every power of ten up to it. One
     * division of the two is then rounded just as strtod would. */
    EXACT_DIGITS = 15,
    LONGEST_NUMBER = 32,
};

static bool take(struct skimmer *skimmer, char expected)
{
    bool there = *skimmer->at == expected;
    skimmer->at += there;
    return there;
}

/* Ends the text where it lies, over its closing quote. */
static char *skim_text(struct skimmer *skimmer)
{
    if (!take(skimmer, '"'))
        return NULL;
    char *start = skimmer->at, *end = start;
    while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
        end++;
    if (*end != '"')
        return NULL;
    *end = '\0';
    skimmer->at = end + 1;
    return start;
}

/* Appends the digits to `number`, and returns how many there were. */
static size_t skim_digits(struct skimmer *skimmer, double *number)
{
    char *start = skimmer->at, *end = start;
    for (; *end >= '0' && *end <= '9'; end++)
        *number = *number * 10 + (*end - '0');
    skimmer->at = end;
    return (size_t)(end - start);
}

static bool skim_number(struct skimmer *skimmer, cJSON *value)
{
    static const double powers[EXACT_DIGITS] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    const char *start = skimmer->at;
    bool negative = take(skimmer, '-');
    double number = 0;
    size_t whole = skim_digits(skimmer, &number);
    size_t decimals = take(skimmer, '.') ? skim_digits(skimmer, &number) : 0;
    if (whole == 0)
        return false;
    if (whole + decimals <= EXACT_DIGITS && *skimmer->at != 'e' && *skimmer->at != 'E')
        number = (negative ? -number : number) / powers[decimals];
    else
        number = strtod(start, &skimmer->at);
    value->type = cJSON_Number;
    value->valuedouble = number;
    value->valueint = (int)MAX_OF(MIN_OF(number, INT_MAX), INT_MIN);
    return skimmer->at - start <= LONGEST_NUMBER;
}

static bool skim_word(struct skimmer *skimmer, cJSON *value, const char *word, int type)
{
    if (!starts_with(skimmer->at, word))
        return false;
    skimmer->at += strlen(word);
    value->type = type;
    return true;
}

static cJSON *skim_value(struct skimmer *skimmer, int depth);

static bool skim_members(struct skimmer *skimmer, cJSON *parent, int depth)
{
    bool named = *skimmer->at++ == '{';
    char closing = named ? '}' : ']';
    parent->type = named ? cJSON_Object : cJSON_Array;
    if (take(skimmer, closing))
        return true;
    do {
        char *name = named ? skim_text(skimmer) : NULL;
        cJSON *member = !named || (name && take(skimmer, ':')) ? skim_value(skimmer, depth) : NULL;
        if (!member)
            return false;
        member->string = name;
        /* As in cJSON, the first member's `prev` is the last. */
        if (parent->child) {
            member->prev = parent->child->prev;
            member->prev->next = member;
        } else {
            parent->child = member;
        }
        parent->child->prev = member;
    } while (take(skimmer, ','));
    return take(skimmer, closing);
}

static bool skim_into(struct skimmer *skimmer, cJSON *value, int depth)
{
    switch (*skimmer->at) {
    case '"':
        value->type = cJSON_String;
        value->valuestring = skim_text(skimmer);
        return value->valuestring != NULL;
    case '{':
    case '[':
        return depth < JSON_MAX_DEPTH && skim_members(skimmer, value, depth + 1);
    case 't':
        return skim_word(skimmer, value, "true", cJSON_True);
    case 'f':
        return skim_word(skimmer, value, "false", cJSON_False);
    case 'n':
        return skim_word(skimmer, value, "null", cJSON_NULL);
    default:
        return skim_number(skimmer, value);
    }
}

static cJSON *skim_value(struct skimmer *skimmer, int depth)
{
    if (skimmer->used == SKIM_MAX_VALUES)
        return NULL;
    cJSON *value = &skimmer->values[skimmer->used++];
    *value = (cJSON){0};
    return skim_into(skimmer, value, depth) ? value : NULL;
}

const cJSON *skim(struct skimmer *skimmer, const char *line, size_t length)
{
    if (length == 0 || length > SKIM_MAX_BYTES)
        return NULL;
    memcpy(skimmer->text, line, length);
    skimmer->text[length] = '\0';
    skimmer->at = skimmer->text;
    skimmer->used = 0;
    const cJSON *value = skim_value(skimmer, 0);
    return skimmer->at == skimmer->text + length ? value : NULL;
}
