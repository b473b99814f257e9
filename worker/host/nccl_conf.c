/* NCCL splits a line at its first = and hands both halves to setenv, untrimmed and still quoted.
 * So what a shell would accept either sets a variable that nothing reads, or a wrong value. */
#include "worker/host/nccl_conf.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/util/text.h"

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define NAME_CHARACTERS CAPITALS "abcdefghijklmnopqrstuvwxyz"

enum {
    LONGEST_VALUE = 1023
};

/* One of NCCL's wherever it stands before the =, or else a word in capitals just before that. */
static const char *find_meant_name(const char *text)
{
    const char *equals = strchr(text, '='), *name = strcasestr(text, "NCCL_");
    if (!name || (equals && name > equals)) {
        if (!equals)
            return NULL;
        for (name = equals; name > text && isblank((unsigned char)name[-1]);)
            name--;
    }
    while (name > text && strchr(NAME_CHARACTERS, name[-1]))
        name--;
    size_t length = strspn(name, NAME_CHARACTERS);
    bool is_variable = strspn(name, CAPITALS) == length || strncasecmp(name, "NCCL_", 5) == 0;
    return length > 0 && is_variable ? name : NULL;
}

static const char *find_name_problem(const char *text, const char *name, size_t length)
{
    if (starts_with(text, BYTE_ORDER_MARK))
        return "has no effect, because the line starts with a byte-order mark";
    if (name > text && name == text + strspn(text, BLANKS))
        return "has no effect, because the line is indented";
    if (name > text)
        return "has no effect, because something such as \"export\" stands before the name";
    if (name[length] != '=')
        return "has no effect, because = does not follow the name at once";
    if (strspn(name, CAPITALS) < length)
        return "has no effect, because the name is not in capitals";
    return NULL;
}

static const char *find_value_problem(const char *value)
{
    size_t length = strlen(value);
    if (length == 0)
        return NULL;
    if (strchr(value, '\r'))
        return "has a carriage return, which NCCL takes for part of the value";
    if (strchr("'\"", value[strspn(value, BLANKS)]) && value[strspn(value, BLANKS)])
        return "has quotes, which NCCL takes for part of the value";
    if (strstr(value, " #") || strstr(value, "\t#"))
        return "has a comment, which NCCL takes for part of the value";
    if (isblank((unsigned char)value[0]) || isblank((unsigned char)value[length - 1]))
        return "has a space at one end, which NCCL takes for part of the value";
    if (strchr(value, '$') || starts_with(value, "~/"))
        return "has a $ or ~, which NCCL does not expand";
    return length > LONGEST_VALUE ? "is cut off after 1,023 bytes" : NULL;
}

/* NCCL reads numbers with strtoll, and never looks at what follows. */
static bool reads_as_number(const char *value)
{
    char *rest;
    strtoll(value, &rest, 0);
    const char *after = rest + strspn(rest, BLANKS "\r");
    return rest > value && (!*after || *after == '#');
}

static struct conf_line read_setting(const char *text)
{
    const char *start = starts_with(text, BYTE_ORDER_MARK) ? text + strlen(BYTE_ORDER_MARK) : text;
    const char *name = start[strspn(start, BLANKS)] == '#' ? NULL : find_meant_name(text);
    if (!name)
        return (struct conf_line){0};
    size_t length = strspn(name, NAME_CHARACTERS);
    const char *equals = strchr(name, '=');
    struct conf_line line = {
        .name = xstrndup(name, length),
        .value = equals ? xstrndup(equals + 1, LONGEST_VALUE) : NULL,
        .problem = find_name_problem(text, name, length),
    };
    if (equals && !line.problem) {
        line.takes_effect = true;
        line.problem = find_value_problem(equals + 1);
        line.tolerated = reads_as_number(equals + 1);
    }
    return line;
}

struct conf_line conf_line_read(const char *text, bool drops_carriage_return)
{
    size_t length = strlen(text);
    char *seen =
        xstrndup(text, length - (drops_carriage_return && length && text[length - 1] == '\r'));
    struct conf_line line = read_setting(seen);
    free(seen);
    return line;
}

void conf_line_free(struct conf_line *line)
{
    free(line->name);
    free(line->value);
}
