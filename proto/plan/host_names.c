#include "proto/plan/host_names.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>

/* A name in the one spelling that is compared. */
struct folded_name {
    char text[HOST_NAME_SIZE];
    size_t length;
    size_t label; /* the length of its short form; an address is never shortened */
};

/* Two are enough to show that a short name is ambiguous. */
struct long_names {
    struct host_name *at[2];
};

bool host_name_is_address(const char *name)
{
    struct in6_addr address;
    return inet_pton(strchr(name, ':') ? AF_INET6 : AF_INET, name, &address) == 1;
}

static void fold(const char *name, struct folded_name *folded)
{
    struct in6_addr address;
    char usual[INET6_ADDRSTRLEN], *text = folded->text;
    if (strchr(name, ':') && inet_pton(AF_INET6, name, &address) == 1)
        name = inet_ntop(AF_INET6, &address, usual, sizeof usual);
    size_t length = strnlen(name, HOST_NAME_SIZE - 1);
    if (length > 1 && name[length - 1] == '.')
        length--;
    for (size_t i = 0; i < length; i++)
        text[i] = (char)tolower((unsigned char)name[i]);
    text[length] = '\0';
    folded->length = length;
    folded->label = host_name_is_address(text) ? length : strcspn(text, ".");
}

static void note_long_name(struct host_set *set, const struct folded_name *folded,
                           struct host_name *host)
{
    struct long_names *known = map_get(&set->long_names, folded->text, folded->label);
    if (!known) {
        known = xcalloc(1, sizeof *known);
        map_put(&set->long_names, folded->text, folded->label, known);
    }
    if (!known->at[1])
        known->at[known->at[0] != NULL] = host;
}

struct host_name *host_set_add(struct host_set *set, const char *name)
{
    struct folded_name folded;
    fold(name, &folded);
    struct host_name *host = map_get(&set->names, folded.text, folded.length);
    if (host)
        return host;
    size_t size = strlen(name) + 1;
    host = xcalloc(1, sizeof *host + size);
    memcpy(host->text, name, size);
    map_put(&set->names, folded.text, folded.length, host);
    if (folded.label < folded.length)
        note_long_name(set, &folded, host);
    return host;
}

void host_set_free(struct host_set *set, void (*free_value)(void *))
{
    MAP_FOREACH(entry, &set->names)
        if (free_value)
            free_value(((struct host_name *)map_value(entry))->value);
    map_clear(&set->names, free);
    map_clear(&set->long_names, free);
}

static bool fold_alike(const char *a, const char *b)
{
    struct folded_name x, y;
    fold(a, &x);
    fold(b, &y);
    return streq(x.text, y.text);
}

/* A long name in `set` that has the same short form as `known` and is another host, or NULL. */
static const char *find_rival(const struct host_set *set, const struct folded_name *folded,
                              const char *known)
{
    const struct long_names *names =
        set ? map_get(&set->long_names, folded->text, folded->label) : NULL;
    for (size_t i = 0; names && i < COUNT_OF(names->at) && names->at[i]; i++)
        if (!fold_alike(names->at[i]->text, known))
            return names->at[i]->text;
    return NULL;
}

/* The short form of a long name, or the first long form of a short one. */
static struct host_name *find_other_form(const struct host_set *set,
                                         const struct folded_name *folded)
{
    if (folded->label < folded->length)
        return map_get(&set->names, folded->text, folded->label);
    const struct long_names *names = map_get(&set->long_names, folded->text, folded->label);
    return names ? names->at[0] : NULL;
}

struct host_match host_set_match(const struct host_set *set, const char *name,
                                 const struct host_set *beside)
{
    struct folded_name folded;
    fold(name, &folded);
    struct host_name *host = map_get(&set->names, folded.text, folded.length);
    if (host || !(host = find_other_form(set, &folded)))
        return (struct host_match){.host = host};

    const char *long_name = folded.label < folded.length ? name : host->text;
    const char *rival = find_rival(set, &folded, long_name);
    if (!rival)
        rival = find_rival(beside, &folded, long_name);
    return rival ? (struct host_match){.fits = {long_name, rival}}
                 : (struct host_match){.host = host};
}

bool host_set_fits(const struct host_set *set, const char *name)
{
    struct host_match match = host_set_match(set, name, NULL);
    return match.host || match.fits[0];
}

int host_match_explain(const struct host_match *match, struct error *err)
{
    return error_set(err, "%.*s could be %s or %s", (int)strcspn(match->fits[0], "."),
                     match->fits[0], match->fits[0], match->fits[1]);
}
