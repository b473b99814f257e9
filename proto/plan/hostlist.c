#include "proto/plan/hostlist.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LONGEST_NUMBER = 9
};

static const char digits[] = "0123456789";

int hostlist_check_name(const char *name, struct error *err)
{
    if (!*name || strlen(name) >= HOST_NAME_SIZE)
        return error_set(err, "a host name has 1 to %d characters", HOST_NAME_SIZE - 1);
    bool plain = isalnum((unsigned char)*name) || *name == '_';
    for (const char *c = name; *c; c++)
        plain &= isalnum((unsigned char)*c) || strchr("-_.", *c);
    if (plain || host_name_is_address(name))
        return 0;
    return error_set(
        err,
        "\"%.80s\" is not a host name, which has letters, digits, '-', '_' and '.' and "
        "starts with a letter or digit",
        name);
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

static int add_name(struct strings *names, const char *name, struct error *err)
{
    if (names->count >= HOSTLIST_MAX_HOSTS)
        return error_set(err, "more than %d hosts", HOSTLIST_MAX_HOSTS);
    if (hostlist_check_name(name, err) < 0)
        return -1;
    strings_add(names, name);
    return 0;
}

/* Adds every name that starts with `prefix` and goes on as `pattern` says. */
static int expand(const char *prefix, const char *pattern, struct strings *names, struct error *err)
{
    int literal = (int)strcspn(pattern, "[");
    char name[HOST_NAME_SIZE];
    int length = snprintf(name, sizeof name, "%s%.*s", prefix, literal, pattern);
    if (length >= HOST_NAME_SIZE - (pattern[literal] ? LONGEST_NUMBER : 0))
        return error_set(err, "a host name has 1 to %d characters", HOST_NAME_SIZE - 1);
    if (!pattern[literal])
        return add_name(names, name, err);

    const char *at = pattern + literal, *close = strchr(at, ']');
    if (!close)
        return error_set(err, "a [ is never closed");
    while (at++ != close) {
        struct hostlist_range range;
        if (read_range(&at, &range, err) < 0)
            return -1;
        for (long number = range.first; number <= range.last; number++) {
            snprintf(name + length, sizeof name - (size_t)length, "%0*ld", range.width, number);
            if (expand(name, close + 1, names, err) < 0)
                return -1;
        }
    }
    return 0;
}

int hostlist_expand(const char *pattern, struct strings *names, struct error *err)
{
    if (expand("", pattern, names, err) == 0)
        return 0;
    return strchr(pattern, '[') ? error_wrap(err, "%.80s", pattern) : -1;
}

size_t hostlist_span(const char *text, const char *separators)
{
    size_t length = 0;
    for (bool bracketed = false;
         text[length] && (bracketed || !strchr(separators, text[length]));) {
        bracketed = text[length] == '[' || (bracketed && text[length] != ']');
        length++;
    }
    return length;
}

static int expand_all(const char *text, struct strings *names, struct error *err)
{
    static const char separators[] = ", \t\r\n";
    int status = 0;
    while (status == 0 && *(text += strspn(text, separators))) {
        char *pattern = xstrndup(text, hostlist_span(text, separators));
        status = hostlist_expand(pattern, names, err);
        text += strlen(pattern);
        free(pattern);
    }
    return status == 0 && names->count == 0 ? error_set(err, "no host is named") : status;
}

int hostlist_parse(const char *text, struct hostlist *hosts, struct error *err)
{
    struct strings names = {0};
    struct map seen = {0};
    int status = expand_all(text, &names, err);
    *hosts = (struct hostlist){0};
    for (size_t i = 0; status == 0 && i < names.count; i++)
        if (!map_put_text(&seen, names.at[i], names.at[i]))
            ARRAY_PUSH(hosts->at, hosts->count)->name = xstrdup(names.at[i]);
    map_clear(&seen, NULL);
    strings_free(&names);
    return status;
}

void hostlist_from_json(const cJSON *object, const char *key, struct strings *names)
{
    const char *text = json_text(object, key, "");
    struct hostlist hosts = {0};
    struct error ignored;
    if (*text && hostlist_parse(text, &hosts, &ignored) < 0)
        strings_add(names, text);
    hostlist_names(&hosts, names);
    hostlist_free(&hosts);
}

void hostlist_select(const struct hostlist *hosts, const struct host_set *known,
                     struct strings *selected)
{
    struct host_set wanted = {0};
    for (size_t i = 0; i < hosts->count; i++)
        host_set_add(&wanted, hosts->at[i].name);
    MAP_FOREACH(entry, &known->names) {
        const struct host_name *host = map_value(entry);
        if (host_set_fits(&wanted, host->text))
            strings_add(selected, host->text);
    }
    host_set_free(&wanted, NULL);
}

void hostlist_add_near(cJSON *object, const struct hostlist *hosts, const struct strings *known)
{
    struct strings names = {0};
    struct buf near = {0};
    hostlist_names(hosts, &names);
    host_names_near(&near, &names, known);
    json_add_known_text(object, "near", near.length ? near.data : NULL);
    buf_free(&near);
    strings_free(&names);
}

void hostlist_free(struct hostlist *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        free(hosts->at[i].name);
        free(hosts->at[i].user);
    }
    free(hosts->at);
    *hosts = (struct hostlist){0};
}

void hostlist_names(const struct hostlist *hosts, struct strings *names)
{
    for (size_t i = 0; i < hosts->count; i++)
        strings_add(names, hosts->at[i].name);
}
