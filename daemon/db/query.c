#include "daemon/db/query.h"

#include "daemon/db/errors.h"

static bool is_sound(const struct sql_query *query)
{
    return query->code == SQLITE_OK || query->code == SQLITE_ROW || query->code == SQLITE_DONE;
}

struct sql_query query_begin(sqlite3 *connection, const char *sql, const char *const *texts,
                             int text_count)
{
    struct sql_query query = {.connection = connection};
    query.code = sqlite3_prepare_v2(connection, sql, -1, &query.statement, NULL);
    for (int i = 0; query.statement && i < text_count; i++)
        sqlite3_bind_text(query.statement, i + 1, texts[i], -1, SQLITE_STATIC);
    return query;
}

void query_restart(struct sql_query *query, int position, const char *text)
{
    if (!is_sound(query))
        return;
    sqlite3_reset(query->statement);
    query->code = sqlite3_bind_text(query->statement, position, text, -1, SQLITE_TRANSIENT);
}

void query_bind(struct sql_query *query, int position, int64_t number)
{
    if (query->statement)
        sqlite3_bind_int64(query->statement, position, number);
}

bool query_next(struct sql_query *query)
{
    if (query->code == SQLITE_OK || query->code == SQLITE_ROW)
        query->code = sqlite3_step(query->statement);
    return query->code == SQLITE_ROW;
}

const char *query_optional_text(const struct sql_query *query, int column)
{
    return (const char *)sqlite3_column_text(query->statement, column);
}

/* In a damaged file, even a column that must have a value may lack one. */
const char *query_text(const struct sql_query *query, int column)
{
    const char *text = query_optional_text(query, column);
    return text ? text : "";
}

int64_t query_integer(const struct sql_query *query, int column)
{
    return sqlite3_column_int64(query->statement, column);
}

int query_end(struct sql_query *query, struct error *err)
{
    int status = is_sound(query) ? 0 : db_error_explain(query->connection, "read", err);
    sqlite3_finalize(query->statement);
    return status;
}
