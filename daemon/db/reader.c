#include "daemon/db/reader.h"

#include <stdlib.h>

#include "daemon/db/schema.h"

enum {
    PAGE_BYTES = 1 << 20,
    PAGE_ROWS_SEEN = 20000, /* also those of other steps, which are passed over */
};

/* A statement being read. After an error it yields no more rows, and query_end reports it. */
struct sql_query {
    sqlite3 *connection;
    sqlite3_stmt *statement;
    int code;
};

/* Binds `texts` to the first parameters. */
static struct sql_query query_begin(sqlite3 *connection, const char *sql, const char *const *texts,
                                    int text_count)
{
    struct sql_query query = {.connection = connection};
    query.code = sqlite3_prepare_v2(connection, sql, -1, &query.statement, NULL);
    for (int i = 0; query.statement && i < text_count; i++)
        sqlite3_bind_text(query.statement, i + 1, texts[i], -1, SQLITE_STATIC);
    return query;
}

static void query_bind(struct sql_query *query, int position, int64_t number)
{
    if (query->statement)
        sqlite3_bind_int64(query->statement, position, number);
}

static bool query_next(struct sql_query *query)
{
    if (query->code == SQLITE_OK || query->code == SQLITE_ROW)
        query->code = sqlite3_step(query->statement);
    return query->code == SQLITE_ROW;
}

/* Valid until the next row. */
static const char *optional_text_at(const struct sql_query *query, int column)
{
    return (const char *)sqlite3_column_text(query->statement, column);
}

/* In a damaged file, even a column that must have a value may lack one. */
static const char *text_at(const struct sql_query *query, int column)
{
    const char *text = optional_text_at(query, column);
    return text ? text : "";
}

static int64_t integer_at(const struct sql_query *query, int column)
{
    return sqlite3_column_int64(query->statement, column);
}

static int query_end(struct sql_query *query, struct error *err)
{
    bool sound =
        query->code == SQLITE_OK || query->code == SQLITE_ROW || query->code == SQLITE_DONE;
    int status = sound ? 0 : schema_explain(query->connection, "read", err);
    sqlite3_finalize(query->statement);
    return status;
}

int64_t reader_stored_seq(sqlite3 *connection, const char *worker, struct error *err)
{
    struct sql_query query =
        query_begin(connection, "SELECT seq FROM workers WHERE id = ?", &worker, 1);
    int64_t seq = query_next(&query) ? integer_at(&query, 0) : 0;
    return query_end(&query, err) < 0 ? -1 : seq;
}

int reader_find_run(sqlite3 *connection, const struct run_query *wanted, struct found_run *found,
                    struct error *err)
{
    /* Spelled out for each case, so that the indexes are used. */
    char *sql = xasprintf("SELECT name, pool, done, exit_status FROM runs"
                          " WHERE name %s ?1 AND pool %s ?2 AND %s ORDER BY id DESC LIMIT 1",
                          wanted->name ? "=" : "IS NOT", wanted->pool ? "=" : "IS NOT",
                          wanted->token ? "token = ?3" : "?3 IS NULL");
    const char *texts[] = {wanted->name, wanted->pool, wanted->token};
    struct sql_query query = query_begin(connection, sql, texts, 3);
    free(sql);
    bool any = query_next(&query);
    if (any) {
        text_copy(found->name, sizeof found->name, text_at(&query, 0));
        text_copy(found->pool, sizeof found->pool, text_at(&query, 1));
        found->done = integer_at(&query, 2);
        found->exit_status = (int)integer_at(&query, 3);
    }
    return query_end(&query, err) < 0 ? -1 : any;
}

int reader_result(sqlite3 *connection, const char *run, struct buf *out, struct error *err)
{
    struct sql_query query =
        query_begin(connection, "SELECT result FROM runs WHERE name = ?", &run, 1);
    const char *result = query_next(&query) ? text_at(&query, 0) : "";
    bool found = result[0] == '{';
    if (found)
        buf_puts(out, result);
    if (query_end(&query, err) < 0)
        return -1;
    return found ? 0 : error_set(err, "the database has no result for run %s", run);
}

int reader_list_runs(sqlite3 *connection, const struct history_query *wanted, cJSON *runs,
                     struct error *err)
{
    /* A host's own entry in `parts` is the one without a GPU. */
    const char *part = wanted->gpu
                           ? "(SELECT host FROM parts WHERE run = runs.id AND gpu = nullif(?3, '')"
                             " AND host = coalesce(?2, host))"
                       : wanted->host ? "(SELECT host FROM parts WHERE run = runs.id AND gpu = ''"
                                        " AND host = ?2)"
                                      : "''";
    char *sql = xasprintf("SELECT summary, %s AS part FROM runs"
                          " WHERE pool = coalesce(?1, pool) AND part IS NOT NULL"
                          " ORDER BY id DESC LIMIT ?4",
                          part);
    const char *texts[] = {wanted->pool, wanted->host, wanted->gpu};
    struct sql_query query = query_begin(connection, sql, texts, 3);
    free(sql);
    query_bind(&query, 4, wanted->limit);
    while (query_next(&query)) {
        const char *text = text_at(&query, 0), *host = text_at(&query, 1);
        cJSON *summary = json_parse(text, strlen(text), err);
        if (summary && host[0])
            json_add_text(summary, "host", host);
        if (summary)
            json_add(runs, NULL, summary);
    }
    return query_end(&query, err);
}

/* The message is passed on as it was received, with what the daemon knows put in front. */
static void print_row(const struct sql_query *query, struct buf *out)
{
    const char *fields = strchr(text_at(query, 6), '{');
    cJSON *known = json_object();
    json_add_text(known, "step", text_at(query, 1));
    json_add_integer(known, "round", integer_at(query, 2));
    json_add_integer(known, "attempt", integer_at(query, 3));
    json_add_flag(known, "final", integer_at(query, 4));
    json_add_text(known, "host", text_at(query, 5));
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
        after = integer_at(&query, 0);
        if (step && !streq(step, text_at(&query, 1)))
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
    struct sql_query query =
        query_begin(connection,
                    "SELECT name FROM (SELECT name, started FROM runs WHERE done ORDER BY id DESC"
                    " LIMIT -1 OFFSET ?1) WHERE started < ?2",
                    NULL, 0);
    query_bind(&query, 1, keep);
    query_bind(&query, 2, before);
    while (query_next(&query))
        strings_add(names, text_at(&query, 0));
    return query_end(&query, err);
}

static int read_inventories(sqlite3 *connection, int64_t run, struct map *inventories,
                            struct error *err)
{
    struct sql_query query =
        query_begin(connection, "SELECT worker, message FROM inventories WHERE run = ?", NULL, 0);
    query_bind(&query, 1, run);
    while (query_next(&query))
        map_put_text(inventories, text_at(&query, 0), xstrdup(text_at(&query, 1)));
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
            .record.name = text_at(&query, 1),
            .record.started = integer_at(&query, 2),
            .record.request = text_at(&query, 3),
            .record.members = optional_text_at(&query, 4),
            .record.checkpoint = optional_text_at(&query, 5),
            .last_task = (int)integer_at(&query, 6),
        };
        status = read_inventories(connection, integer_at(&query, 0), &run.inventories, err);
        if (status == 0)
            resume(arg, &run);
        map_clear(&run.inventories, free);
    }
    return query_end(&query, err) < 0 ? -1 : status;
}
