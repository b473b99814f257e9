#include "proto/plan/split.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

static const struct spelling {
    const char *name;
    enum split_kind kind;
    bool has_operand;
} spellings[] = {
    {"none", SPLIT_NONE, false}, {"host", SPLIT_HOST, false}, {"rail", SPLIT_RAIL, false},
    {"AND", SPLIT_AND, true},    {"OR", SPLIT_OR, true},      {"MOD", SPLIT_MOD, true},
    {"DIV", SPLIT_DIV, true},    {"&", SPLIT_AND, true},      {"|", SPLIT_OR, true},
    {"%", SPLIT_MOD, true},      {"/", SPLIT_DIV, true},      {NULL},
};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Decimal, 0x or 0b; a leading zero does not mean octal. -1 if it is none of them. */
static long parse_operand(const char *text)
{
    int base = 10;
    if (strncasecmp(text, "0x", 2) == 0)
        base = 16;
    else if (strncasecmp(text, "0b", 2) == 0)
        base = 2;
    const char *digits = base == 10 ? text : text + 2;
    if (!isxdigit((unsigned char)*digits))
        return -1;
    char *end;
    long value = strtol(digits, &end, base);
    return end == digits || *skip_blanks(end) || value > INT_MAX ? -1 : value;
}

int split_parse(const char *text, struct split *split, struct error *err)
{
    text = skip_blanks(text);
    for (const struct spelling *spelling = spellings; spelling->name; spelling++) {
        size_t length = strlen(spelling->name);
        if (strncasecmp(text, spelling->name, length) != 0)
            continue;
        const char *rest = skip_blanks(text + length);
        if (!spelling->has_operand && *rest)
            break;
        long operand = spelling->has_operand ? parse_operand(rest) : 0;
        if (operand < 0)
            return error_set(err, "\"%s\" needs a whole number after %s: decimal, 0x or 0b", text,
                             spelling->name);
        if (operand == 0 && (spelling->kind == SPLIT_MOD || spelling->kind == SPLIT_DIV))
            return error_set(err, "\"%s\" divides by zero", text);
        *split = (struct split){spelling->kind, (int)operand};
        return 0;
    }
    return error_unknown(err, "split", text, spellings, sizeof *spellings);
}

int split_colour(const struct split *split, int rank, int host, int rail)
{
    switch (split->kind) {
    case SPLIT_HOST:
        return host;
    case SPLIT_RAIL:
        return rail;
    case SPLIT_AND:
        return rank & split->operand;
    case SPLIT_OR:
        return rank | split->operand;
    case SPLIT_MOD:
        return rank % split->operand;
    case SPLIT_DIV:
        return rank / split->operand;
    case SPLIT_NONE:
        break;
    }
    return 0;
}
