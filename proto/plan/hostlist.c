#include "proto/plan/hostlist.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/file.h"
#include "proto/util/map.h"
#include "proto/util/units.h"

enum {
    LONGEST_NUMBER = 9,
    MOST_SLOTS = 4096,
    LARGEST_HOST_FILE = 16 << 20
};

static const char digits[] = "0123456789";

struct hostlist_parser {
    struct hostlist *hosts;
    struct map positions; /* name to index in `hosts` */
    size_t expanded;      /* repeats included, so that they cannot cost unbounded time */
    struct strings last;  /* the names of the latest word, for a slots= after it */
    bool after_space;     /* no comma stands before the current word */
    struct error *err;
};

static bool is_ipv6(const char *name)
{
    struct in6_addr address;
    return inet_pton(AF_INET6, name, &address) == 1;
}

int hostlist_check_name(const char *name, struct error *err)
{
    if (!*name || strlen(name) >= HOST_NAME_SIZE)
        return error_set(err, "a host name has 1 to %d characters", HOST_NAME_SIZE - 1);
    bool plain = isalnum((unsigned char)*name) || *name == '_';
    for (const char *c = name; *c; c++)
        plain &= isalnum((unsigned char)*c) || strchr("-_.", *c);
    if (plain || is_ipv6(name))
        return 0;
    return error_set(err,
                     "\"%s\" is not a host name, which has letters, digits, '-', '_' and '.' and "
                     "starts with a letter or digit",
                     name);
}

static int set_slots(struct hostlist_parser *parser, const char *count)
{
    int64_t slots;
    if (units_parse_integer(count, 1, MOST_SLOTS, &slots, parser->err) < 0)
        return error_wrap(parser->err, "slots (a number after a colon counts GPUs, it is no port)");
    if (parser->last.count == 0)
        return error_set(parser->err, "slots=%s follows no host on its line", count);
    for (size_t i = 0; i < parser->last.count; i++) {
        const size_t *position = map_get_text(&parser->positions, parser->last.at[i]);
        struct hostlist_entry *host = &parser->hosts->at[*position];
        if (host->slots && host->slots != slots)
            return error_set(parser->err, "%s has %d slots in one place and %s in another",
                             host->name, host->slots, count);
        host->slots = (int)slots;
    }
    return 0;
}

static int add_host(struct hostlist_parser *parser, const char *name)
{
    if (hostlist_check_name(name, parser->err) < 0)
        return -1;
    if (!map_get_text(&parser->positions, name)) {
        size_t *position = xcalloc(1, sizeof *position);
        *position = parser->hosts->count;
        map_put_text(&parser->positions, name, position);
        ARRAY_PUSH(parser->hosts->at, parser->hosts->count)->name = xstrdup(name);
    }
    if (parser->hosts->count > HOSTLIST_MAX_HOSTS || ++parser->expanded > 16 * HOSTLIST_MAX_HOSTS)
        return error_set(parser->err, "more than %d hosts", HOSTLIST_MAX_HOSTS);
    strings_add(&parser->last, name);
    return 0;
}

struct hostlist_range {
    long first, last;
    int width; /* of the first number as written, which pads them all */
};

static bool read_number(const char **text, long *number, int *width)
{
    *text += strspn(*text, " ");
    size_t length = strspn(*text, digits);
    *number = strtol(*text, NULL, 10);
    *width = (int)length;
    *text += length;
    *text += strspn(*text, " ");
    return length > 0 && length <= LONGEST_NUMBER;
}

/* Reads "7" or "01-64", up to the comma or bracket after it. */
static int read_range(const char **text, struct hostlist_range *range, struct error *err)
{
    bool valid = read_number(text, &range->first, &range->width);
    int last_width = range->width;
    range->last = range->first;
    if (valid && **text == '-') {
        ++*text;
        valid = read_number(text, &range->last, &last_width);
    }
    if (!valid || (**text != ',' && **text != ']'))
        return error_set(err, "brackets hold numbers and ranges, such as [01-04,07]");
    if (range->first > range->last)
        return error_set(err, "the range %ld-%ld runs backwards", range->first, range->last);
    if (last_width != snprintf(NULL, 0, "%0*ld", range->width, range->last))
        return error_set(err, "the two ends of a range are padded differently");
    return 0;
}

/* Adds every name that starts with `prefix` and goes on as `pattern` says. */
static int expand(struct hostlist_parser *parser, const char *prefix, const char *pattern)
{
    int literal = (int)strcspn(pattern, "[");
    char name[HOST_NAME_SIZE];
    int length = snprintf(name, sizeof name, "%s%.*s", prefix, literal, pattern);
    if (length >= HOST_NAME_SIZE - (pattern[literal] ? LONGEST_NUMBER : 0))
        return error_set(parser->err, "a host name has 1 to %d characters", HOST_NAME_SIZE - 1);
    if (!pattern[literal])
        return add_host(parser, name);

    const char *at = pattern + literal, *close = strchr(at, ']');
    if (!close)
        return error_set(parser->err, "a [ is never closed");
    while (at++ != close) {
        struct hostlist_range range;
        if (read_range(&at, &range, parser->err) < 0)
            return -1;
        for (long number = range.first; number <= range.last; number++) {
            snprintf(name + length, sizeof name - (size_t)length, "%0*ld", range.width, number);
            if (expand(parser, name, close + 1) < 0)
                return -1;
        }
    }
    return 0;
}

