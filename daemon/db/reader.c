#include "daemon/db/reader.h"

#include <stdlib.h>

#include "daemon/db/query.h"

enum {
    PAGE_BYTES = 1 << 20,
    PAGE_ROWS_SEEN = 20000, /* also those of other steps, which are passed over */
};

int64_t reader_stored_seq(sqlite3 *connection, const char *worker, struct error *err)
{
    struct sql_query query =
        query_begin(connection, "SELECT seq FROM workers WHERE id = ?", &worker, 1);
    int64_t seq = query_next(&query) ? query_integer(&query, 0) : 0;
    return query_end(&query, err) < 0 ? -1 : seq;
}

#define IS_JOB "coalesce(token GLOB '" JOB_TOKEN_PREFIX "*', 0)"

int reader_find_run(sqlite3 *connection, const struct run_query *wanted, struct found_run *found,
                    struct error *err)
{
    /* Spelled out for each case, so that the indexes are used. */
    char *sql = xasprintf("SELECT name, pool, done, exit_status, " IS_JOB " FROM runs"
                          " WHERE name %s ?1 AND pool %s ?2 AND %s AND %s ORDER BY id DESC LIMIT 1",
                          wanted->name ? "=" : "IS NOT", wanted->pool ? "=" : "IS NOT",
                          wanted->token ? "token = ?3" : "?3 IS NULL",
                          wanted->without_jobs ? "NOT " IS_JOB : "1");
    const char *texts[] = {wanted->name, wanted->pool, wanted->token};
    struct sql_query query = query_begin(connection, sql, texts, 3);
    free(sql);
    bool any = query_next(&query);
    if (any) {
        text_copy(found->name, sizeof found->name, query_text(&query, 0));
        text_copy(found->pool, sizeof found->pool, query_text(&query, 1));
        found->done = query_integer(&query, 2);
        found->exit_status = (int)query_integer(&query, 3);
        found->job = query_integer(&query, 4);
    }
    return query_end(&query, err) < 0 ? -1 : any;
}

int reader_result(sqlite3 *connection, const char *run, struct buf *out, struct error *err)
{
    struct sql_query query =
        query_begin(connection, "SELECT result FROM runs WHERE name = ?", &run, 1);
    const char *result = query_next(&query) ? query_text(&query, 0) : "";
    bool found = result[0] == '{';
    if (found)
        buf_puts(out, result);
    if (query_end(&query, err) < 0)
        return -1;
    return found ? 0 : error_set(err, "the database has no result for run %s", run);
}

/* The message is passed on as it was received, with what the daemon knows put in front. */
static void print_row(const struct sql_query *query, struct buf *out)
{
    const char *fields = strchr(query_text(query, 6), '{');
    cJSON *known = json_object();
    json_add_text(known, "step", query_text(query, 1));
    json_add_integer(known, "round", query_integer(query, 2));
    json_add_integer(known, "attempt", query_integer(query, 3));
    json_add_flag(known, "final", query_integer(query, 4));
    json_add_text(known, "host", query_text(query, 5));
    json_print(out, known);
    cJSON_Delete(known);
    if (fields) {
        out->data[out->length - 1] = ',';
        buf_puts(out, fields + 1);
    }
}

int64_t reader_rows(sqlite3 *connection, const char *run, const char *step, int64_t after,
                    struct buf *out, struct error *err)
{
    struct sql_query query =
        query_begin(connection,
                    "SELECT rows.id, step, round, attempt, final, host, message"
                    " FROM rows LEFT JOIN tasks USING (run, task)"
                    " WHERE rows.run = (SELECT id FROM runs WHERE name = ?1)"
                    " AND rows.id > ?2 ORDER BY rows.id",
                    &run, 1);
    query_bind(&query, 2, after);
    buf_puts(out, "[");
    size_t start = out->length;
    int64_t next = 0;
    for (int seen = 0; query_next(&query); seen++) {
        if (seen == PAGE_ROWS_SEEN || out->length - start >= PAGE_BYTES) {
            next = after;
            break;
        }
        after = query_integer(&query, 0);
        if (step && !streq(step, query_text(&query, 1)))
            continue;
        if (out->length > start)
            buf_puts(out, ",");
        print_row(&query, out);
    }
    buf_puts(out, "]");
    return query_end(&query, err) < 0 ? -1 : next;
}

int reader_old_runs(sqlite3 *connection, int keep, int64_t before, struct strings *names,
                    struct error *err)
{
    /* Jobs are counted apart, or a day's worth of them would push out the last check. */
    struct sql_query query = query_begin(
        connection,
        "SELECT name FROM (SELECT id, name, started, row_number() OVER (PARTITION BY " IS_JOB
        " ORDER BY id DESC) AS age FROM runs WHERE done) WHERE age > ?1 AND started < ?2 ORDER BY "
        "id DESC",
        NULL, 0);
    query_bind(&query, 1, keep);
    query_bind(&query, 2, before);
    while (query_next(&query))
        strings_add(names, query_text(&query, 0));
    return query_end(&query, err);
}

static int read_inventories(sqlite3 *connection, int64_t run, struct map *inventories,
                            struct error *err)
{
    struct sql_query query =
        query_begin(connection, "SELECT worker, message FROM inventories WHERE run = ?", NULL, 0);
    query_bind(&query, 1, run);
    while (query_next(&query))
        map_put_text(inventories, query_text(&query, 0), xstrdup(query_text(&query, 1)));
    return query_end(&query, err);
}

int reader_unfinished_runs(sqlite3 *connection,
                           void (*resume)(void *arg, const struct interrupted_run *run), void *arg,
                           struct error *err)
{
    struct sql_query query = query_begin(
        connection,
        "SELECT id, name, started, request, lineup, checkpoint,"
        " (SELECT max(task) FROM tasks WHERE run = id) FROM runs WHERE NOT done ORDER BY id",
        NULL, 0);
    int status = 0;
    while (status == 0 && query_next(&query)) {
        struct interrupted_run run = {
            .record.name = query_text(&query, 1),
            .record.started = query_integer(&query, 2),
            .record.request = query_text(&query, 3),
            .record.members = query_optional_text(&query, 4),
            .record.checkpoint = query_optional_text(&query, 5),
            .last_task = (int)query_integer(&query, 6),
        };
        status = read_inventories(connection, query_integer(&query, 0), &run.inventories, err);
        if (status == 0)
            resume(arg, &run);
        map_clear(&run.inventories, free);
    }
    return query_end(&query, err) < 0 ? -1 : status;
}
