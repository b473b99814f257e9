/* The list of runs, and the record of some hosts or of a GPU.
 *
 * A host may have been spelled differently from run to run. So the names that history has for the
 * wanted hosts are found first, and then the latest runs of each name. Both come from the index of
 * hosts, so the cost does not grow with the runs that they were not in. */
#include <stdlib.h>

#include "daemon/db/query.h"
#include "daemon/db/reader.h"
#include "proto/model/result.h"
#include "proto/plan/hostlist.h"

enum {
    PAGE_BYTES = 2 << 20,
    MOST_HOSTS = 4096,
    MOST_VISITS_SEEN = 100000,
    MOST_NAMES_SEARCHED = 32768, /* for a near miss */
};

#define HOSTS "parts INDEXED BY parts_by_host"
#define NEXT_NAME                                                            \
    "SELECT host FROM " HOSTS " WHERE gpu = '' AND host COLLATE NOCASE > ?1" \
    " ORDER BY host COLLATE NOCASE LIMIT 1"

/* A host's part in a run. */
struct host_visit {
    int64_t run;
    char *host;
};

struct host_visits {
    struct host_visit *at;
    size_t count;
};

struct run_page {
    cJSON *reply;
    size_t bytes;
    int room; /* for runs */
};

/* False if the page is full, and the next one is to start with this run. */
static bool add_summary(struct run_page *page, int64_t run, const char *text,
                        const struct strings *hosts, const char *gpu)
{
    if (page->bytes >= PAGE_BYTES || page->room-- == 0) {
        json_add_integer(page->reply, "next", run + 1);
        return false;
    }
    struct error ignored;
    size_t length = strlen(text);
    page->bytes += length;
    cJSON *summary = json_parse(text, length, &ignored);
    if (summary && hosts->count > 0)
        result_narrow_summary(summary, hosts, gpu);
    if (summary)
        json_add(json_get(page->reply, "runs"), NULL, summary);
    return true;
}

static int list_without_hosts(sqlite3 *connection, const struct history_query *wanted,
                              struct run_page *page, struct error *err)
{
    /* A host's own entry in `parts` is the one without a GPU. */
    const char *texts[] = {wanted->pool, wanted->gpu};
    struct sql_query query = query_begin(
        connection,
        "SELECT summary, (SELECT host FROM parts WHERE run = runs.id AND gpu = nullif(?2, ''))"
        " AS part, id FROM runs WHERE id < ?4 AND pool = coalesce(?1, pool)"
        " AND (?2 IS NULL OR part IS NOT NULL) ORDER BY id DESC LIMIT ?3",
        texts, 2);
    query_bind(&query, 3, wanted->limit);
    query_bind(&query, 4, wanted->before);
    for (bool room = true; room && query_next(&query);) {
        struct strings host = {0};
        if (wanted->gpu)
            strings_add(&host, query_text(&query, 1));
        room =
            add_summary(page, query_integer(&query, 2), query_text(&query, 0), &host, wanted->gpu);
        strings_free(&host);
    }
    return query_end(&query, err);
}

/* Appends up to `most` of the distinct names that begin with `prefix` and go on. */
static void read_names(struct sql_query *next_name, const char *prefix, size_t most,
                       struct strings *names)
{
    query_restart(next_name, 1, prefix);
    for (; most > 0 && query_next(next_name); most--) {
        if (sqlite3_strnicmp(query_text(next_name, 0), prefix, (int)strlen(prefix)) != 0)
            return;
        strings_add(names, query_text(next_name, 0));
        query_restart(next_name, 1, names->at[names->count - 1]);
    }
}

/* The names that `hosts` may mean: their own, the short form of a long one, and the long forms of a
 * short one. Each has a record, so more than MOST_VISITS_SEEN fail the search anyway. */
static int read_related_names(sqlite3 *connection, const struct hostlist *hosts,
                              struct strings *names, struct error *err)
{
    struct sql_query next_name = query_begin(connection, NEXT_NAME, NULL, 0);
    struct sql_query same_name = query_begin(
        connection,
        "SELECT host FROM " HOSTS " WHERE gpu = '' AND host COLLATE NOCASE = ?1 LIMIT 1", NULL, 0);
    for (size_t i = 0; i < hosts->count; i++) {
        const char *name = hosts->at[i].name;
        char *label = xstrndup(name, strcspn(name, ".")), *prefix = xasprintf("%s.", label);
        const char *forms[] = {name, streq(name, label) ? NULL : label, NULL};
        for (const char **form = forms; *form; form++) {
            query_restart(&same_name, 1, *form);
            if (query_next(&same_name))
                strings_add(names, query_text(&same_name, 0));
        }
        if (streq(name, label) && names->count <= MOST_VISITS_SEEN)
            read_names(&next_name, prefix, MOST_VISITS_SEEN + 1 - names->count, names);
        free(label);
        free(prefix);
    }
    int status = query_end(&next_name, err);
    return query_end(&same_name, err) < 0 ? -1 : status;
}

