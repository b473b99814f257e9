#include "proto/plan/hostfile/collect.h"

#include <stdlib.h>

struct collected_host {
    struct hostlist_entry entry;
    struct host_place place;
    bool dropped; /* by an exclusion */
};

int host_place_blame(const struct host_place *place, struct error *err)
{
    if (place->line)
        error_wrap(err, "line %zu", place->line);
    return place->path ? error_wrap(err, "%s", place->path) : -1;
}

/* Adds what a further mention says of a host. */
static int merge(struct hostlist_entry *host, const struct hostlist_entry *more, struct error *err)
{
    if (host->slots && more->slots && host->slots != more->slots)
        return error_set(err, "%s has %d slots in one place and %d in another", host->name,
                         host->slots, more->slots);
    if (host->port && more->port && host->port != more->port)
        return error_set(err, "%s has port %d in one place and %d in another", host->name,
                         host->port, more->port);
    if (host->user && more->user && !streq(host->user, more->user))
        return error_set(err, "%s has user %s in one place and %s in another", host->name,
                         host->user, more->user);
    host->slots = MAX_OF(host->slots, more->slots);
    host->port = MAX_OF(host->port, more->port);
    if (!host->user)
        host->user = text_dup(more->user);
    return 0;
}

int host_collection_add(struct host_collection *collection, const struct hostlist_entry *entry,
                        bool excluded, const struct host_place *place, struct error *err)
{
    struct host_set *set = excluded ? &collection->excluded : &collection->listed;
    struct host_name *name = host_set_add(set, entry->name);
    struct collected_host *host = name->value;
    if (!host) {
        name->value = host = xcalloc(1, sizeof *host);
        *host = (struct collected_host){{name->text}, *place};
    }
    if (map_count(&set->names) > HOSTLIST_MAX_HOSTS)
        return error_set(err, "more than %d hosts", HOSTLIST_MAX_HOSTS);
    return excluded ? 0 : merge(&host->entry, entry, err);
}

static struct collected_host *host_at(const struct map_entry *entry)
{
    return ((struct host_name *)map_value(entry))->value;
}

static int refuse_ambiguous(const struct host_match *match, const struct collected_host *host,
                            struct error *err)
{
    host_match_explain(match, err);
    return host_place_blame(&host->place, err);
}

/* Only the whole list shows whether gpu01 and gpu01.example are one host. */
static int join_short_and_long(const struct host_set *listed, struct host_set *distinct,
                               struct error *err)
{
    MAP_FOREACH(entry, &listed->names) {
        struct collected_host *host = host_at(entry);
        struct host_match match = host_set_match(distinct, host->entry.name, listed);
        if (match.fits[0])
            return refuse_ambiguous(&match, host, err);
        if (!match.host)
            host_set_add(distinct, host->entry.name)->value = host;
        else if (merge(&((struct collected_host *)match.host->value)->entry, &host->entry, err) < 0)
            return host_place_blame(&host->place, err);
    }
    return 0;
}

/* An exclusion may well be of a host that is not listed, so it is only pointed out. */
static void note_unmatched(const struct strings *unmatched, const struct host_set *distinct,
                           struct strings *notices)
{
    struct strings kept = {0};
    struct buf names = {0}, near = {0};
    MAP_FOREACH(entry, &distinct->names)
        if (!host_at(entry)->dropped)
            strings_add(&kept, host_at(entry)->entry.name);
    hostlist_format(&names, unmatched);
    host_names_near(&near, unmatched, &kept);
    strings_addf(notices, "excluded, but not in the list: %s%s%s", buf_text(&names),
                 near.length ? "; it has " : "", buf_text(&near));
    buf_free(&names);
    buf_free(&near);
    strings_free(&kept);
}

static int exclude(const struct host_collection *collection, const struct host_set *distinct,
                   struct strings *notices, struct error *err)
{
    struct strings unmatched = {0};
    int status = 0;
    MAP_FOREACH(entry, &collection->excluded.names) {
        const struct collected_host *host = host_at(entry);
        struct host_match match = host_set_match(distinct, host->entry.name, &collection->listed);
        if (match.host)
            ((struct collected_host *)match.host->value)->dropped = true;
        else if (!match.fits[0])
            strings_add(&unmatched, host->entry.name);
        else if (status == 0)
            status = refuse_ambiguous(&match, host, err);
    }
    if (status == 0 && unmatched.count > 0)
        note_unmatched(&unmatched, distinct, notices);
    strings_free(&unmatched);
    return status;
}

static int refuse_slots(const struct collected_host *host, int most_slots, struct error *err)
{
    const struct hostlist_entry *entry = &host->entry;
    error_set(err,
              "%s has %d slots, and a worker takes at most %d ranks; if that is ssh's port, write "
              "'%s port=%d'%s",
              entry->name, entry->slots, MAX_RANKS_PER_WORKER, entry->name, entry->slots,
              most_slots < HOSTLIST_ANY_SLOTS ? ", and if it counts CPU cores, give --ranks" : "");
    return host_place_blame(&host->place, err);
}

static int copy_out(const struct host_set *distinct, int most_slots, struct hostlist *hosts,
                    struct error *err)
{
    MAP_FOREACH(entry, &distinct->names) {
        const struct collected_host *host = host_at(entry);
        if (host->dropped)
            continue;
        if (host->entry.slots > most_slots)
            return refuse_slots(host, most_slots, err);
        *ARRAY_PUSH(hosts->at, hosts->count) =
            (struct hostlist_entry){xstrdup(host->entry.name), host->entry.slots, host->entry.port,
                                    text_dup(host->entry.user)};
    }
    return 0;
}

int host_collection_finish(struct host_collection *collection, int most_slots,
                           struct hostlist *hosts, struct strings *notices, struct error *err)
{
    struct host_set distinct = {0};
    *hosts = (struct hostlist){0};
    bool failed = join_short_and_long(&collection->listed, &distinct, err) < 0 ||
                  exclude(collection, &distinct, notices, err) < 0 ||
                  copy_out(&distinct, most_slots, hosts, err) < 0;
    host_set_free(&distinct, NULL);
    if (failed)
        hostlist_free(hosts);
    return failed ? -1 : 0;
}

static void free_host(void *host)
{
    free(((struct collected_host *)host)->entry.user);
    free(host);
}

void host_collection_free(struct host_collection *collection)
{
    host_set_free(&collection->listed, free_host);
    host_set_free(&collection->excluded, free_host);
}