/* `word` is a pattern with an optional ":SLOTS", or an attribute of the pattern before it. */
static int parse_word(struct hostlist_parser *parser, char *word)
{
    if (starts_with(word, "slots="))
        return set_slots(parser, word + strlen("slots="));
    if (starts_with(word, "max_slots=") || starts_with(word, "max-slots="))
        return 0;
    if (parser->last.count > 0 && parser->after_space && strspn(word, digits) == strlen(word))
        return error_set(parser->err, "\"%s\" could be a host or a count; write slots=%s", word,
                         word);
    strings_free(&parser->last);
    if (is_ipv6(word))
        return add_host(parser, word);

    char *slots = strrchr(word, ':'), *close = strchr(word, ']');
    if (slots && close && slots < close)
        slots = NULL;
    if (slots)
        *slots++ = '\0';
    int status;
    if (word[0] == '[' && close && !close[1] && strchr(word, ':')) {
        *close = '\0';
        status = add_host(parser, word + 1);
    } else if ((status = expand(parser, "", word)) < 0 && strchr(word, '[')) {
        error_wrap(parser->err, "%.80s", word);
    }
    return status == 0 && slots ? set_slots(parser, slots) : status;
}

static bool separates(char c)
{
    return c == ',' || isspace((unsigned char)c);
}

static int parse_line(struct hostlist_parser *parser, char *line)
{
    line[strcspn(line, "#")] = '\0';
    for (char *space; (space = strstr(line, "\xc2\xa0"));) /* no-break spaces, from pasted text */
        space[0] = space[1] = ' ';
    strings_free(&parser->last);

    while (*line) {
        parser->after_space = true;
        for (; separates(*line); line++)
            parser->after_space &= *line != ',';
        size_t length = 0;
        for (bool bracketed = false; line[length] && (bracketed || !separates(line[length]));) {
            bracketed = line[length] == '[' || (bracketed && line[length] != ']');
            length++;
        }
        char *word = xstrndup(line, length);
        int status = length ? parse_word(parser, word) : 0;
        free(word);
        if (status < 0)
            return -1;
        line += length;
    }
    return 0;
}

static int parse_lines(const char *text, bool numbered, struct hostlist *hosts, struct error *err)
{
    struct hostlist_parser parser = {.hosts = hosts, .err = err};
    char *copy = xstrdup(text), *rest = copy;
    int status = 0;
    *hosts = (struct hostlist){0};
    for (size_t number = 1; status == 0 && rest; number++)
        if ((status = parse_line(&parser, strsep(&rest, "\n"))) < 0 && numbered)
            error_wrap(err, "line %zu", number);
    if (status == 0 && hosts->count == 0)
        status = error_set(err, "no host is named");
    if (status < 0)
        hostlist_free(hosts);
    map_clear(&parser.positions, free);
    strings_free(&parser.last);
    free(copy);
    return status;
}

int hostlist_parse(const char *text, struct hostlist *hosts, struct error *err)
{
    return parse_lines(text, strchr(text, '\n') != NULL, hosts, err);
}

void hostlist_from_json(const cJSON *object, const char *key, struct strings *names)
{
    const char *text = json_text(object, key, "");
    struct hostlist hosts = {0};
    struct error ignored;
    if (*text && hostlist_parse(text, &hosts, &ignored) < 0) {
        hostlist_free(&hosts);
        strings_add(names, text);
    }
    for (size_t i = 0; i < hosts.count; i++)
        strings_add(names, hosts.at[i].name);
    hostlist_free(&hosts);
}

int hostlist_load(const char *argument, struct hostlist *hosts, struct error *err)
{
    if (argument[0] != '@' && argument[0] != '^') /* pdsh writes ^FILE */
        return hostlist_parse(argument, hosts, err);
    struct buf text = {0};
    int status = file_read_text(argument + 1, LARGEST_HOST_FILE, &text, err);
    if (status == 0 && (status = parse_lines(buf_text(&text), true, hosts, err)) < 0)
        error_wrap(err, "%s", argument + 1);
    buf_free(&text);
    return status;
}

void hostlist_free(struct hostlist *hosts)
{
    for (size_t i = 0; i < hosts->count; i++)
        free(hosts->at[i].name);
    free(hosts->at);
    *hosts = (struct hostlist){0};
}