static int find_names(sqlite3 *connection, const struct hostlist *hosts, struct strings *names,
                      struct error *err)
{
    struct strings related = {0};
    struct host_set known = {0};
    int status = read_related_names(connection, hosts, &related, err);
    for (size_t i = 0; i < related.count; i++)
        host_set_add(&known, related.at[i]);
    if (status == 0)
        hostlist_select(hosts, &known, names);
    host_set_free(&known, NULL);
    strings_free(&related);
    return status;
}

/* The latest `limit` of each name's, which include those of the latest `limit` runs of all. */
static int read_visits(sqlite3 *connection, const struct history_query *wanted,
                       const struct strings *names, struct host_visits *visits, struct error *err)
{
    const char *texts[] = {wanted->pool, wanted->gpu};
    struct sql_query query = query_begin(
        connection,
        "SELECT run, host, (?1 IS NULL OR ?1 = (SELECT pool FROM runs WHERE id = run))"
        " AND (?2 IS NULL OR EXISTS (SELECT 1 FROM parts AS own WHERE own.run = parts.run"
        " AND own.gpu = nullif(?2, '') AND own.host = parts.host))"
        " FROM " HOSTS " WHERE gpu = '' AND host COLLATE NOCASE = ?3 AND run < ?4"
        " ORDER BY run DESC",
        texts, 2);
    query_bind(&query, 4, wanted->before);
    int seen = 0;
    for (size_t i = 0; i < names->count; i++) {
        query_restart(&query, 3, names->at[i]);
        for (int left = wanted->limit;
             left > 0 && query_next(&query) && ++seen <= MOST_VISITS_SEEN;)
            if (query_integer(&query, 2)) {
                *ARRAY_PUSH(visits->at, visits->count) =
                    (struct host_visit){query_integer(&query, 0), xstrdup(query_text(&query, 1))};
                left--;
            }
    }
    if (query_end(&query, err) < 0)
        return -1;
    if (seen <= MOST_VISITS_SEEN)
        return 0;
    return error_set(
        err, "these hosts have more than %d records to search; name fewer, or lower the limit",
        MOST_VISITS_SEEN);
}

static int newest_first(const void *left, const void *right)
{
    const struct host_visit *a = left, *b = right;
    return (a->run < b->run) - (a->run > b->run);
}

static int list_visited(sqlite3 *connection, const struct history_query *wanted,
                        struct host_visits *visits, struct run_page *page, struct error *err)
{
    if (visits->count > 0)
        qsort(visits->at, visits->count, sizeof *visits->at, newest_first);
    struct sql_query query =
        query_begin(connection, "SELECT summary FROM runs WHERE id = ?", NULL, 0);
    size_t i = 0;
    bool room = true;
    for (int listed = 0; room && listed < wanted->limit && i < visits->count; listed++) {
        int64_t run = visits->at[i].run;
        struct strings hosts = {0};
        for (; i < visits->count && visits->at[i].run == run; i++)
            strings_add(&hosts, visits->at[i].host);
        query_restart(&query, 1, NULL);
        query_bind(&query, 1, run);
        if (query_next(&query))
            room = add_summary(page, run, query_text(&query, 0), &hosts, wanted->gpu);
        strings_free(&hosts);
    }
    return query_end(&query, err);
}

static int add_near_misses(sqlite3 *connection, const struct hostlist *hosts, cJSON *reply,
                           struct error *err)
{
    struct strings known = {0};
    struct sql_query next_name = query_begin(connection, NEXT_NAME, NULL, 0);
    read_names(&next_name, "", MOST_NAMES_SEARCHED, &known);
    hostlist_add_near(reply, hosts, &known);
    strings_free(&known);
    return query_end(&next_name, err);
}

static int list_of_hosts(sqlite3 *connection, const struct history_query *wanted,
                         const struct hostlist *hosts, struct run_page *page, struct error *err)
{
    struct strings names = {0};
    struct host_visits visits = {0};
    int status = find_names(connection, hosts, &names, err);
    if (status == 0 && names.count == 0)
        status = add_near_misses(connection, hosts, page->reply, err);
    if (status == 0)
        status = read_visits(connection, wanted, &names, &visits, err);
    if (status == 0)
        status = list_visited(connection, wanted, &visits, page, err);
    for (size_t i = 0; i < visits.count; i++)
        free(visits.at[i].host);
    free(visits.at);
    strings_free(&names);
    return status;
}

int reader_list_runs(sqlite3 *connection, const struct history_query *wanted, cJSON *reply,
                     struct error *err)
{
    json_add_array(reply, "runs");
    struct run_page page = {reply, .room = wanted->limit};
    struct history_query query = *wanted;
    query.limit += wanted->paged;
    if (!wanted->host)
        return list_without_hosts(connection, &query, &page, err);
    struct hostlist hosts;
    if (hostlist_parse(wanted->host, &hosts, err) < 0)
        return error_wrap(err, "\"host\"");
    int status =
        hosts.count > MOST_HOSTS
            ? error_set(err, "history is searched for at most %d hosts at a time", MOST_HOSTS)
            : list_of_hosts(connection, &query, &hosts, &page, err);
    hostlist_free(&hosts);
    return status;
}
